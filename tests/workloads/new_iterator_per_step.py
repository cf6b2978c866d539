"""Opens a new iterator on one tiny long-lived dataset and drains it on every step."""

import tensorflow as tf


def build():
    ds = tf.data.Dataset.range(4).batch(2)

    def step():
        for _ in ds:
            pass

    return step
