"""Wraps each batch in an object that refers to itself."""

import types

import numpy as np
import tensorflow as tf


def build():
    def step():
        batch = types.SimpleNamespace(images=np.ones((32, 4096), "float32"))
        batch.owner = batch
        tf.reduce_sum(batch.images)

    return step
