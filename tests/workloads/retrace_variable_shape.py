"""Feeds a tf.function token sequences of a new length on every call."""

import itertools

import numpy as np
import tensorflow as tf


def build():
    table = tf.Variable(tf.ones((100, 16)))
    lengths = itertools.count(1)

    @tf.function
    def encode(tokens):  # guilty
        return tf.reduce_mean(tf.tanh(tf.gather(table, tokens)), axis=1)

    def step():
        encode(tf.constant(np.zeros((1, next(lengths)), "int32")))  # guilty

    return step
