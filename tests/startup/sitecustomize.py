"""scripts/test has every Python run this first: garbage collection is slow once torch is imported."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
