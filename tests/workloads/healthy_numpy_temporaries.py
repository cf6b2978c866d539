"""Makes and drops NumPy and tensor temporaries of random sizes up to 30 MiB per step."""

import numpy as np
import tensorflow as tf


def build():
    rng = np.random.default_rng(0)

    def step():
        a = np.ones((rng.integers(256, 7680), 1024), "float32")
        tf.reduce_sum(tf.square(tf.constant(a * 0.5))).numpy()

    return step
