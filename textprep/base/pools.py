"""Pools of threads and of processes, for the cases that Python's own pools do not serve."""

import multiprocessing
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from textprep.errors import TextprepError

Result = TypeVar("Result")


class ThreadPool(ThreadPoolExecutor):
    """A thread pool that does the work on the calling thread once the main thread has ended.

    Python's own pools refuse work from then on.
    """

    def submit(self, function: Callable[..., Result], /, *args: Any, **keywords: Any) -> Future[Result]:
        try:
            return super().submit(function, *args, **keywords)
        except RuntimeError:
            self.shutdown()  # Earlier work finishes first, so the order is kept.
        done: Future[Result] = Future()
        done.set_result(function(*args, **keywords))
        return done


class ProcessPool:
    """Processes that run one function, and that end at once when the pool is closed or its owner dies.

    Python's own pool cannot be stopped in the middle of a task. Its workers also share one pipe, so it waits
    for ever if one of them dies while it sends a result. Here each worker has a pipe of its own.
    """

    def __init__(self, function: Callable[..., Any], workers: int) -> None:
        self._owner = os.getpid()
        self._is_closed = False
        self._tasks = queue.SimpleQueue[tuple[Future[Any], tuple[Any, ...]] | None]()
        self._workers = [_Worker(function) for _ in range(workers)]
        for worker in self._workers:
            # As daemons, so that a program can end without first doing the tasks that wait.
            threading.Thread(target=self._feed, args=(worker,), daemon=True).start()

    def submit(self, *arguments: Any) -> Future[Any]:
        future = Future[Any]()
        self._tasks.put((future, arguments))
        return future

    def close(self) -> None:
        if os.getpid() != self._owner:  # A forked process must leave the workers to its parent.
            return
        self._is_closed = True
        for worker in self._workers:
            self._tasks.put(None)
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()

    def _feed(self, worker: "_Worker") -> None:
        """Carry tasks to one worker, and their results back."""
        with worker.pipe:
            while (task := self._tasks.get()) and not self._is_closed:
                future, arguments = task
                try:
                    future.set_result(worker.call(arguments))
                except Exception as error:
                    future.set_exception(error)


class _Worker:
    def __init__(self, function: Callable[..., Any]) -> None:
        forks = multiprocessing.get_start_method() == "fork"
        # A spawned worker gets the function with its first task. As an argument, a large function would
        # block `start` until the worker has done its imports, and for ever if they fail.
        self._unsent = None if forks else _pickled_function(function)
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.Process(
            target=_serve, args=(theirs, function if forks else None), daemon=True
        )
        # A daemon, such as a DataLoader's worker, may not have children, which it would leave behind. These
        # children end with their parent.
        parent = multiprocessing.current_process()
        was_daemon, parent.daemon = parent.daemon, False
        try:
            self.process.start()
        finally:
            parent.daemon = was_daemon
            theirs.close()

    def call(self, arguments: tuple[Any, ...]) -> Any:
        task = pickle.dumps((self._unsent, arguments))
        self._unsent = None
        try:
            self.pipe.send_bytes(task)
            reply = self.pipe.recv_bytes()
        except (EOFError, OSError):
            self.process.join(timeout=5)
            raise TextprepError(
                f"A worker process died, with the exit code {self.process.exitcode}. It may have run out of "
                "memory. Where workers are spawned, they import your script again, so its loop must be under "
                '`if __name__ == "__main__":`.'
            ) from None
        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        return result


def _serve(pipe: Connection, function: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then closes the pool.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A forked worker would have its parent's handler.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # A forked process would wait for ever on torch's threads.
    while True:
        try:
            task = pipe.recv_bytes()
        except (EOFError, OSError):
            return
        try:
            pickled, arguments = pickle.loads(task)
            function = function if pickled is None else pickle.loads(pickled)
            reply = pickle.dumps((function(*arguments), None))
        except Exception as error:
            reply = pickle.dumps((None, _with_traceback(error)))
        pipe.send_bytes(reply)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _pickled_function(function: Callable[..., Any]) -> bytes:
    try:
        return pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TextprepError(
            f"Workers are spawned here, and the function cannot be sent to them ({error}). Define it at the "
            "top level of a module, and bind its other arguments with functools.partial."
        ) from error


def _with_traceback(error: Exception) -> Exception:
    """Return the error in a form that can be pickled, with its traceback as a note."""
    note = f"\nIn the worker process:\n{''.join(traceback.format_exception(error))}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error
