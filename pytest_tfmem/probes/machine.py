"""How much memory the machine, or the container that we run in, has left."""

from __future__ import annotations

import functools
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


class Room(NamedTuple):
    free: int
    total: int
    name: str


class _Layout(NamedTuple):
    limit: str
    usage: str
    page_cache: str  # the lines of memory.stat for what the kernel can drop


_V1 = _Layout("memory.limit_in_bytes", "memory.usage_in_bytes", r"total_(?:in)?active_file")
_V2 = _Layout("memory.max", "memory.current", r"(?:in)?active_file")


def free_memory() -> Room:
    """The tightest of the machine's limit and those of the cgroups above this process."""
    machine = psutil.virtual_memory()
    rooms = [Room(machine.available, machine.total, "this machine")]
    for folder, layout, limit in _limited_cgroups(CGROUP_MEMBERSHIP, CGROUP_ROOT):
        with suppress(OSError, ValueError):
            statistics = (folder / "memory.stat").read_text()
            cache = sum(map(int, re.findall(rf"^{layout.page_cache} (\d+)", statistics, re.M)))
            used = int((folder / layout.usage).read_text()) - cache
            rooms.append(Room(limit - used, limit, "this container"))
    return min(rooms)


@functools.cache
def _limited_cgroups(membership: Path, root: Path) -> list[tuple[Path, _Layout, int]]:
    limited = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, layout = (root / controllers, _V1) if controllers else (root, _V2)
        group = Path(name.lstrip("/"))
        # A container sees its own group at the mount point, under the host's name for it.
        for folder in (mount / each for each in (group, *group.parents)):
            with suppress(OSError, ValueError):  # no such folder, or the limit is "max"
                limit = int((folder / layout.limit).read_text())
                if limit < psutil.virtual_memory().total:
                    limited.append((folder, layout, limit))
    return limited
