"""Calls fit with validation data per step under a MirroredStrategy over two logical CPUs (needs
a fresh process).
"""

import keras
import tensorflow as tf


def build():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    ds = tf.data.Dataset.from_tensor_slices((tf.ones((64, 64)), tf.ones((64, 1)))).batch(16)

    def step():
        model.fit(ds, validation_data=ds, shuffle=False, verbose=0)

    return step
