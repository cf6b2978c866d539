"""Pulls batches from one long-lived from_generator dataset."""

import numpy as np
import tensorflow as tf


def build():
    def rows():
        while True:
            yield np.ones(256, "float32"), np.int32(1)

    spec = (tf.TensorSpec((256,)), tf.TensorSpec((), tf.int32))
    it = iter(tf.data.Dataset.from_generator(rows, output_signature=spec).batch(8))

    def step():
        next(it)

    return step
