"""The bytes in CPython's arenas for small objects, which `malloc` does not see."""

from __future__ import annotations

import ctypes
import re
import sys

from pytest_tfmem.probes.libc import printed_by
from pytest_tfmem.probes.malloc import HeapUse

# The mean block in a process that has imported TensorFlow is about 100 bytes.
_TYPICAL_BLOCK = 100
_LIVE = re.compile(rb"bytes in allocated blocks *= *([\d,]+)")
_MAPPED = re.compile(rb"bytes/arena *= *([\d,]+)")


def python_heap_use() -> HeapUse:
    # The function behind `sys._debugmallocstats()`, which itself can only write to stderr.
    report = getattr(ctypes.pythonapi, "_PyObject_DebugMallocStats", None)
    text = printed_by(report) if report and sys.platform != "win32" else b""
    live, mapped = _LIVE.search(text), _MAPPED.search(text)
    if live and mapped:
        return HeapUse(int(live[1].replace(b",", b"")), int(mapped[1].replace(b",", b"")))
    return HeapUse(sys.getallocatedblocks() * _TYPICAL_BLOCK, None)
