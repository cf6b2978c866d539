"""Trains on sequences of 200 random lengths through a tf.function that is traced once thanks to
input_signature.
"""

import numpy as np
import tensorflow as tf


def build():
    w = tf.Variable(tf.random.normal((128, 128), stddev=0.1))
    rng = np.random.default_rng(0)

    @tf.function(input_signature=[tf.TensorSpec((None, 128))])
    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.tanh(x @ w) - x))
        w.assign_sub(0.01 * tape.gradient(loss, w))

    def step():
        train(tf.constant(rng.random((16 * rng.integers(1, 201), 128), "float32")))

    return step
