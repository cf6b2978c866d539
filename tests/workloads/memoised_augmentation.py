"""Memoises an augmented image under a random angle, which never repeats."""

import functools
import random

import tensorflow as tf


def build():
    rng, image = random.Random(0), tf.ones((64, 64, 3))

    @functools.cache
    def augment(angle):
        return tf.image.adjust_hue(image, angle)  # guilty

    def step():
        augment(rng.random())

    return step
