"""Verdicts and their times, beside the other tools, on every workload.

Each check runs in a fresh fork of a process that has imported TensorFlow: one on each core, or with
`alone` one at a time. Name tools, workloads, `pass` or `fail` to run only those.
"""

import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.harness import ENVIRONMENT, FOLDER, TFMEM, print_table

WORKLOADS = FOLDER.parent / "tests" / "workloads"
TRUTH = json.loads((WORKLOADS / "truth.json").read_text())
TOOLS = {
    "tfmem": TFMEM,
    "psleak": (),
    "limit_leaks": ("-p", "pytest_memray.plugin", "--memray"),
    "limit_memory": ("-p", "pytest_memray.plugin", "--memray"),
    "memory_checker": (),
    "rss": (),
}
# A check that takes longer is stopped and counts as this long, with no verdict.
LIMIT_SECONDS = 120


class Verdict(NamedTuple):
    outcome: str  # "pass", "fail" or "none"
    seconds: float


class Reporter:
    def __init__(self, pipe):
        self.pipe, self.warmup = pipe, 0.0

    def pytest_runtest_logreport(self, report):
        if report.when == "setup":
            self.warmup = dict(report.user_properties).get("warmup", 0.0)
            self.pipe.send("started")
        if report.when == "call" or not report.passed:
            outcome = {"passed": "pass", "failed": "fail"}.get(report.outcome, "none")
            self.pipe.send(
                Verdict(outcome if report.when == "call" else "none", report.duration + self.warmup)
            )


def check(tool, workload, pipe):
    import pytest

    os.setsid()
    os.environ["WORKLOAD"] = workload
    multiprocessing.set_start_method(None, force=True)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    case = f"{FOLDER / 'peer_cases.py'}::test_{tool}"
    pytest.main(
        [case, "-c", os.devnull, "-p", "no:cacheprovider", "--tb=no", *TOOLS[tool]],
        [Reporter(pipe)],
    )


def verdict_of(tool, workload):
    reads_environment = "os.environ" in (WORKLOADS / f"{workload}.py").read_text()
    context = multiprocessing.get_context("spawn" if reads_environment else "forkserver")
    ours, theirs = context.Pipe()
    process = context.Process(target=check, args=(tool, workload, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        started = time.perf_counter()
        return ours.recv() if ours.poll(LIMIT_SECONDS) else Verdict("none", LIMIT_SECONDS)
    except EOFError:
        return Verdict("none", time.perf_counter() - started)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.join()


def run_tool(tool, jobs, workloads):
    """In a process of its own, since psleak needs PYTHONMALLOC set before Python starts."""
    env = (
        os.environ
        | ENVIRONMENT
        | ({"PYTHONMALLOC": "malloc", "PYTHONUNBUFFERED": "1"} if tool == "psleak" else {})
    )
    printed = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.peers", tool, str(jobs), *workloads],
        env=env,
        stderr=subprocess.DEVNULL,
    )
    return {name: Verdict(*each) for name, each in json.loads(printed).items()}


def summary(tool, verdicts):
    healthy = [each for name, each in verdicts.items() if TRUTH[name]["expect"] == "pass"]
    leaks = [each for name, each in verdicts.items() if TRUTH[name]["expect"] == "fail"]
    to_fail = [each.seconds for each in leaks] or [0]
    return [
        tool,
        f"{sum(each.outcome == 'pass' for each in leaks)} of {len(leaks)}",
        f"{sum(each.outcome == 'fail' for each in healthy)} of {len(healthy)}",
        sum(each.outcome == "none" for each in verdicts.values()),
        f"{sum(each.seconds for each in healthy):.0f} s",
        f"{sum(to_fail):.0f} s / {statistics.median(to_fail):.1f} s / {max(to_fail):.1f} s",
    ]


def main(*names):
    chosen = [name for name, truth in TRUTH.items() if name in names or truth["expect"] in names]
    workloads, jobs = chosen or list(TRUTH), 1 if "alone" in names else os.cpu_count()
    results = {}

    def rows():
        for tool in [name for name in names if name in TOOLS] or TOOLS:
            results[tool] = run_tool(tool, jobs, workloads)
            yield summary(tool, results[tool])

    print_table(
        [
            "Tool",
            "Missed leaks",
            "False alarms",
            "No verdict",
            "Healthy, total",
            "Leaks: total / median / longest",
        ],
        rows(),
    )
    print()
    print_table(
        ["Workload", "Truth", *results],
        [
            [
                name,
                TRUTH[name]["expect"],
                *(f"{each[name].outcome} {each[name].seconds:.1f}" for each in results.values()),
            ]
            for name in workloads
        ],
    )


if __name__ == "__main__":
    tool, jobs, *names = sys.argv[1:]
    multiprocessing.set_forkserver_preload(["tensorflow", "keras", "pytest"])
    with ThreadPoolExecutor(int(jobs)) as pool:
        verdicts = pool.map(lambda name: verdict_of(tool, name), names)
        print(json.dumps(dict(zip(names, verdicts, strict=True))))
