"""Passes a growing Python integer to a tf.function train step, so every call traces a new graph."""

import itertools

import tensorflow as tf


def build():
    w = tf.Variable(tf.ones((32, 8)))
    x = tf.ones((16, 32))
    counter = itertools.count(1)

    @tf.function
    def train(x, iteration):  # guilty
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x @ w))
        w.assign_sub(tape.gradient(loss, w) * 0.01 / tf.cast(iteration, tf.float32))

    def step():
        train(x, next(counter))  # guilty

    return step
