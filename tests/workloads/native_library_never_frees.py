"""Calls a C function that allocates its result, and never frees it."""

import ctypes
import time


def build():
    libc, text = ctypes.CDLL(None), b"x" * 30_000

    def step():
        libc.strdup(text)  # guilty
        time.sleep(0.0005)

    return step
