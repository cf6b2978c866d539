"""Faults that only isolation survives. Each writes the ids of its processes to `pids`."""

import ctypes
import os
import signal
import subprocess
import sys
import time

import pytest

budget = pytest.mark.mem_budget
pytestmark = budget(isolate=True)


@pytest.fixture(autouse=True)
def daemonised_grandchild():
    sleeper = subprocess.Popen(
        [sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True
    )
    with open("pids", "a") as file:
        print(os.getpid(), sleeper.pid, file=file)


def test_kill_fails():
    kept = b"x" * 50_000_000
    print("last words", len(kept), flush=True)
    time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGKILL)


def test_segfault_fails():
    ctypes.string_at(0)


def test_clean_exit_fails():
    os._exit(0)


@budget(timeout=0.5)
def test_native_hang_fails():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    ctypes.CDLL(None).sleep(30)


@budget(host="20MB")
def test_native_runaway_fails():
    import numpy as np

    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    kept = []
    for _ in range(150):
        kept.append(np.ones(2_000_000, np.uint8))
        time.sleep(0.02)
    print("reached the end")


def test_next_one_runs():
    pass
