"""A process for each candidate, so that no crash, leak or lack of memory outlasts it."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from textprep.errors import TextprepError
from textprep.tuning.candidate import CRASH_FILE, Assignment, Hook, run_candidate

logger = logging.getLogger(__name__)

# The first optimizer imports torch._dynamo, and pyarrow imports pandas if it is there. Both are slow.
_PRELOADED = [run_candidate.__module__, "torch._dynamo", "pandas"]
_GRACE_SECONDS = 5
_STARTING = threading.Lock()


def assign_devices(device: str, *, jobs: int, gpus: list[int]) -> list[str]:
    """Return a device for each candidate that may run at once. `gpus` has the numbers of the usable GPUs."""
    if device not in ("auto", "cuda") or not gpus:
        return ["cpu" if device == "auto" else device] * jobs
    if len(gpus) == 1:
        return [f"cuda:{gpus[0]}"] * jobs
    if jobs > len(gpus):
        logger.warning("There are %d GPUs, so %d trials run at once, not %d.", len(gpus), len(gpus), jobs)
    return [f"cuda:{number}" for number in gpus[:jobs]]


def pack_hooks(before: Hook | None, after: Hook | None) -> bytes:
    for name, hook in [("before", before), ("after", after)]:
        if hook is not None and not callable(hook):
            raise TextprepError(
                f"`{name}` must be a function that takes a trial's Candidate object, not {hook!r}."
            )
    try:
        return cloudpickle.dumps((before, after))
    except Exception as error:
        raise TextprepError(
            f"Hooks run in the trial's own process, and these hooks cannot be sent there: {error}. Create "
            "any open files, locks and connections inside the hook."
        ) from error


class CandidateProcess:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment  # Its rows may be in a temporary file, which lasts as long as they do.
        context = _context(assignment.recipe.settings.device)
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=run_candidate, args=(theirs, dict(os.environ)))
        with theirs, _STARTING, _main_hidden():
            self._process.start()
        self.pid: int = self._process.pid

    def begin(self) -> None:
        with suppress(ConnectionError):  # cloudpickle, since text steps may be lambdas.
            self.pipe.send_bytes(cloudpickle.dumps(self._assignment))

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # It has died, which `receive` reports.
            self.pipe.send(message)

    def receive(self) -> tuple[str, dict[str, Any]] | None:
        """Return the process's next message, or None if it has none. Its death is an `error` message too."""
        # Asked first, so that a last message is not missed. Its own children may keep the pipe open.
        alive = self._process.is_alive()
        with suppress(EOFError, OSError):
            if self.pipe.poll():
                return self.pipe.recv()
            if alive:
                return None
        self._process.join(_GRACE_SECONDS)
        crash = Path(self._assignment.recipe.settings.out, CRASH_FILE)
        trace = crash.read_text(errors="replace") if crash.is_file() else ""
        return "error", {"reason": _cause_of_death(self._process.exitcode), "traceback": trace or None}

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._process.close()
        self.pipe.close()


def _context(device: str) -> Any:
    """Return the multiprocessing context that starts the trials' processes.

    Forks of a server that has torch loaded start at once, but neither CUDA nor macOS survives a fork.
    """
    if device != "cpu" or sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    return context


@contextmanager
def _main_hidden() -> Iterator[None]:
    """Hide the `__main__` module inside the block.

    Otherwise a new process runs the caller's script again, and with it the search, unless it has a guard.
    """
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _cause_of_death(code: int | None) -> str:
    if code is None or code >= 0:
        return f"The trial's process ended without a result, with exit code {code}."
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    hint = " The system does that when memory runs out." if name == "SIGKILL" else ""
    return f"The trial's process was killed by {name}.{hint}"
