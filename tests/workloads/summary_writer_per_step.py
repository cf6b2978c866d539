"""Opens a new tf.summary writer per step, makes it the default and never closes it."""

import itertools
import os
import tempfile

import tensorflow as tf


def build():
    root = tempfile.mkdtemp()
    counter = itertools.count()

    def step():
        i = next(counter)
        writer = tf.summary.create_file_writer(os.path.join(root, str(i)))
        writer.set_as_default()
        tf.summary.write("loss", 0.5, step=i)

    return step
