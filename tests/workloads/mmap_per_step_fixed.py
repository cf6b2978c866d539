"""Maps a scratch buffer per step, writes to it and unmaps it."""

import mmap


def build():
    def step():
        with mmap.mmap(-1, 2**20, mmap.MAP_PRIVATE) as buffer:
            buffer.write(bytes(2**20))

    return step
