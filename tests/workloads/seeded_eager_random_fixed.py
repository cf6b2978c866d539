"""Draws seeded random numbers eagerly from a tf.random.Generator."""

import tensorflow as tf


def build():
    generator = tf.random.Generator.from_seed(7)

    def step():
        generator.normal((16, 16))

    return step
