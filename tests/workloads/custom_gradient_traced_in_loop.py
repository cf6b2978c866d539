"""Traces and drops a fresh tf.function per step that applies a tf.custom_gradient op to a
captured 256 KiB tensor.
"""

import numpy as np
import tensorflow as tf


@tf.custom_gradient
def straight_through_round(v):
    return tf.round(v), lambda dy: dy


def build():
    def step():
        weights = tf.constant(np.ones((256, 256), "float32"))

        @tf.function
        def quantized_sum():
            return tf.reduce_sum(straight_through_round(weights * 1.5))

        quantized_sum()

    return step
