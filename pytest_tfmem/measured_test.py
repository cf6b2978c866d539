"""One test, from its first reading to its result."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from traceback import walk_tb
from typing import Any

from pytest_tfmem.budget import Budget
from pytest_tfmem.diagnosis import Case, diagnose_at_rest
from pytest_tfmem.diagnosis.rising_lines import RisingLines
from pytest_tfmem.drivers.keras_watch import FOLLOWED_FIT, KerasWatch
from pytest_tfmem.drivers.plan import Plan
from pytest_tfmem.drivers.step_loop import StepLoop
from pytest_tfmem.errors import BudgetExceeded, CannotMeasure
from pytest_tfmem.probes.machine import free_memory
from pytest_tfmem.probes.meter import Meter
from pytest_tfmem.probes.nvml import installed_cards
from pytest_tfmem.probes.sampler import Sampler
from pytest_tfmem.reports.message import failure_message
from pytest_tfmem.result import HOST, STAND_IN, Diagnosis, Figures, Finding, Measurement, Result
from pytest_tfmem.user_code import first_users_line
from pytest_tfmem.verdict import judge, unchecked
from pytest_tfmem.verdict.assessment import gpu_peak


@dataclass
class Position:
    """Where the test is. Written by its own thread, read by the guard's."""

    began: float  # the present step, or the stretch outside any step
    step: int | None = None
    phase: str | None = None
    stopped_for: Finding | None = None  # set by the guard, until the test has raised it
    stop_requested: bool = False  # the step loop may end the test in its own time

    def begin_step(self, step: int) -> float:
        self.step = step
        self.began = now = time.perf_counter()
        return now

    def end_steps(self) -> None:
        self.step = self.phase = None
        self.began = time.perf_counter()

    def describe(self) -> str:
        if self.step is None:
            return "the test"
        return f"{self.phase} of cycle {self.step}" if self.phase else f"step {self.step:,}"


