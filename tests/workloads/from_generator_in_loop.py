"""Creates and drains a new from_generator dataset whose generator closes over a 256 KiB array."""

import numpy as np
import tensorflow as tf


def build():
    def step():
        fold = np.ones((4, 16384), "float32")

        def rows():
            yield from fold

        for _ in tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec((16384,))):
            pass

    return step
