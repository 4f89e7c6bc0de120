"""scripts/test has every Python run this first: collecting among torch's objects costs each seconds."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
