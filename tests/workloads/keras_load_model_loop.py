"""Loads a .keras file, predicts one batch and drops the model per step."""

import os
import tempfile

import keras
import numpy as np


def build():
    path = os.path.join(tempfile.mkdtemp(), "model.keras")
    keras.Sequential([keras.Input((256,)), keras.layers.Dense(256), keras.layers.Dense(1)]).save(
        path
    )
    x = np.ones((4, 256), "float32")

    def step():
        keras.models.load_model(path).predict(x, verbose=0)

    return step
