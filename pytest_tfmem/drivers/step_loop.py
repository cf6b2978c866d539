"""The one loop behind every driver: count steps, take readings, and know when to stop."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TYPE_CHECKING

from pytest_tfmem.diagnosis import Case, Investigation
from pytest_tfmem.drivers.pacing import GarbageFreeReader, Pacer
from pytest_tfmem.drivers.patience import Patience
from pytest_tfmem.guard.interrupt import Stopped
from pytest_tfmem.probes import garbage
from pytest_tfmem.recording import Recording
from pytest_tfmem.result import HOST, Diagnosis, Measurement, Phase
from pytest_tfmem.verdict import stopping
from pytest_tfmem.verdict.assessment import FEWEST_STEPS, Assessment, Run, assess

if TYPE_CHECKING:
    from pytest_tfmem.measured_test import MeasuredTest

# With a given number of steps, this share at the end may be traced: too few to hide a plateau.
_TRACED_SHARE = 1 / 20
# A loop of unknown length is traced once a breach has lasted this many steps.
_STEPS_BEFORE_TRACING = 12
# A runaway is traced for as few steps as will show a cause.
_STEPS_TRACED_IN_RUNAWAY = 3
# Plenty for a chart.
_MOST_PHASES = 400


@dataclass(frozen=True)
class Plan:
    driver: str
    steps: int | None = None  # how many will run, where that is known
    follows: bool = False  # the user's code runs the steps, so the plugin cannot choose
    warmup: int = 0
    subjects: Sequence[object] = ()  # what the user handed over, for the diagnosis
    read_each_epoch: bool = False


class CountingLoop:
    """Runs the planned steps, or one, and measures nothing."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.run = Run(plan.driver, plan.steps is None and not plan.follows, plan.warmup)
        self.wants_more = True
        self.batches: int | None = None  # that Keras has run, where it is being watched

    def advance(self, count: int = 1) -> None:
        """Note that `count` steps have ended."""
        self.run.steps += count
        self.wants_more = self.run.steps < (self.plan.steps or 1)

    def end_epoch(self) -> None:
        self.run.epochs += 1
        self.run.steps_in_epochs = self.run.steps

    @contextmanager
    def phase(self, name: str, share: tuple[float, float]) -> Iterator[None]:
        yield

    def close(self, *, judged: bool) -> Measurement:
        return Measurement(self.plan.driver, self.run.steps)


