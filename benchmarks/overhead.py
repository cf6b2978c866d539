"""What measuring adds to a step."""

from benchmarks.harness import print_recorded
from benchmarks.step_timing import COLUMNS


def main(*selection):
    print_recorded("step_cases.py", ["Case", *COLUMNS], *selection)
