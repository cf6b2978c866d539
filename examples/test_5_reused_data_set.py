"""A streamed data set is used by `fit` and again by `evaluate`. The job hangs, or eats memory."""

import os
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

from pytest_tfmem import BudgetExceeded

broken = pytest.mark.xfail(strict=True, raises=BudgetExceeded)
needs_pipes = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")

FEATURES, BATCH, BATCHES = 2048, 32, 4


@pytest.fixture
def model():
    model = keras.Sequential([keras.Input((FEATURES,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def stream(on_read):
    def batches():
        for _ in range(BATCHES):
            yield on_read(np.zeros((BATCH, FEATURES), "float32")), np.zeros((BATCH, 1), "float32")

    signature = (tf.TensorSpec((BATCH, FEATURES)), tf.TensorSpec((BATCH, 1)))
    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    return dataset.apply(tf.data.experimental.assert_cardinality(BATCHES))


@broken
@pytest.mark.mem_budget(leak="64KB")
def test_reader_that_keeps_each_pass_for_replay(tfmem, model):
    replay = []

    def remember(features):
        replay.append(features)
        return features

    tfmem.fit_evaluate(model, stream(remember), cycles=20, shuffle=False)


@pytest.mark.mem_budget(leak="64KB")
def test_reader_that_keeps_nothing(tfmem, model):
    tfmem.fit_evaluate(model, stream(lambda features: features), cycles=20, shuffle=False)


@pytest.fixture
def piped(tmp_path):
    """Batches from a named pipe that is written once, as a training service streams a channel."""
    pipe = tmp_path / "train"
    os.mkfifo(pipe)
    data = bytes(BATCHES * BATCH * FEATURES * 4)
    threading.Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()

    def batches():
        with pipe.open("rb") as file:
            while chunk := file.read(BATCH * FEATURES * 4):
                yield np.frombuffer(chunk, "float32").reshape(BATCH, -1), np.zeros((BATCH, 1))

    signature = (tf.TensorSpec((BATCH, FEATURES)), tf.TensorSpec((BATCH, 1)))
    return tf.data.Dataset.from_generator(batches, output_signature=signature)


@broken
@needs_pipes
@pytest.mark.mem_budget(timeout=5, isolate=True)
def test_pipe_hangs_on_its_second_use(tfmem, model, piped):
    tfmem.fit_evaluate(model, piped, cycles=6, shuffle=False)


@needs_pipes
@pytest.mark.mem_budget(timeout=30, isolate=True)
def test_pipe_is_read_once_into_a_cache(tfmem, model, piped, tmp_path):
    cached = piped.cache(str(tmp_path / "cache"))
    for _ in cached:
        pass
    tfmem.fit_evaluate(model, cached, cycles=6, shuffle=False)
