"""Runs train_on_batch on a jit-compiled model."""

import keras
import numpy as np


def build():
    model = keras.Sequential([keras.Input((256,)), keras.layers.Dense(512), keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=True)
    x, y = np.zeros((32, 256), "float32"), np.zeros((32, 1), "float32")

    def step():
        model.train_on_batch(x, y)

    return step
