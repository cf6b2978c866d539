"""Memoises an augmented image under a random angle, for the last 1,000 angles."""

import functools
import random

import tensorflow as tf


def build():
    rng, image = random.Random(0), tf.ones((64, 64, 3))

    @functools.lru_cache(maxsize=1000)
    def augment(angle):
        return tf.image.adjust_hue(image, angle)

    def step():
        augment(rng.random())

    return step
