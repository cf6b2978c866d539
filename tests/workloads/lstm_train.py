"""Runs train_on_batch on an embedding and an LSTM."""

import keras
import numpy as np


def build():
    layers = keras.layers
    model = keras.Sequential([layers.Embedding(1000, 32), layers.LSTM(32), layers.Dense(1)])
    model.compile("adam", "mse")
    x, y = np.ones((16, 30), "int32"), np.ones((16, 1), "float32")

    def step():
        model.train_on_batch(x, y)

    return step
