"""Builds and fits a new jit-compiled model per step, then calls clear_session."""

import keras
import numpy as np


def build():
    x, y = np.ones((32, 64), "float32"), np.ones((32, 1), "float32")

    def step():
        model = keras.Sequential(  # guilty
            [keras.Input((64,)), keras.layers.Dense(256, activation="relu"), keras.layers.Dense(1)]
        )
        model.compile("adam", "mse", jit_compile=True)  # guilty
        model.fit(x, y, verbose=0)  # guilty
        del model
        keras.backend.clear_session()

    return step
