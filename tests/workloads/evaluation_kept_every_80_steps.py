"""Trains, and keeps the output tensor of an evaluation after every 80th step."""

import itertools

import keras
import numpy as np
import tensorflow as tf


def build():
    model = keras.Sequential([keras.Input((256,)), keras.layers.Dense(512), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x, y = np.zeros((32, 256), "float32"), np.zeros((32, 1), "float32")
    counter, held_out, outputs = itertools.count(1), tf.zeros((1024, 256)), []

    def step():
        model.train_on_batch(x, y)
        if next(counter) % 80 == 0:
            outputs.append(model.layers[0](held_out))  # guilty

    return step
