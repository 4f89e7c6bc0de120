"""Let each step on a CPU reuse the memory of the step before.

A step frees its activations and gradients, and the next needs as much again. glibc would hand that memory
back to the system each time, and faulting it in anew can take a quarter of the step.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From malloc.h.
_NEVER = -1
# glibc cannot be asked for its thresholds. Its own tuning ends at these, once large blocks have been freed.
_USUAL_MMAP_BYTES, _USUAL_TRIM_BYTES = 32 * 2**20, 64 * 2**20
# Held by the outermost use, since uses can be nested.
_tuning = threading.Lock()


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    with ExitStack() as restore:
        if platform.libc_ver()[0] == "glibc" and not _user_tunes_malloc() and _tuning.acquire(blocking=False):
            restore.callback(_tuning.release)
            libc = ctypes.CDLL(None)
            libc.mallopt(_MMAP_THRESHOLD, _USUAL_MMAP_BYTES)
            libc.mallopt(_TRIM_THRESHOLD, _NEVER)
            restore.callback(libc.malloc_trim, 0)
            restore.callback(libc.mallopt, _TRIM_THRESHOLD, _USUAL_TRIM_BYTES)
        yield


def limit_kernel_caches() -> None:
    """Limit how many kernels oneDNN caches, unless the environment sets a limit already.

    oneDNN reads the limits once, so this cannot be undone. It is only for processes that are textprep's own.

    oneDNN caches a kernel for each shape, and nearly every packed batch has new ones. Left at 1,024, the
    cached kernels break up the freed memory, and the process grows by a gigabyte.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "32")


def _user_tunes_malloc() -> bool:
    return "malloc" in os.getenv("GLIBC_TUNABLES", "") or any(
        name.startswith(("MALLOC_MMAP_", "MALLOC_TRIM_")) for name in os.environ
    )
