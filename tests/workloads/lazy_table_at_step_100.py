"""Loads a 40 MB table at the 100th step."""

import itertools

import numpy as np
import tensorflow as tf


def build():
    counter, tables, x = itertools.count(), [], tf.ones((128, 128))

    def step():
        if next(counter) == 100:
            tables.append(np.ones(5_000_000))
        tf.matmul(x, x)

    return step
