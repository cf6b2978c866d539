"""Pulls one batch per step from a dataset whose in-memory cache fills during its first 400-step
epoch.
"""

import tensorflow as tf


def build():
    ds = tf.data.Dataset.range(400 * 32).map(lambda i: tf.fill((4096,), tf.cast(i, tf.float32)))
    it = iter(ds.cache().repeat().batch(32).prefetch(2))

    def step():
        next(it)

    return step
