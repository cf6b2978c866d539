"""Calls fit per step with a callback that keeps predictions for a held-out set."""

import keras
import numpy as np


def build():
    model = keras.Sequential([keras.Input((256,)), keras.layers.Dense(512), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x, y = np.zeros((32, 256), "float32"), np.zeros((32, 1), "float32")
    held_out, history = np.zeros((256, 256), "float32"), []

    def remember(epoch, logs):
        history.append(model.layers[0](held_out).numpy())  # guilty

    callback = keras.callbacks.LambdaCallback(on_epoch_end=remember)

    def step():
        model.fit(x, y, verbose=0, callbacks=[callback])

    return step
