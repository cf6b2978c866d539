"""Calls a jit-compiled function with a longer sequence at every step."""

import itertools

import tensorflow as tf


def build():
    lengths = itertools.count(1)

    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec((None, 16))])
    def pool(x):
        return tf.reduce_mean(tf.tanh(x), 0)

    def step():
        pool(tf.ones((next(lengths), 16)))  # guilty

    return step
