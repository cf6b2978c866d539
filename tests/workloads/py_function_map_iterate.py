"""Pulls batches from one long-lived dataset whose map uses tf.py_function."""

import numpy as np
import tensorflow as tf


def build():
    def load(i):
        return np.full(1024, i.numpy(), "float32")

    it = iter(
        tf.data.Dataset.range(1000)
        .repeat()
        .map(lambda i: tf.py_function(load, [i], tf.float32))
        .batch(8)
    )

    def step():
        next(it)

    return step
