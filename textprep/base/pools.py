"""A pool of threads that also serves a program whose main thread has ended."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


class ThreadPool(ThreadPoolExecutor):
    """Python's pools refuse work once the main thread has ended. The calling thread then does it."""

    def submit(self, function: Callable[..., Result], /, *args: Any, **keywords: Any) -> Future[Result]:
        try:
            return super().submit(function, *args, **keywords)
        except RuntimeError:
            self.shutdown()  # Earlier work finishes first, so the order is kept.
        done: Future[Result] = Future()
        done.set_result(function(*args, **keywords))
        return done
