"""What is known when a diagnosis begins, and the interface of those who add to it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from pytest_tfmem.recording import Counter
from pytest_tfmem.result import Diagnosis, Finding
from pytest_tfmem.user_code import Line
from pytest_tfmem.verdict.growth import Growth, Readings, longest_pause, rates_of

# What explains less than this share of a peak would point the wrong way.
WORTH_NAMING = 1 / 10


@dataclass
class Case:
    findings: list[Finding]
    growth: Mapping[str, Growth] = field(default_factory=dict)
    readings: Readings = field(default_factory=dict)
    subjects: Sequence[object] = ()  # the step function, model or data that the user passed
    rising_lines: Mapping[Line, int] = field(default_factory=dict)

    @property
    def rates(self) -> dict[Counter, float]:
        return rates_of(self.growth)

    @property
    def is_growth(self) -> bool:
        """Whether steady growth is to blame: for a peak, if it explains a quarter or more."""
        steps = max((series.steps[-1] for series in self.readings.values()), default=0)
        grown = sum(self.rates.values()) * steps
        return any(
            each.from_growth or grown > (each.measured or 0) / 4 > 0 for each in self.findings
        )

    @property
    def peaks(self) -> dict[str, int]:
        """The places whose peak broke a budget, with that peak."""
        return {
            each.place: int(each.measured or 0)
            for each in self.findings
            if each.budget in ("host", "gpu") and not each.from_growth
        }

    @functools.cached_property
    def period(self) -> int:
        """How many steps may pass between two pieces of the growth."""
        if not (rates := self.rates):
            return 1
        counter = max(rates, key=rates.__getitem__)
        return max(longest_pause(self.readings[counter], rates[counter]), 1)


def keeps_happening(times: int, steps: int, period: int) -> bool:
    """Once may be the last traced step's leftover, unless there was time for no more."""
    return times >= (2 if steps >= 2 * period else 1)


class Witness:
    """Watches a few more steps, and then adds what it saw to the diagnosis."""

    def __init__(self, case: Case) -> None:
        self.case = case

    def watch(self, undo: ExitStack) -> None:
        """Start to watch, until `undo` closes."""

    def step_done(self) -> None:
        """Called after each traced step."""

    def report(self, diagnosis: Diagnosis, steps: int) -> None:
        raise NotImplementedError
