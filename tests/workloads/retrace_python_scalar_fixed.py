"""Keeps the iteration count in a tf.Variable, so the tf.function train step is traced once."""

import tensorflow as tf


def build():
    w = tf.Variable(tf.ones((32, 8)))
    x = tf.ones((16, 32))
    iteration = tf.Variable(0.0)

    @tf.function
    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x @ w))
        w.assign_sub(tape.gradient(loss, w) * 0.01 / iteration.assign_add(1.0))

    def step():
        train(x)

    return step
