"""Measures a function at a few small sizes, and projects its peaks to a large one."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Iterable
from numbers import Real
from time import perf_counter
from typing import TYPE_CHECKING, Any

from pytest_tfmem.diagnosis import Case
from pytest_tfmem.errors import CannotMeasure
from pytest_tfmem.probes.meter import Peaks
from pytest_tfmem.result import HOST, STAND_IN, Diagnosis, Measurement
from pytest_tfmem.verdict import scaling
from pytest_tfmem.verdict.assessment import gpu_peak
from pytest_tfmem.verdict.judge import label, limit_of

if TYPE_CHECKING:
    from pytest_tfmem.measured_test import MeasuredTest

# Two points lie on any law.
_FEWEST_SIZES = 3
# Each size is run a few times, and a law is no better for having more points than this.
_MOST_SIZES = 100
# The profiler's record of a longer call can take gigabytes.
_LONGEST_PROFILED_CALL = 10.0


def read_sizes(sizes: Iterable[Any], target: Any) -> list[Any]:
    listed = [size for size, _ in zip(sizes, range(_MOST_SIZES + 1), strict=False)]
    for size in (*listed, target):
        if isinstance(size, bool) or not isinstance(size, Real) or not 0 < float(size) < math.inf:
            raise CannotMeasure(f"tfmem.scaling needs positive numbers as sizes, not {size!r:.60}")
    if not _FEWEST_SIZES <= len(set(listed)) <= _MOST_SIZES:
        raise CannotMeasure(
            f"tfmem.scaling needs at least three different sizes to find a law, and at most "
            f"{_MOST_SIZES}; it got {listed!r:.60}"
        )
    return sorted(set(listed))


def measure_scaling(
    test: MeasuredTest, fn: Callable[[Any], object], sizes: list[Any], target: float
) -> Measurement:
    __tracebackhide__ = True
    started = perf_counter()
    with test.meter.excluded():
        for backend in test.meter.backends:
            backend.even_out_pool()
    test.position.begin_step(1)
    fn(sizes[0])  # pays for what only a first call does
    held = test.meter.held(worth_a_closer_look=0)
    graph_ops = test.meter.graph_ops()
    by_size, kept = zip(*(_measure_size(test, fn, size) for size in sizes), strict=True)
    traced = test.meter.graph_ops() != graph_ops
    test.position.end_steps()

    budget, projections = test.budget, []
    for place in by_size[-1]:
        before = held.get(place, 0)
        caches = scaling.kept_with_size(place, [each.get(place, 0) for each in kept], traced=traced)
        peaks = [
            before + cache + each.get(place, 0) for cache, each in zip(caches, by_size, strict=True)
        ]
        points = [float(size) for size in sizes]
        projections.append(scaling.project(place, points, peaks, float(target), budget, before))
    projected = {each.place: each.projected for each in projections if each.projected is not None}
    measurement = Measurement(
        "scaling",
        len(sizes),
        perf_counter() - started,
        projected.get(HOST),
        gpu_peak(projected),
        stand_in=STAND_IN in by_size[-1],
        projections=projections,
    )
    test.end_loop(measurement, saw_epochs=False)
    findings = [found for each in projections for found in scaling.judge_projection(each, budget)]
    if findings:
        test.breaches.add(Case(findings), Diagnosis())
    test.raise_pending()
    nothing_limited = budget.host is None and budget.gpu is None
    for each in projections:
        if each.projected is None and (nothing_limited or limit_of(budget, each.place) is not None):
            raise CannotMeasure(
                f"the {each.place} peaks fit no constant, linear or quadratic law, so there is no "
                f"projection: {scaling.describe_points(each)}{label(each.place)}. Use larger "
                "sizes, beyond any buffer that fills, and make each call independent of the last."
            )
    return measurement


def _measure_size(
    test: MeasuredTest, fn: Callable[[Any], object], size: Any
) -> tuple[Peaks, Peaks]:
    """The lower peak of two calls, and what the first kept beyond what the second did."""
    __tracebackhide__ = True
    started = perf_counter()
    (first, kept), (second, kept_again) = _call(test, fn, size), _call(test, fn, size)
    peaks = {place: min(peak, first.get(place, peak)) for place, peak in second.items()}
    quick = perf_counter() - started < 2 * _LONGEST_PROFILED_CALL
    if quick and gpu_peak(peaks):
        for backend in test.meter.backends:
            with test.meter.excluded():
                shares = backend.requested_shares(lambda: fn(size))
            for place in peaks.keys() & shares:
                peaks[place] = round(peaks[place] * shares[place])
    return peaks, {place: size - kept_again.get(place, 0) for place, size in kept.items()}


def _call(test: MeasuredTest, fn: Callable[[Any], object], size: Any) -> tuple[Peaks, Peaks]:
    __tracebackhide__ = True
    gc.collect()
    test.position.begin_step((test.position.step or 0) + 1)
    with test.meter.nested() as meter:
        test.sampler.watchers.append(meter.host.sample)
        try:
            fn(size)
        finally:
            test.sampler.watchers.remove(meter.host.sample)
        return meter.peaks, meter.held(worth_a_closer_look=0)
