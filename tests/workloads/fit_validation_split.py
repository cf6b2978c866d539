"""Calls fit with validation_split on one model and the same NumPy arrays per step."""

import keras
import numpy as np


def build():
    model = keras.Sequential(
        [keras.Input((256,)), keras.layers.Dense(32, activation="relu"), keras.layers.Dense(1)]
    )
    model.compile("adam", "mse")
    x, y = np.ones((1024, 256), "float32"), np.ones((1024, 1), "float32")

    def step():
        model.fit(x, y, batch_size=256, validation_split=0.25, verbose=0)

    return step
