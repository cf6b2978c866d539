"""Keeps a small dict of Python numbers for each example of each batch."""

import tensorflow as tf


def build():
    losses, records = tf.range(64.0), []

    def step():
        for index, loss in enumerate(tf.sqrt(losses).numpy().tolist()):
            records.append({"example": index, "loss": loss})  # guilty

    return step
