"""Let each step on a CPU reuse the memory of the step before.

A step frees its activations and gradients, and the next needs as much again. glibc would hand that memory
back to the system each time, and faulting it in anew can take a quarter of the step.
"""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From malloc.h.


def tune_allocator() -> None:
    """None of this can be undone, so it is only for processes that are textprep's own."""
    # oneDNN caches a kernel for each shape, and nearly every packed batch has new ones. Left at 1,024, the
    # cached kernels break up the freed memory, and the process grows by a gigabyte.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "32")
    user_tunes_it = "malloc" in os.getenv("GLIBC_TUNABLES", "") or any(
        name.startswith(("MALLOC_MMAP_", "MALLOC_TRIM_")) for name in os.environ
    )
    if platform.libc_ver()[0] == "glibc" and not user_tunes_it:
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)  # The most that it allows.
        libc.mallopt(_TRIM_THRESHOLD, -1)
