"""Stops glibc from handing big buffers back after each step, only to fault them in again."""

import ctypes
import os
import platform

from locant.accelerators import has_gpu, has_tpu

# mallopt's parameter number and our value, under the variable that sets the same thing.
SETTINGS = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**31 - 1),
    "MALLOC_MMAP_MAX_": (-4, 0),
    "MALLOC_ARENA_MAX": (-8, 1),
}


def keep_freed_memory() -> None:
    """Tunes the allocator of the whole process, so only locant's own programs do it.

    With an accelerator the step allocates nothing here, and one arena would only make the threads
    that compile, load and save wait for each other.
    """
    if platform.libc_ver()[0] == "glibc" and not (has_gpu() or has_tpu()):
        for variable, setting in SETTINGS.items():
            if variable not in os.environ:
                ctypes.CDLL(None).mallopt(*setting)
