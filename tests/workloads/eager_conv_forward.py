"""Calls a conv net eagerly on the same batch of images per step."""

import keras
import numpy as np


def build():
    layers = [keras.Input((96, 96, 3))]
    for width in (32, 48, 64, 96):
        layers += [
            keras.layers.Conv2D(width, 3, padding="same"),
            keras.layers.BatchNormalization(),
            keras.layers.ReLU(),
        ]
    model = keras.Sequential([*layers, keras.layers.GlobalAveragePooling2D()])
    images = np.ones((4, 96, 96, 3), "float32")

    def step():
        model(images)

    return step
