"""Traces a tf.function once for each of 60 buckets, met in random order."""

import random

import tensorflow as tf


def build():
    rng, weight = random.Random(0), tf.Variable(tf.ones((16, 16)))
    encode = tf.function(lambda x: tf.reduce_mean(tf.tanh(x @ weight), 0))

    def step():
        encode(tf.ones((8 * rng.randint(1, 60), 16)))

    return step
