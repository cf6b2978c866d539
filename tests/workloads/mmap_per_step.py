"""Maps a scratch buffer per step, writes to it and never unmaps it."""

import mmap
import time


def build():
    buffers = []

    def step():
        buffers.append(mmap.mmap(-1, 2**17, mmap.MAP_PRIVATE))  # guilty
        buffers[-1].write(bytes(2**17))
        time.sleep(0.001)

    return step
