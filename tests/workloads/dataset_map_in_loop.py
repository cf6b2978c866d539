"""Builds and drains a new from_tensor_slices, map and batch pipeline per step."""

import numpy as np
import tensorflow as tf


def build():
    x = np.ones((64, 256), "float32")

    def step():
        for _ in tf.data.Dataset.from_tensor_slices(x).map(lambda r: r * 2.0).batch(16):
            pass

    return step
