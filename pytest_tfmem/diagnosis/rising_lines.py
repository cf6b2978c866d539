"""Where the test was whenever host memory rose. This needs no step to be run again."""

from __future__ import annotations

import sys
import threading
from collections import Counter

from pytest_tfmem.diagnosis.case import WORTH_NAMING, Witness
from pytest_tfmem.probes.meter import Meter
from pytest_tfmem.result import HOST, Diagnosis, Section
from pytest_tfmem.units import MB
from pytest_tfmem.user_code import Line, rank_lines, users_line


class RisingLines:
    """A watcher for the sampler. It looks at the stack only when memory reaches a new height."""

    def __init__(self, meter: Meter) -> None:
        self.rises: Counter[Line] = Counter()
        self._meter = meter
        self._thread = threading.get_ident()
        self._height: int | None = None

    def sample(self) -> None:
        level = self._meter.host_now()
        if self._height is None:
            self._height = self._meter.carried.get(HOST, 0)
        if level > self._height + MB:
            if line := users_line(sys._current_frames().get(self._thread)):
                self.rises[line] += level - self._height
            self._height = level


class LinesAtRises(Witness):
    def report(self, diagnosis: Diagnosis, steps: int) -> None:
        rises = dict(self.case.rising_lines)
        if (total := sum(rises.values())) > self.case.peaks[HOST] * WORTH_NAMING:
            lines = rank_lines(rises, total)
            # An allocation that holds the GIL is seen only once the next line has begun.
            top = max(rises, key=rises.__getitem__)
            before = Line(top.file, top.number - 1).source
            if before and not before.startswith(("def ", "#", "@")):
                lines.insert(1, f"  or the line before it: {before:.90}")
            diagnosis.sections.append(Section("Where host memory rose (sampled)", lines))
