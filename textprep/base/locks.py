"""Locks for the few settings that belong to the whole process."""

import os
import threading


class ProcessLock:
    """A re-entrant lock that a forked child gets unheld. Use it as `with lock():`."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def __call__(self) -> "threading.RLock":
        return self._lock

    def _renew(self) -> None:
        self._lock = threading.RLock()


# Held while torch's global random generator or compiler is in use.
torch_state = ProcessLock()
