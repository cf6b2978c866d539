"""Time as this process had it, without what it lost to others on a busy machine."""

from __future__ import annotations

import os
from contextlib import suppress
from time import perf_counter

import psutil

from pytest_tfmem.probes import procfs

# The kernel counts CPU time in hundredths of a second, so shorter stretches say nothing.
_SHORTEST_STRETCH = 0.5
# However busy the machine, time goes on: no wait is stretched more than fivefold.
_MOST_LOST = 0.8


class FairClock:
    def __init__(self) -> None:
        self._started = self._looked = perf_counter()
        self._lost = 0.0
        self._queued = _queued_seconds()
        self._others = _others_seconds()

    def elapsed(self) -> float:
        now = perf_counter()
        if (stretch := now - self._looked) > _SHORTEST_STRETCH:
            queued, others = _queued_seconds(), _others_seconds()
            waited = sum(max(queued[tid] - self._queued.get(tid, 0), 0) for tid in queued)
            # Our threads also queue behind each other, so only what others really ran is lost.
            self._lost += max(min(waited, others - self._others, stretch * _MOST_LOST), 0)
            self._looked, self._queued, self._others = now, queued, others
        return now - self._started - self._lost


def _queued_seconds() -> dict[str, float]:
    """How long each thread has waited for a CPU. Only Linux tells."""
    queued = {}
    for tid in os.listdir("/proc/self/task") if procfs.is_usable() else ():
        with suppress(OSError):
            queued[tid] = int(procfs.read(f"/proc/self/task/{tid}/schedstat").split()[1]) / 1e9
    return queued


def _others_seconds() -> float:
    """The CPU time that other processes have used, per core."""
    machine, own = psutil.cpu_times(), os.times()
    busy = machine.user + machine.system + getattr(machine, "nice", 0)
    return float(busy - sum(own[:4])) / (os.cpu_count() or 1)
