"""Concatenates the outputs of every step onto one growing array."""

import numpy as np
import tensorflow as tf


def build():
    x, outputs = tf.ones((16, 128)), [np.zeros((0, 128), "float32")]

    def step():
        outputs[0] = np.concatenate([outputs[0], tf.tanh(x)])  # guilty

    return step
