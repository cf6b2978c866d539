"""Reads JPEGs from a TFRecord file through an autotuned parallel map and prefetch."""

import tempfile

import tensorflow as tf


def build():
    folder = tempfile.TemporaryDirectory()
    image = tf.cast(tf.random.stateless_uniform((160, 160, 3), (0, 0), 0, 255), tf.uint8)
    with tf.io.TFRecordWriter(f"{folder.name}/images") as writer:
        for _ in range(200):
            writer.write(tf.io.encode_jpeg(image).numpy())

    def decode(data):
        return tf.image.resize(tf.io.decode_jpeg(data, 3), (128, 128))

    records = tf.data.TFRecordDataset(f"{folder.name}/images").repeat().shuffle(100)
    batches = iter(records.map(decode, tf.data.AUTOTUNE).batch(16).prefetch(tf.data.AUTOTUNE))

    def step(folder=folder):
        next(batches)

    return step
