"""Runs one full epoch per step over a dataset with a 64 MiB shuffle buffer filled by a parallel
map.
"""

import tensorflow as tf


def build():
    ds = tf.data.Dataset.range(1024).map(
        lambda i: tf.fill((16384,), tf.cast(i, tf.float32)), num_parallel_calls=2
    )
    ds = ds.shuffle(1024).batch(32).prefetch(1)

    def step():
        for _ in ds:
            pass

    return step
