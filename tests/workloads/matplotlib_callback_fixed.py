"""Runs one fit epoch per step with a callback that draws a pyplot figure and closes it (needs
matplotlib).
"""

import keras
import matplotlib
import tensorflow as tf

matplotlib.use("Agg")
import matplotlib.pyplot as plt


class Plot(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        fig, ax = plt.subplots()
        ax.plot([0.0, logs["loss"]])
        fig.canvas.draw()
        plt.close(fig)


def build():
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    ds = tf.data.Dataset.from_tensors((tf.ones((8, 8)), tf.ones((8, 1))))

    def step():
        model.fit(ds, callbacks=[Plot()], shuffle=False, verbose=0)

    return step
