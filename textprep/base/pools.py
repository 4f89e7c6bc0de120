"""A pool of threads that also serves a program whose main thread has ended."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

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
