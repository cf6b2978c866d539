"""Runs one test in a process of its own.

    pytest -> fork server (TensorFlow imported, never run) -> keeper -> child (runs pytest)

The keeper runs none of the user's code, so it is always able to end the child and all its
descendants: when the child has finished, and when pytest itself has died.
"""
