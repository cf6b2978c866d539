"""Inserts embeddings for new keys into a mutable hash table at every step."""

import itertools

import tensorflow as tf


def build():
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, tf.zeros(128))
    starts, values = itertools.count(0, 32), tf.ones((32, 128))

    def step():
        start = next(starts)
        table.insert(tf.range(start, start + 32, dtype=tf.int64), values)  # guilty

    return step
