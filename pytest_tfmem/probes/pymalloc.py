"""The bytes in CPython's arenas for small objects, which `malloc` does not see."""

from __future__ import annotations

import ctypes
import functools
import re
import sys

from pytest_tfmem.probes.malloc import HeapUse, process_symbols

# The mean block in a process that has imported TensorFlow is about 100 bytes.
_TYPICAL_BLOCK = 100
_LIVE = re.compile(rb"bytes in allocated blocks *= *([\d,]+)")
_MAPPED = re.compile(rb"bytes/arena *= *([\d,]+)")


class _Statistics:
    """The text of `sys._debugmallocstats()`, written to memory rather than to stderr."""

    def __init__(self) -> None:
        self._libc = process_symbols()
        self._libc.fmemopen.restype = ctypes.c_void_p
        self._text = ctypes.create_string_buffer(16384)
        size = ctypes.c_size_t(len(self._text))
        self._file = ctypes.c_void_p(self._libc.fmemopen(self._text, size, b"w"))

    def read(self) -> bytes:
        self._libc.rewind(self._file)
        ctypes.pythonapi._PyObject_DebugMallocStats(self._file)
        self._libc.fflush(self._file)
        return self._text.value


@functools.cache
def _statistics() -> _Statistics | None:
    usable = sys.platform != "win32" and hasattr(ctypes.pythonapi, "_PyObject_DebugMallocStats")
    return _Statistics() if usable else None


def python_heap_use() -> HeapUse:
    statistics = _statistics()
    text = statistics.read() if statistics else b""
    live, mapped = _LIVE.search(text), _MAPPED.search(text)
    if live and mapped:
        return HeapUse(int(live[1].replace(b",", b"")), int(mapped[1].replace(b",", b"")))
    return HeapUse(sys.getallocatedblocks() * _TYPICAL_BLOCK, None)
