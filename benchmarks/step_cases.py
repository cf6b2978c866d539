"""A measured step against a bare one, through each driver."""

import gc
import time
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

from pytest_tfmem import Tfmem
from pytest_tfmem.budget import UNLIMITED
from pytest_tfmem.guard.guard import Guard
from pytest_tfmem.measured_test import MeasuredTest
from pytest_tfmem.units import format_size

# Bare and measured runs alternate, and the best of each counts: noise only ever adds time.
ROUNDS, SECONDS_PER_ROUND = 4, 1.5


def timed(run, *, measured):
    """The seconds that `run(tfmem)` takes, with everything that a marked test has around it."""
    tfmem, started = Tfmem(), time.perf_counter()
    if measured:
        with (
            MeasuredTest("benchmark", UNLIMITED) as test,
            Guard(test, print, expects_steps=True, isolated=False),
            tfmem._activated(test),
        ):
            run(tfmem)
            test.finish(passed=True)
    else:
        with tfmem._activated(None):
            run(tfmem)
    return time.perf_counter() - started


@pytest.fixture
def compare(record_property):
    def compare(run, steps=None):
        """`run(tfmem, n)` runs `n` steps."""
        timed(lambda tfmem: run(tfmem, 10), measured=True)
        steps = steps or max(
            int(SECONDS_PER_ROUND * 20 / timed(lambda tfmem: run(tfmem, 20), measured=False)), 20
        )
        pairs = [
            [
                timed(lambda tfmem: run(tfmem, steps), measured=each) / steps
                for each in (False, True)
            ]
            for _ in range(ROUNDS)
        ]
        bare, measured = map(min, zip(*pairs, strict=True))
        ratio = measured / bare
        record_property(
            "row", f"{steps:,} | {bare * 1e3:.3g} ms | {ratio:.3f} | {(ratio - 1) * bare * 1e6:.1f}"
        )

    return compare


def model_of(width):
    model = keras.Sequential(
        [keras.Input((width,)), keras.layers.Dense(width, "relu"), keras.layers.Dense(1)]
    )
    model.compile("adam", "mse")
    return model, np.ones((64, width), "float32"), np.ones((64, 1), "float32")


def one_millisecond():
    end = time.perf_counter() + 0.001
    while time.perf_counter() < end:
        pass


sizes = pytest.mark.parametrize("width", [400, 1600])


def test_empty_step(compare):
    compare(lambda tfmem, n: tfmem.steps(list, n), 10**6)


def test_one_millisecond_of_python(compare):
    compare(lambda tfmem, n: tfmem.steps(one_millisecond, n))


@sizes
def test_steps(compare, width):
    model, x, y = model_of(width)
    compare(lambda tfmem, n: tfmem.steps(lambda: model.train_on_batch(x, y), n))


def test_loop(compare):
    def run(tfmem, n):
        for _ in tfmem.loop(n):
            one_millisecond()

    compare(run)


def test_follow(compare):
    script = types.SimpleNamespace(step=one_millisecond)

    def run(tfmem, n):
        with tfmem.follow(script, "step"):
            for _ in range(n):
                script.step()

    compare(run)


@pytest.mark.parametrize("side", [128, 400])
def test_dataset(compare, side):
    images = tf.data.Dataset.range(1000).map(lambda _: tf.random.uniform((side, side, 3)))
    compare(lambda tfmem, n: tfmem.dataset(images.batch(8), n))


@sizes
def test_followed_fit(compare, width):
    model, x, y = model_of(width)
    batches = tf.data.Dataset.from_tensors((x, y)).repeat()
    compare(lambda tfmem, n: model.fit(batches, steps_per_epoch=n, shuffle=False, verbose=0))


@sizes
def test_fit_evaluate(compare, width):
    model, x, y = model_of(width)
    batches = tf.data.Dataset.from_tensors((x, y)).repeat(4)
    compare(lambda tfmem, n: tfmem.fit_evaluate(model, batches, cycles=n, shuffle=False))


def test_own_memory_over_a_million_steps(tfmem, record_property):
    result = tfmem.steps(list, 10**6)
    record_property(
        "row", f"1,000,000 | peak {format_size(result.host_peak)} | leak {result.leak} | "
    )


@pytest.mark.parametrize("seconds", [1.5, 15])
def test_in_a_fragmented_heap_of_3_gb(compare, seconds, monkeypatch):
    monkeypatch.setitem(globals(), "ROUNDS", 1)
    rng = np.random.default_rng(0)
    blocks = [b"x" * int(size) for size in rng.integers(600, 9000, 700_000)]
    del blocks[::2]
    gc.collect()
    compare(lambda tfmem, n: tfmem.steps(one_millisecond, n), int(seconds * 1000))
