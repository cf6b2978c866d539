"""Linux's accounts of a process, as documented in proc(5)."""

from __future__ import annotations

import functools
import re

_KILOBYTES = re.compile(rb"^(\w+):\s+(\d+) kB", re.MULTILINE)


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(8192)


def sizes(path: str) -> dict[bytes, int]:
    """The fields of a `status` or `smaps_rollup` file that are sizes, in bytes."""
    return {name: int(value) * 1024 for name, value in _KILOBYTES.findall(read(path))}


def own_sizes() -> dict[bytes, int]:
    return sizes("/proc/self/status")


def reset_own_peak() -> None:
    with open("/proc/self/clear_refs", "wb", buffering=0) as file:
        file.write(b"5")


@functools.cache
def is_usable() -> bool:
    """False on other systems, and in sandboxes that only imitate Linux."""
    try:
        reset_own_peak()
        return b"RssAnon" in own_sizes()
    except OSError:
        return False
