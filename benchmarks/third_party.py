"""Verdicts on code that others wrote. Run by `tox -e thirdparty`."""

from benchmarks.harness import print_recorded


def main(*selection):
    print_recorded("third_party_cases.py", ["Code", "Verdict", "Plain run"], *selection)
