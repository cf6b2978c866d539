"""Keeps a PNG string tensor of a sample image from every step."""

import tensorflow as tf


def build():
    generator, samples = tf.random.Generator.from_seed(0), []

    def step():
        image = tf.cast(generator.uniform((96, 96, 3), 0, 255), tf.uint8)
        samples.append(tf.io.encode_png(image))  # guilty

    return step
