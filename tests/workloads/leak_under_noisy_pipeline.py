"""Keeps one row of each batch that a parallel, prefetched pipeline of varying sizes gives."""

import time

import tensorflow as tf


def build():
    sizes = tf.data.Dataset.random(seed=1).map(lambda seed: 16 + seed % 200)
    # Not AUTOTUNE, whose buffers grow during the run and so change the true rate.
    batches = sizes.map(lambda rows: tf.fill((rows, 4096), 1.0), num_parallel_calls=4)
    iterator, rows = iter(batches.shuffle(4).prefetch(16)), []

    def step():
        rows.append(next(iterator)[0].numpy())  # guilty
        time.sleep(0.001)

    return step
