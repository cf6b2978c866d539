"""Appends each batch's 16 KiB prediction tensor to a list."""

import tensorflow as tf


def build():
    w = tf.Variable(tf.ones((256, 128)))
    x = tf.ones((32, 256))
    infer = tf.function(lambda x: tf.nn.softmax(x @ w))
    outputs = []

    def step():
        outputs.append(infer(x))  # guilty

    return step
