"""Trains, and writes a checkpoint after every 50th step."""

import itertools
import tempfile

import keras
import numpy as np
import tensorflow as tf


def build():
    model = keras.Sequential([keras.Input((256,)), keras.layers.Dense(512), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x, y = np.zeros((32, 256), "float32"), np.zeros((32, 1), "float32")
    counter, folder = itertools.count(1), tempfile.TemporaryDirectory()
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model), folder.name, 2)

    def step(folder=folder):
        model.train_on_batch(x, y)
        if next(counter) % 50 == 0:
            manager.save()

    return step
