"""Collects outputs in a list that is emptied after every 300th step."""

import tensorflow as tf


def build():
    x, outputs = tf.ones((64, 128)), []

    def step():
        outputs.append(tf.tanh(x))
        if len(outputs) == 300:
            outputs.clear()

    return step
