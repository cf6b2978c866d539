"""Logs a warning with the whole batch as its argument at every step."""

import logging

import numpy as np


def build():
    def step():
        logging.getLogger("training").warning("odd batch: %.20s", np.ones(30_000, "float32"))

    return step
