"""Runs a fully eager GradientTape train step on a Keras MLP with dropout."""

import keras
import tensorflow as tf


def build():
    model = keras.Sequential(
        [
            keras.Input((128,)),
            keras.layers.Dense(256, activation="relu"),
            keras.layers.Dropout(0.1),
            keras.layers.Dense(1),
        ]
    )
    opt = keras.optimizers.Adam()
    x = tf.random.normal((64, 128))

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True) - 1.0))
        opt.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    return step
