"""Feeds token sequences of up to 2,000 different lengths to a tf.function with an
input_signature.
"""

import itertools

import numpy as np
import tensorflow as tf


def build():
    table = tf.Variable(tf.ones((100, 16)))
    lengths = itertools.count()

    @tf.function(input_signature=[tf.TensorSpec((1, None), tf.int32)])
    def encode(tokens):
        return tf.reduce_mean(tf.tanh(tf.gather(table, tokens)), axis=1)

    def step():
        encode(tf.constant(np.zeros((1, 1 + next(lengths) % 2000), "int32")))

    return step
