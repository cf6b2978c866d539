"""Small steps and models that many tests share."""

import itertools

import numpy as np
import pytest

from pytest_tfmem import BudgetExceeded

KB, MB = 10**3, 10**6


def block(size):
    """Resident memory from malloc."""
    return np.ones(size, np.uint8)


def every(period, action):
    count = itertools.count(1)
    return lambda: next(count) % period or action()


def breach(driver, *args, **kwargs):
    """The message with which a driver fails."""
    with pytest.raises(BudgetExceeded) as failure:
        driver(*args, **kwargs)
    message = str(failure.value)
    print(message)
    assert "of the diagnosis" not in message
    assert len(message.splitlines()) <= 30
    return message


def small_model(keras, **compile_options):
    layers = [keras.Input((8,)), keras.layers.Dense(4, activation="relu"), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile("sgd", "mse", **compile_options)
    return model


def examples(count):
    return np.ones((count, 8), "float32"), np.ones((count, 1), "float32")
