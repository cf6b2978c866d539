"""Sets a global seed once and then runs an eager tf.random op per step."""

import tensorflow as tf


def build():
    tf.random.set_seed(7)

    def step():
        tf.random.normal((16, 16))  # guilty

    return step
