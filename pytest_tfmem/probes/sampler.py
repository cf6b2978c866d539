"""The one background thread that runs while a test does."""

from __future__ import annotations

import threading
from collections.abc import Callable

# Short enough to stop a runaway within tens of megabytes, and long enough to cost a step 0.3%.
_INTERVAL = 0.02


class Sampler:
    """A context manager that calls each of its `watchers` fifty times a second."""

    def __init__(self) -> None:
        self.watchers: list[Callable[[], None]] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tfmem-sampler", daemon=True)

    def __enter__(self) -> Sampler:
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stop.wait(_INTERVAL):
            for watcher in tuple(self.watchers):
                watcher()
