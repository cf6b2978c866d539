"""Trains, and keeps a copy of the weights after every 50th step."""

import itertools

import keras
import numpy as np


def build():
    model = keras.Sequential([keras.Input((256,)), keras.layers.Dense(512), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x, y = np.zeros((32, 256), "float32"), np.zeros((32, 1), "float32")
    counter, snapshots = itertools.count(1), []

    def step():
        model.train_on_batch(x, y)
        if next(counter) % 50 == 0:
            snapshots.append(model.get_weights())  # guilty

    return step