class MeasuredTest:
    """A context manager around a test's body. Unless `enforced`, it only takes figures."""

    def __init__(
        self,
        test_id: str,
        budget: Budget,
        *,
        enforced: bool = True,
        held_by_fixtures: Mapping[str, int] | None = None,
        quiet_capture: Callable[[], AbstractContextManager[None]] = nullcontext,
        verbosity: int = 0,
    ) -> None:
        self.budget = budget
        self.enforced = enforced
        self.quiet_capture = quiet_capture
        self.result = Result(test_id, marked=enforced, allowed=Figures(budget.host, budget.gpu))
        self.meter = Meter(
            thorough=enforced, stand_in=budget.gpu is not None, carried=held_by_fixtures
        )
        self.sampler = Sampler()
        self.rising_lines = RisingLines(self.meter)
        self.loop: StepLoop | None = None
        self._verbosity = verbosity
        self._reserved_for: str | None = None
        self._pending: list[Finding] = []
        self._saw_epochs = False

    def __enter__(self) -> MeasuredTest:
        with ExitStack() as undo:
            undo.enter_context(self.meter)
            keras_hooks = undo.enter_context(ExitStack())
            keras = KerasWatch(self, keras_hooks)
            keras.attach()
            self.meter.after_import.append(keras.attach)
            self.sampler.watchers.append(self.meter.host.sample)
            if self.budget.host is not None:
                self.sampler.watchers.append(self.rising_lines.sample)
            undo.enter_context(self.sampler)
            undo.callback(self._close_loop, judged=False)
            self._undo = undo.pop_all()
        self._started = time.perf_counter()
        self.position = Position(self._started)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._undo.close()

    @property
    def follows_fits(self) -> bool:
        return self._reserved_for is None

    def open_loop(self, plan: Plan) -> StepLoop:
        self._make_way(plan.driver)
        self.loop = StepLoop(plan, self)
        return self.loop

    def end_loop(self, measurement: Measurement, *, saw_epochs: bool) -> None:
        self.loop = None
        self._saw_epochs |= saw_epochs
        self.result.measurements.append(measurement)

    @contextmanager
    def reserved_for(self, driver: str) -> Iterator[None]:
        """For a driver that runs no step loop, and allows none inside it."""
        self._make_way(driver)
        self._reserved_for = driver
        try:
            yield
        finally:
            self._reserved_for = None

    def refuse_oversized_buffers(self, dataset: Any, steps: int | None) -> None:
        __tracebackhide__ = True
        if self.budget.host is not None:
            from pytest_tfmem.diagnosis.pipeline import certain_buffers

            certain = certain_buffers(dataset, steps, above=self.budget.host)
            if findings := judge.judge_buffers(certain, self.budget):
                self.breach(Case(findings, subjects=[dataset]))
                self.raise_pending()

    def breach(self, case: Case, diagnosis: Diagnosis | None = None) -> None:
        """Note findings, to be raised by `raise_pending`."""
        levels = self.meter.poll()
        for finding in case.findings:
            finding.details += self._context_of(finding, case, levels.get(finding.place, 0))
        self._pending += case.findings
        self.result.findings += case.findings
        if diagnosis is None and self.result.diagnosis is None:
            with self.meter.excluded():
                diagnosis = diagnose_at_rest(case)
        self.result.diagnosis = diagnosis or self.result.diagnosis

    def raise_pending(self) -> None:
        __tracebackhide__ = True
        if failure := self.take_failure():
            raise failure from None

    def take_failure(self) -> BudgetExceeded | None:
        """The findings that have not been raised yet, as an exception."""
        if stop := self.position.stopped_for:
            self.position.stopped_for, self.position.stop_requested = None, False
            self.fail_with(stop)
        findings, self._pending = self._pending, []
        return self.failure(findings) if findings else None

    def failure(self, findings: list[Finding]) -> BudgetExceeded:
        return BudgetExceeded(failure_message(findings, self.result.diagnosis, self._verbosity))

    def fail_with(self, finding: Finding) -> None:
        """Put a finding that ended the test, such as a hang, ahead of any others."""
        self._close_loop(judged=False)
        self.meter.poll()
        earlier = [each for each in self._pending if each.budget != finding.budget]
        self.result.findings = [each for each in self.result.findings if each not in self._pending]
        self._pending = []
        self.breach(Case([finding], rising_lines=self.rising_lines.rises))
        self._pending += earlier
        self.result.findings += earlier

    def out_of_memory(self, error: BaseException) -> Finding | None:
        if not any(backend.ran_out_of_memory(error) for backend in self.meter.backends):
            return None
        self.meter.poll()
        finding = judge.out_of_memory(self.meter.peaks, self.budget, error)
        calls = [(f.f_code.co_filename, number) for f, number in walk_tb(error.__traceback__)]
        if line := first_users_line(reversed(calls)):
            finding.details.append(f"It was made at {line}  {line.source:.90}")
        return finding

    def finish(self, *, passed: bool) -> None:
        """Complete the result. If the body `passed`, also judge what no driver has judged."""
        self._close_loop(judged=passed)
        self.meter.poll()
        self.update_result()
        self.result.cards = self.meter.nvml.cards()
        self.result.environment = self.meter.describe_environment(self.result.cards)
        self.result.notes += self.meter.notes()
        if not passed:
            return
        reported = {each.place for each in self.result.findings if each.budget != "leak"}
        peaks = {place: peak for place, peak in self.meter.peaks.items() if place not in reported}
        if findings := judge.judge_peaks(peaks, self.budget, sampled=self.result.sampled):
            self.breach(Case(findings, rising_lines=self.rising_lines.rises))

    def figures(self) -> Figures:
        """So far. Safe to call from the sampler's thread."""
        peaks, fastest = self.meter.peaks.copy(), self._fastest_growing()
        host = max(peaks.get(HOST, 0), self.meter.host_now())
        return Figures(host, gpu_peak(peaks), fastest.leak if fastest else None)

    def update_result(self) -> None:
        """Bring the result up to the last reading. Safe to call from the guard's thread."""
        result, fastest = self.result, self._fastest_growing()
        result.measured = self.figures()
        result.allowed.leak = fastest.allowed_leak if fastest else None
        result.stand_in = STAND_IN in self.meter.peaks
        result.sampled = self.meter.host.sampled
        result.seconds = time.perf_counter() - self._started

    def lacks_gpu(self) -> bool:
        backends = self.meter.backends
        return not any(each.gpus() for each in backends) or any(
            each.dead_counters() for each in backends
        )

    def unchecked_budget(self) -> CannotMeasure | None:
        """Why a declared budget could not be checked, if one could not."""
        reason = unchecked.unchecked_growth(self.budget, self.result.measurements, self._saw_epochs)
        if self.budget.gpu is not None:
            reason = reason or unchecked.unchecked_gpu(
                self.budget, self.meter.peaks, self._devices()
            )
        stepped = [each for each in self.result.measurements if not each.projections]
        by_default = self.budget.enforced_leak(plugin_chose_steps=False) and not self.budget.leak
        if stepped and self.result.measured.leak is None and by_default:
            self.result.notes.append("growth was not judged: too few steps ran")
        if any(
            (each.leak or 0) > (each.allowed_leak or math.inf) and not each.growing
            for each in stepped
        ):
            self.result.notes.append("growth was over its budget, but too few steps ran to be sure")
        return CannotMeasure(reason) if reason else None

    def _fastest_growing(self) -> Measurement | None:
        judged = [each for each in self.result.measurements if each.leak is not None]
        return max(judged, key=lambda each: each.leak or 0, default=None)

    def _devices(self) -> unchecked.Devices:
        backends = self.meter.backends
        has_gpu = any(each.gpus() for each in backends)
        hidden = os.getenv("CUDA_VISIBLE_DEVICES") in ("", "-1")
        return unchecked.Devices(
            has_framework=bool(self.result.measured.gpu),
            has_gpu=has_gpu,
            dead_counters=[place for each in backends for place in each.dead_counters()],
            unused_cards=[] if has_gpu or hidden else installed_cards(),
            children_ran=self.meter.host.children.ran,
        )

    def _make_way(self, driver: str) -> None:
        if self.loop and self.loop.plan.driver == FOLLOWED_FIT:
            self._close_loop(judged=True)
        if outer := self._reserved_for or (self.loop and self.loop.plan.driver):
            where = "a test with steps= in its marker" if self.budget.steps else f"tfmem.{outer}"
            raise CannotMeasure(f"tfmem.{driver} cannot run inside {where}; use one or the other")

    def _close_loop(self, *, judged: bool) -> None:
        if self.loop:
            self.loop.close(judged=judged)

    def _context_of(self, finding: Finding, case: Case, level: int) -> list[str]:
        lines = []
        place = finding.place
        card = next((each for each in self.meter.nvml.cards() if each.place == place), None)
        if card and card.name:
            lines.append(judge.describe_card(card))
        if place == HOST:
            lines += [f"Child {each}." for each in self.meter.host.children.largest()]
        if (growth := case.growth.get(place)) and growth.least > 0:
            room = free_memory()
            free, name = (room.free, room.name) if place == HOST else (None, "the card")
            if card and card.total:
                free = card.total - level
            limit = judge.limit_of(self.budget, place)
            if finding.from_growth or case.is_growth:
                lines.append(judge.describe_outlook(growth.rate, level, limit, free, name))
        return [line for line in lines if line]
