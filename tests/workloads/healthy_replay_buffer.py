"""Adds one 28 KiB observation per step to a 2,000-entry deque and trains on a sample from it."""

import collections

import keras
import numpy as np


def build():
    model = keras.Sequential([keras.Input((7056,)), keras.layers.Dense(4)])
    model.compile(keras.optimizers.SGD(1e-5), "mse")
    replay = collections.deque(maxlen=2000)
    rng = np.random.default_rng(0)
    y = np.zeros((8, 4), "float32")

    def step():
        replay.append(rng.random(7056, "float32"))
        model.train_on_batch(np.stack([replay[i] for i in rng.integers(0, len(replay), 8)]), y)

    return step
