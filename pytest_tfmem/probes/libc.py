"""The C library, and whatever has been preloaded in front of it. Not for Windows."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable


@functools.cache
def process_symbols() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def printed_by(print_to: Callable[[ctypes.c_void_p], object]) -> bytes:
    """What a C function writes to the `FILE *` that it is given."""
    libc = process_symbols()
    libc.open_memstream.restype = ctypes.c_void_p
    text, size = ctypes.c_void_p(), ctypes.c_size_t()
    file = ctypes.c_void_p(libc.open_memstream(ctypes.byref(text), ctypes.byref(size)))
    try:
        print_to(file)
        libc.fflush(file)
        return ctypes.string_at(text, size.value)
    finally:
        libc.fclose(file)
        libc.free(text)
