"""Enters one persistent tape again at every step."""

import tensorflow as tf


def build():
    weight, tape = tf.Variable(tf.ones(8000)), tf.GradientTape(persistent=True)

    def step():
        with tape:
            loss = tf.reduce_sum(tf.square(weight * 2))  # guilty
        tape.gradient(loss, weight)

    return step
