"""Runs a custom tf.function train step on an 8M-parameter model whose Adam slots appear on the
first call.
"""

import keras
import tensorflow as tf


def build():
    model = keras.Sequential(
        [
            keras.Input((2048,)),
            keras.layers.Dense(2048, activation="tanh"),
            keras.layers.Dense(2048),
        ]
    )
    opt = keras.optimizers.Adam(1e-5)
    x = tf.random.normal((16, 2048))

    @tf.function
    def train():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x) - x))
        opt.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    def step():
        train()

    return step
