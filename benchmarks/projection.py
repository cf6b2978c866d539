"""How close `tfmem.scaling` comes to the peak that is really measured at the target."""

from benchmarks.harness import print_recorded


def main(*selection):
    header = ["Case", "Time to project", "Host: projected / real", "Stand-in: projected / real"]
    print_recorded("projection_cases.py", header, *selection)
