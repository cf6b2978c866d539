"""Creates and drains a new dataset per step whose map wraps a closure over a 256 KiB array in
tf.py_function.
"""

import numpy as np
import tensorflow as tf


def build():
    def step():
        table = np.ones((4, 16384), "float32")

        def lookup(i):
            return table[int(i)]

        for _ in tf.data.Dataset.range(4).map(lambda i: tf.py_function(lookup, [i], tf.float32)):
            pass

    return step
