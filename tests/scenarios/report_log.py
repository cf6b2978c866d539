"""A plugin that writes each report of the main pytest process as a line of JSON."""

import json
from pathlib import Path

LOG = Path(__file__).with_name("reports.jsonl")


class ReportLog:
    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            outcome = (
                "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
            )
            name = report.nodeid.rpartition("::")[2]
            fields = [
                name,
                outcome,
                report.longreprtext,
                report.capstdout,
                vars(report).get("tfmem"),
            ]
            with LOG.open("a") as log:
                print(json.dumps(fields), file=log)


def pytest_configure(config):
    is_child = config.pluginmanager.has_plugin("tfmem-isolated-child")
    if not is_child and not hasattr(config, "workerinput"):
        config.pluginmanager.register(ReportLog())
