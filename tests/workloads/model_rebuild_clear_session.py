"""Builds, compiles and fits a new small model per step, then calls clear_session."""

import keras
import numpy as np


def build():
    x, y = np.ones((32, 64), "float32"), np.ones((32, 1), "float32")

    def step():
        model = keras.Sequential(
            [keras.Input((64,)), keras.layers.Dense(256, activation="relu"), keras.layers.Dense(1)]
        )
        model.compile("adam", "mse")
        model.fit(x, y, verbose=0)
        del model
        keras.backend.clear_session()

    return step
