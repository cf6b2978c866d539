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

# More than anyone reads in a report. A test that takes `caplog` gets all of its records.
_MOST_RECORDS = 1000
_PLAIN = (str, int, float, bool, type(None))


@contextmanager
def quiet_capture(item: pytest.Item) -> Iterator[None]:
    shown: set[object] = set()

    def show_once(show: Callable[..., None], message: object, *place: Any) -> None:
        category_file_and_line = place[:3]
        if category_file_and_line not in shown:
            shown.add(category_file_and_line)
            show(message, *place)

    with ExitStack() as undo:
        undo.enter_context(wrapped(warnings, "showwarning", show_once))
        most = None if "caplog" in getattr(item, "fixturenames", ()) else _MOST_RECORDS
        for handler in pytest_internals.log_capture_handlers(item.config):
            undo.enter_context(_Spool(handler, most))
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
