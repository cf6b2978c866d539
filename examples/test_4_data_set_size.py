"""Training works on 8,000 images and is killed on 36,000: memory follows the data set."""

import keras
import numpy as np
import pytest

from pytest_tfmem import BudgetExceeded

broken = pytest.mark.xfail(strict=True, raises=BudgetExceeded)

SHAPE, BATCH = (128, 128, 3), 16


def load_image(index):
    return np.full(SHAPE, index % 256 / 255, "float32")


class Streamed(keras.utils.PyDataset):
    def __init__(self, images):
        super().__init__()
        self.images = images

    def __len__(self):
        return self.images // BATCH

    def __getitem__(self, batch):
        indices = range(batch * BATCH, (batch + 1) * BATCH)
        return np.stack([self.load(index) for index in indices]), np.zeros((BATCH, 1), "float32")

    def load(self, index):
        return load_image(index)


class KeptInMemory(Streamed):
    def __init__(self, images):
        super().__init__(images)
        self.loaded = [load_image(index) for index in range(images)]

    def load(self, index):
        return self.loaded[index]


def training(loader):
    model = keras.Sequential(
        [keras.Input(SHAPE), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)]
    )
    model.compile("sgd", "mse")

    def train(images):
        for batch in loader(images):
            model.train_on_batch(*batch)

    return train


@broken
@pytest.mark.mem_budget(host="4GB")
def test_loader_that_keeps_every_image(tfmem):
    tfmem.scaling(training(KeptInMemory), sizes=[160, 320, 640], target=36_000)


@pytest.mark.mem_budget(host="4GB")
def test_loader_that_streams(tfmem):
    tfmem.scaling(training(Streamed), sizes=[160, 320, 640], target=36_000)
