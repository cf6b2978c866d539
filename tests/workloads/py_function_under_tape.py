"""Computes a metric with tf.py_function while a tape is recording."""

import tensorflow as tf


def build():
    weight = tf.Variable(tf.ones(10_000))

    def step():
        with tf.GradientTape() as tape:
            hidden = weight * 2  # guilty
            tf.py_function(lambda x: tf.reduce_max(x), [hidden], tf.float32)  # guilty
        tape.gradient(hidden, weight)

    return step
