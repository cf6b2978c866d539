"""What measuring adds to a step."""

from benchmarks.harness import print_recorded


def main(*selection):
    header = ["Case", "Steps", "Bare step", "Measured / bare", "Microseconds added"]
    print_recorded("step_cases.py", header, *selection)
