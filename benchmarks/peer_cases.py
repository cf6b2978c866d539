"""One test for each tool, used as its documentation advises and given the same allowance."""

import gc
import importlib
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

# For the tools that leave the number of steps to their user.
WARMUP, STEPS = 10, 50


@pytest.fixture
def workload():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "workloads"))
    return importlib.import_module(os.environ["WORKLOAD"])


@pytest.fixture
def allowance(workload):
    """Bytes per step: tfmem's defaults."""
    return 64_000 if ".fit(" in Path(workload.__file__).read_text() else 4000


@pytest.fixture
def step(workload):
    return workload.build()


@pytest.fixture
def warm_step(step, record_property):
    started = time.perf_counter()
    for _ in range(WARMUP):
        step()
    record_property("warmup", time.perf_counter() - started)
    return step


@pytest.fixture
def leak_limit(request, allowance):
    request.applymarker(pytest.mark.limit_leaks(f"{allowance * STEPS} B"))


@pytest.fixture
def memory_limit(request, warm_step, allowance):
    """What one step takes, plus the allowance."""
    import memray

    with tempfile.TemporaryDirectory() as folder:
        with memray.Tracker(f"{folder}/step.bin"):
            warm_step()
        one_step = memray.FileReader(f"{folder}/step.bin").metadata.peak_memory
    request.applymarker(pytest.mark.limit_memory(f"{one_step + allowance * STEPS} B"))


def test_tfmem(tfmem, step):
    tfmem.steps(step)


def test_psleak(step, allowance):
    import psleak

    # Its tolerance is for a whole run. Its counts of files and threads have none, so are off.
    psleak.MemoryLeakTestCase().execute(
        step,
        tolerance=allowance * psleak.MemoryLeakTestCase.times,
        checkers=psleak.Checkers.only("memory"),
    )


def test_limit_leaks(warm_step, leak_limit):
    for _ in range(STEPS):
        warm_step()


def test_limit_memory(warm_step, memory_limit):
    for _ in range(STEPS):
        warm_step()


def test_memory_checker(warm_step):
    from tensorflow.python.framework.memory_checker import MemoryChecker

    with MemoryChecker() as checker:
        for _ in range(10):
            warm_step()
            checker.record_snapshot()
    checker.assert_no_leak_if_all_possibly_except_one()


def test_rss(warm_step, allowance):
    gc.collect()
    before = psutil.Process().memory_info().rss
    for _ in range(STEPS):
        warm_step()
    gc.collect()
    assert psutil.Process().memory_info().rss - before <= allowance * STEPS
