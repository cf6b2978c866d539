"""An input pipeline asks for gigabytes of host memory before its first batch."""

import keras
import pytest
import tensorflow as tf

from pytest_tfmem import BudgetExceeded

broken = pytest.mark.xfail(strict=True, raises=BudgetExceeded)

SHUFFLE_BUFFER = 400


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """A TFRecord file of labelled JPEG images."""
    path = str(tmp_path_factory.mktemp("data") / "train.tfrecord")
    tiles = tf.random.stateless_uniform((8, 8, 3), (0, 0), 0, 255)
    jpeg = tf.io.encode_jpeg(tf.cast(tf.image.resize(tiles, (256, 256)), tf.uint8)).numpy()
    with tf.io.TFRecordWriter(path) as writer:
        for index in range(500):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(jpeg)
            example.features.feature["label"].int64_list.value.append(index % 10)
            writer.write(example.SerializeToString())
    return tf.data.TFRecordDataset(path)


def decode(record):
    features = {
        "image": tf.io.FixedLenFeature((), tf.string),
        "label": tf.io.FixedLenFeature((), tf.int64),
    }
    example = tf.io.parse_single_example(record, features)
    return tf.image.resize(tf.io.decode_jpeg(example["image"], 3), (256, 256)), example["label"]


@broken
@pytest.mark.mem_budget(host="250MB")
def test_shuffles_decoded_images(tfmem, records):
    tfmem.dataset(records.map(decode, 2).shuffle(SHUFFLE_BUFFER).batch(8).prefetch(2), 20)


@pytest.mark.mem_budget(host="250MB")
def test_shuffles_encoded_records(tfmem, records):
    tfmem.dataset(records.shuffle(SHUFFLE_BUFFER).map(decode, 2).batch(8).prefetch(2), 20)


@pytest.mark.mem_budget(host="1GB", leak="64KB")
def test_mobilenet_trains_on_the_fixed_pipeline(records):
    """No driver is needed: a `fit` inside a marked test is followed batch by batch."""
    model = keras.applications.MobileNet((256, 256, 3), alpha=0.25, weights=None, classes=10)
    model.compile("sgd", "sparse_categorical_crossentropy")
    batches = records.shuffle(SHUFFLE_BUFFER).map(decode, 2).batch(4).prefetch(2)
    model.fit(batches, steps_per_epoch=60, shuffle=False, verbose=0)
