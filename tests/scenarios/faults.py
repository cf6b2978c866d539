"""Hangs and runaways, each of which ends by itself if nothing stops it."""

import threading
import time
import unittest

import pytest

import pytest_tfmem

MB = 10**6
budget = pytest.mark.mem_budget


def hoard(kept):
    kept.append(b"x" * (4 * MB + len(kept)))
    time.sleep(0.005)


@budget(host="20MB")
def test_runaway_fails():
    kept = []
    for _ in range(150):
        try:  # noqa: SIM105
            hoard(kept)
        except Exception:
            pass
    print("reached the end")


@budget(host="20MB")
def test_runaway_in_steps_fails(tfmem):
    kept = []
    tfmem.steps(lambda: hoard(kept), 150)


@budget(timeout=0.5)
def test_deadlock_fails():
    lock = threading.Lock()
    lock.acquire()
    lock.acquire(timeout=20)


@budget(timeout=1)
def test_busy_loop_fails(tfmem):
    for step in tfmem.loop(10):
        end = time.monotonic() + (20 if step == 3 else 0)
        while time.monotonic() < end:
            pass


@budget(timeout=0.5)
def test_timeout_is_for_each_step(tfmem):
    time.sleep(0.7)
    tfmem.steps(lambda: time.sleep(0.1), 8)


@budget(timeout=0.5)
class TestCase(unittest.TestCase):
    def test_unittest_fails(self):
        time.sleep(20)


@budget(timeout=0.3)
class TestSlowCleanUp(unittest.TestCase):
    def tearDown(self):
        time.sleep(0.6)
        print("cleaned up")

    def test_with_tear_down_fails(self):
        time.sleep(20)


@budget(timeout=0.5)
def test_set_up_without_the_fixture():
    time.sleep(0.7)
    pytest_tfmem.current().steps(list, 5)


def test_next_one_runs():
    pass
