"""Calls fit per step with train and validation PyDatasets that use two worker threads."""

import keras
import numpy as np


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        return np.ones((32, 512), "float32"), np.ones((32, 1), "float32")


def build():
    model = keras.Sequential([keras.Input((512,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    train, val = Batches(workers=2), Batches(workers=2)

    def step():
        model.fit(train, validation_data=val, verbose=0)

    return step
