"""Adds the loss of every train step to a running Python total."""

import tensorflow as tf


def build():
    w = tf.Variable(tf.ones((256, 256)))
    x = tf.ones((64, 256))
    total = [0.0]

    @tf.function
    def train():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x @ w))
        w.assign_sub(1e-4 * tape.gradient(loss, w))
        return loss

    def step():
        total[0] += float(train())

    return step
