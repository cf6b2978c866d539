"""Keeps pytest's own log and warning capture from looking like a leak.

pytest holds every log record, with its arguments, and every warning until the test ends.
"""

from __future__ import annotations

import logging
import pickle
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pytest

from pytest_tfmem.patching import wrapped
from pytest_tfmem.plugin import pytest_internals
from pytest_tfmem.plugin.options import is_marked
from pytest_tfmem.verdict.growth import NOISE_FLOOR

# More than anyone reads in a report. A test that takes `caplog` gets all of its records.
_MOST_RECORDS = 1000
# Once warnings have taken as much as a counter's noise, only those from a new line are kept.
_ROOM_FOR_WARNINGS, _BYTES_PER_WARNING = NOISE_FLOOR, 400
_PLAIN = (str, int, float, bool, type(None))


@contextmanager
def quiet_capture(item: pytest.Item) -> Iterator[None]:
    places: set[object] = set()
    room = _ROOM_FOR_WARNINGS

    def show_sparingly(show: Callable[..., None], message: object, *place: Any) -> None:
        nonlocal room
        room -= len(str(message)) + _BYTES_PER_WARNING
        category_file_and_line = place[:3]
        if room > 0 or category_file_and_line not in places:
            places.add(category_file_and_line)
            show(message, *place)

    reads_log = "caplog" in getattr(item, "fixturenames", ())
    with ExitStack() as undo:
        # An unmarked test may look at either, and must not be able to tell that we are here.
        if is_marked(item):
            undo.enter_context(wrapped(warnings, "showwarning", show_sparingly))
        if is_marked(item) or not reads_log:
            for handler in pytest_internals.log_capture_handlers(item.config):
                undo.enter_context(_Spool(handler, None if reads_log else _MOST_RECORDS))
        yield


class _Spool(logging.Filter):
    """Holds a handler's records in a file, and hands them over at the end."""

    def __init__(self, handler: logging.Handler, most: int | None) -> None:
        super().__init__()
        self._handler, self._most = handler, most
        self._file: IO[bytes] | None = None
        self._count = 0

    def __enter__(self) -> None:
        self._handler.addFilter(self)

    def __exit__(self, *exc_info: object) -> None:
        self._handler.removeFilter(self)
        if self._file:
            with self._file as file:
                file.seek(0)
                for _ in range(self._count):
                    self._handler.handle(logging.makeLogRecord(pickle.load(file)))

    def filter(self, record: logging.LogRecord) -> bool:
        if self._most is None or self._count < self._most:
            self._handler.format(record)  # fills in the message and the text of any exception
            fields = {name: each for name, each in vars(record).items() if type(each) in _PLAIN}
            data = pickle.dumps({**fields, "msg": record.getMessage()})
            with self._handler.lock or ExitStack():
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(data)
                self._count += 1
        return False
