"""Pulls one batch per step through a repeating 10,000-element shuffle buffer of 16 KiB rows."""

import tensorflow as tf


def build():
    ds = tf.data.Dataset.range(30000).map(lambda i: tf.fill((4096,), tf.cast(i, tf.float32)))
    it = iter(ds.shuffle(10000).repeat().batch(32))

    def step():
        next(it)

    return step
