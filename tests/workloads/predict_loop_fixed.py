"""Calls predict_on_batch instead of predict on one small NumPy batch per step."""

import keras
import numpy as np


def build():
    model = keras.Sequential(
        [keras.Input((32,)), keras.layers.Dense(64, activation="relu"), keras.layers.Dense(4)]
    )
    x = np.ones((8, 32), "float32")

    def step():
        model.predict_on_batch(x)

    return step
