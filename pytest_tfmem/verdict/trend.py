"""The slope of one noisy series of readings, with a bound on its error."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import fmean, linear_regression
from typing import NamedTuple

# A line and the scatter around it cannot be told from fewer.
FEWEST_READINGS = 4
# Enough points to judge a line by, and few enough that each window spans the noise.
_WINDOWS = 8
# A rise this many times the next ones' is an event (a trace, a pool doubling), not a rate.
_JUMP_FACTOR = 3
# What happens three times is a habit.
_MOST_JUMPS = 2

Point = tuple[float, float]


class Series(NamedTuple):
    steps: Sequence[int]
    values: Sequence[int]

    def since(self, step: float) -> Series:
        first = bisect_left(self.steps, step)
        return Series(self.steps[first:], self.values[first:])

    def until(self, step: float) -> Series:
        end = bisect_left(self.steps, step + 1)
        return Series(self.steps[:end], self.values[:end])

    def last(self, steps: float) -> Series:
        """The readings that cover the last `steps` steps, and enough of them for a trend."""
        first = bisect_left(self.steps, self.steps[-1] - steps + 1) - 1
        first = max(min(first, len(self.steps) - FEWEST_READINGS), 0)
        return Series(self.steps[first:], self.values[first:])

    @property
    def span(self) -> int:
        return self.steps[-1] - self.steps[0]


class Trend(NamedTuple):
    rate: float = 0.0  # bytes per step
    error: float = 0.0

    @property
    def least(self) -> float:
        return self.rate - self.error

    @property
    def most(self) -> float:
        return self.rate + self.error


def fit_trend(series: Series, *, without_jumps: bool = False) -> Trend:
    """The trend of the series' lower edge, middle or upper edge, whichever is straightest.

    Noise is usually one-sided: garbage and work in flight only add, and a prefetch queue that
    is normally full only dips. One edge then stays sharp however wide the band is.
    """
    if min(series.values) == max(series.values):
        return Trend()
    edges = _edges(series)
    trends = [_fit_line(_remove_jumps(edge) if without_jumps else edge) for edge in edges]
    return min(trends, key=lambda trend: trend.error)


def _edges(series: Series) -> list[list[Point]]:
    readings = list(zip(series.values, series.steps, strict=True))
    first, width = series.steps[0], (series.span + 1) / _WINDOWS
    windows = [
        list(each) for _, each in groupby(readings, lambda reading: (reading[1] - first) // width)
    ]
    if len(readings) <= _WINDOWS or len(windows) < FEWEST_READINGS:
        return [[(step, value) for value, step in readings]]
    lower: list[Point] = []
    middle: list[Point] = []
    upper: list[Point] = []
    for window in windows:
        # Of equal values, the last is on the lower edge of a rising staircase.
        value, step = min(window, key=lambda reading: (reading[0], -reading[1]))
        lower.append((step, value))
        value, step = max(window, key=lambda reading: (reading[0], -reading[1]))
        upper.append((step, value))
        size = len(window)
        middle.append((sum(s for _, s in window) / size, sum(v for v, _ in window) / size))
    return [lower, middle, upper]


def _remove_jumps(points: list[Point]) -> list[Point]:
    rises = [(x1 - x0, y1 - y0) for (x0, y0), (x1, y1) in pairwise(points)]
    rates = sorted(rise / run for run, rise in rises)
    ordinary = rates[: len(rates) - min(_MOST_JUMPS, (len(rates) - 1) // 2)]
    largest_ordinary = max(abs(rate) for rate in ordinary)
    typical = ordinary[len(ordinary) // 2]
    levelled = [points[0]]
    for run, rise in rises:
        is_jump = rise / run > _JUMP_FACTOR * largest_ordinary
        x, y = levelled[-1]
        levelled.append((x + run, y + (typical * run if is_jump else rise)))
    return levelled


def _fit_line(points: list[Point]) -> Trend:
    steps, values = zip(*points, strict=True)
    rate, start = linear_regression(steps, values)
    scatter = sum((y - start - rate * x) ** 2 for x, y in points)
    middle = fmean(steps)
    spread = sum((x - middle) ** 2 for x in steps)
    freedom = len(points) - 2
    # Close to Student's t at 99.5%, two-sided, for four to eight points.
    confidence = 3 + 8 / freedom
    return Trend(rate, confidence * math.sqrt(scatter / freedom / spread))
