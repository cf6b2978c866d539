"""Runs train_on_batch on a small conv net with batch normalisation and dropout."""

import keras
import numpy as np


def build():
    L = keras.layers
    model = keras.Sequential(
        [
            keras.Input((48, 48, 3)),
            L.Conv2D(32, 3),
            L.BatchNormalization(),
            L.ReLU(),
            L.MaxPool2D(),
            L.Conv2D(64, 3, activation="relu"),
            L.GlobalAveragePooling2D(),
            L.Dropout(0.2),
            L.Dense(10),
        ]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    rng = np.random.default_rng(0)
    x, y = rng.random((32, 48, 48, 3), "float32"), rng.integers(0, 10, 32)

    def step():
        model.train_on_batch(x, y)

    return step
