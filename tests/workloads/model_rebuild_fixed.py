"""Builds one model and resets its weights and optimizer state per step instead of rebuilding it."""

import keras
import numpy as np


def build():
    x, y = np.ones((32, 64), "float32"), np.ones((32, 1), "float32")
    model = keras.Sequential(
        [keras.Input((64,)), keras.layers.Dense(256, activation="relu"), keras.layers.Dense(1)]
    )
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    initial = [(v, v.numpy()) for v in model.weights + model.optimizer.variables]

    def step():
        for variable, value in initial:
            variable.assign(value)
        model.train_on_batch(x, y)

    return step
