"""Calls fit and then evaluate on one model and one reused tf.data dataset per step."""

import keras
import tensorflow as tf


def build():
    model = keras.Sequential(
        [keras.Input((256,)), keras.layers.Dense(32, activation="relu"), keras.layers.Dense(1)]
    )
    model.compile("adam", "mse")
    ds = tf.data.Dataset.from_tensor_slices((tf.ones((1024, 256)), tf.ones((1024, 1)))).batch(256)

    def step():
        model.fit(ds, shuffle=False, verbose=0)
        model.evaluate(ds, verbose=0)

    return step
