"""Appends a 512 KiB tensor to a list per step, after set-up has made and dropped a 256 MiB
tensor.
"""

import time

import tensorflow as tf


def build():
    tf.reduce_sum(tf.fill((64, 1024, 1024), 1.0)).numpy()
    x = tf.ones((128, 1024))
    kept = []

    def step():
        kept.append(x * 2.0)  # guilty
        time.sleep(0.004)

    return step
