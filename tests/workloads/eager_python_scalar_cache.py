"""Multiplies a tensor eagerly by a Python float that is different on every step."""

import itertools

import tensorflow as tf


def build():
    w = tf.Variable(tf.ones(64))
    counter = itertools.count(1)

    def step():
        w.assign_sub(w * (0.001 / next(counter)))

    return step
