"""Runs a once-traced conv net on images of random sizes with oneDNN switched on (needs a fresh
process).
"""

import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

import keras
import numpy as np
import tensorflow as tf


def build():
    model = keras.Sequential(
        [
            keras.Input((None, None, 3)),
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
        ]
    )
    infer = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec((1, None, None, 3))])
    rng = np.random.default_rng(0)

    def step():
        h, w = rng.integers(32, 256, 2)
        infer(tf.constant(np.ones((1, h, w, 3), "float32")))

    return step