class StepLoop(CountingLoop):
    def __init__(self, plan: Plan, test: MeasuredTest) -> None:
        super().__init__(plan)
        self.batches = 0
        self._test, self._meter, self._budget = test, test.meter, test.budget
        self._undo = ExitStack()
        self._undo.enter_context(garbage.heap.frozen())
        self._undo.enter_context(test.quiet_capture())
        self._recording = Recording()
        self._reader = GarbageFreeReader(self._meter.counters)
        self._pacer = Pacer()
        self._phases: list[Phase] = []
        self._meter.poll()
        self._peaks = self._meter.open_peaks()
        self._recent_peaks = self._meter.open_peaks()
        self._patience: Patience | None = None
        self._due_step, self._due_time, self._next_look = 1, 0.0, 1.0
        self._step_seconds = 0.0
        self._level = 0
        self._breach: Assessment | None = None
        self._investigation: Investigation | None = None
        self._diagnosis: Diagnosis | None = None
        self._started = self._resumed = test.position.begin_step(1)
        self._resumed_at_step = 0

    def advance(self, count: int = 1) -> None:
        __tracebackhide__ = True
        self.run.steps = steps = self.run.steps + count
        now = self._test.position.begin_step(steps + 1)
        self._meter.end_of_step()
        if steps >= self._due_step or now >= self._due_time:
            self._attend(now)

    def end_epoch(self) -> None:
        super().end_epoch()
        if self.plan.read_each_epoch and not self._investigation:
            self._read()

    def pause(self) -> None:
        """The followed code has left its loop, though it may come back."""
        self._finish_tracing()
        self._test.position.end_steps()

    def lengthen(self) -> None:
        """More steps are coming than were planned, so a verdict on the plan no longer stands."""
        self.plan = replace(self.plan, steps=None)
        if self._breach:
            self._breach = None
            self._recording.bridge(self.run.steps, self._reader.read())
        self._resumed = self._test.position.begin_step(self.run.steps + 1)
        self._resumed_at_step = self.run.steps

    def hurry(self) -> None:
        """Attend to the loop when the present step ends. Safe to call from any thread."""
        self._due_time = 0.0

    @contextmanager
    def phase(self, name: str, share: tuple[float, float]) -> Iterator[None]:
        self._test.position.phase = name
        self._meter.poll()
        peaks = self._meter.open_peaks()
        try:
            yield
        finally:
            self._meter.poll()
            self._meter.close_peaks(peaks)
        self._test.position.phase = None
        if len(self._phases) < _MOST_PHASES and HOST in peaks:
            start, end = (self.run.steps + part for part in share)
            self._phases.append(Phase(name, start, end, peaks[HOST]))

    def assess(self) -> Assessment:
        """The verdict on the steps so far."""
        self.run.seconds = perf_counter() - self._started
        sampled = self._meter.host.sampled
        assessment = assess(self._recording, self.run, self._peaks, self._budget, sampled=sampled)
        assessment.measurement.phases = self._phases
        return assessment

    def close(self, *, judged: bool) -> Measurement:
        """With `judged` false, as after the test's own exception, only the figures are kept."""
        with self._undo:
            self.pause()
            self._meter.poll()
            self._meter.close_peaks(self._peaks)
            self._meter.close_peaks(self._recent_peaks)
            assessment = self._breach or self.assess()
            measurement = replace(assessment.measurement, steps=self.run.steps)
            if judged and assessment.findings:
                for finding in assessment.findings:
                    if finding.from_growth and self._patience and self._patience.advice:
                        finding.advice = f"{self._patience.advice}\n{finding.advice}"
                self._test.breach(self._case(assessment), self._diagnosis)
        self._test.end_loop(measurement, saw_epochs=self.run.epochs > 0)
        return measurement

    def _attend(self, now: float) -> None:
        __tracebackhide__ = True
        planned = self.plan.steps
        if self._investigation:
            if not self._investigation.step_done():
                self._finish_tracing()
        elif self._breach is None:
            if not self.plan.read_each_epoch:
                self._read()
            self._decide()
            self._schedule(now)
        if planned and self.run.steps >= planned:
            self.wants_more = False
        elif self._breach and not self._investigation:
            if self._test.position.stop_requested:
                raise Stopped
            self.wants_more = not self.run.plugin_chose_steps
        self._resumed = self._test.position.begin_step(self.run.steps + 1)
        self._resumed_at_step = self.run.steps

    def _read(self) -> None:
        levels = self._meter.poll()
        counters = self._reader.read()
        peaks = {place: self._recent_peaks.pop(place, level) for place, level in levels.items()}
        self._recording.add(self.run.steps, counters, levels, peaks)
        self._level = sum(levels.values())

    def _schedule(self, now: float) -> None:
        steps, planned = self.run.steps, self.plan.steps
        if self._investigation:
            self._due_step = 0
            return
        # Counted from the end of the warm-up, since only those readings are judged.
        start = self.run.warmup if steps >= self.run.warmup else 0
        done = steps - start
        if self.run.plugin_chose_steps:
            expected = max(done, stopping.shortest_run(self._step_seconds))
        elif self.plan.follows:  # it may end at any time
            expected = min(planned or done, done * 4)
        else:
            expected = (planned or steps) - start
        cost = perf_counter() - now
        # The first step is no guide to the others.
        gap = self._pacer.gap(done, expected, self._step_seconds, cost) if steps > 1 else 1
        stops = [steps + gap, self.run.warmup, planned or 0, self._tracing_starts() or 0]
        self._due_step = min(stop for stop in stops if stop > steps)
        # In case the steps slow down.
        self._due_time = perf_counter() + max(4 * gap * self._step_seconds, 0.25)

    def _decide(self) -> None:
        steps = self.run.steps
        lately = (self._test.position.began - self._resumed) / (steps - self._resumed_at_step)
        self._step_seconds = max(
            lately if steps <= 2 else (3 * self._step_seconds + lately) / 4, 1e-8
        )
        starts = self._tracing_starts()
        if self._test.position.stop_requested:
            self.run.cut_short = True
            self._trace(_STEPS_TRACED_IN_RUNAWAY)
        elif self.run.plugin_chose_steps:
            if self._has_seen_enough():
                self.wants_more = self._trace(None)
        elif not self._test.enforced or self._diagnosis:
            return
        elif starts and self._resumed_at_step < starts <= steps:
            self._trace(None)
        elif not self.plan.steps and steps >= max(self._next_look, _STEPS_BEFORE_TRACING):
            self._next_look = steps * 1.5
            self._trace(None, conclusive=False)

    def _has_seen_enough(self) -> bool:
        if self.run.steps < self.run.warmup:
            return False
        self._patience = self._patience or Patience(
            self.run, self._recording, self._peaks, self._meter, self._budget
        )
        return self._patience.has_seen_enough(self._level, self._step_seconds)

    def _tracing_starts(self) -> int | None:
        planned = self.plan.steps
        if not planned or planned < 2:
            return None
        judged = planned - self.run.warmup
        few = 2 if judged >= 2 * FEWEST_STEPS else 1
        return planned - min(max(int(judged * _TRACED_SHARE), few), Investigation.MOST_STEPS)

    def _trace(self, most_steps: int | None, *, conclusive: bool = True) -> bool:
        """If the steps so far are a breach, trace the next ones. Returns whether they are."""
        assessment = self.assess()
        if not assessment.findings:
            return False
        if conclusive:
            self._breach = assessment
        left = self.plan.steps - self.run.steps if self.plan.steps else sys.maxsize
        if left > 0:
            self._investigation = Investigation(
                self._case(assessment), self._meter, min(left, most_steps or left)
            )
        return True

    def _finish_tracing(self) -> None:
        if self._investigation:
            investigation, self._investigation = self._investigation, None
            self._diagnosis = investigation.finish()
            if self._breach is None:
                self._recording.bridge(self.run.steps, self._reader.read())

    def _case(self, assessment: Assessment) -> Case:
        return Case(
            assessment.findings,
            assessment.growth,
            assessment.readings,
            self.plan.subjects,
            self._test.rising_lines.rises,
        )
