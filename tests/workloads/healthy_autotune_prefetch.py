"""Pulls one batch per step from an AUTOTUNE parallel map with AUTOTUNE prefetch, with a short
pause standing in for training.
"""

import time

import tensorflow as tf


def build():
    ds = tf.data.Dataset.range(10000).repeat()
    ds = ds.map(
        lambda i: tf.fill((96, 96, 3), tf.cast(i, tf.float32)) * 0.5,
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    it = iter(ds.batch(32).prefetch(tf.data.AUTOTUNE))

    def step():
        next(it)
        time.sleep(0.005)

    return step
