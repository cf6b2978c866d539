"""Appends the scalar loss tensor of every train step to a list."""

import tensorflow as tf


def build():
    w = tf.Variable(tf.ones((256, 256)))
    x = tf.ones((64, 256))
    history = []

    @tf.function
    def train():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x @ w))
        w.assign_sub(1e-4 * tape.gradient(loss, w))
        return loss

    def step():
        history.append(train())

    return step
