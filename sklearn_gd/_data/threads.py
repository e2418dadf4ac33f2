"""A thread pool for kernels that release the GIL.

Numba's own pools abort under concurrent callers or kill forked children.
"""

import collections
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")


class _Process:
    """The pool and the hold on BLAS. A forked child inherits neither."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(os.cpu_count(), "sklearn_gd")
        self.blas = ThreadpoolController().select(user_api="blas")
        self.lock = threading.Lock()
        self.holders = 0
        self.release: Callable[[], None] = lambda: None
        self.limit = 1

    def blas_threads(self) -> int:
        """The BLAS limit as the user set it, whether or not we are holding it at 1."""
        if not self.holders:
            limits = (library.num_threads for library in self.blas.lib_controllers)
            self.limit = min(limits, default=0) or os.cpu_count() or 1
        return self.limit


@functools.cache
def _process(pid: int) -> _Process:
    return _Process()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: its idle threads spin, and take cores from ours."""
    process = _process(os.getpid())
    with process.lock:
        if not process.holders:
            process.blas_threads()
            process.release = process.blas.limit(limits=1).restore_original_limits
        process.holders += 1
    try:
        yield
    finally:
        with process.lock:
            process.holders -= 1
            if not process.holders:
                process.release()


def thread_map(function: Callable[[Any], T], items: Sequence[Any], n_jobs: int | None) -> list[T]:
    """Apply a function to each item, on the calling thread and on pooled ones."""
    if len(items) == 1:
        return [function(items[0])]
    process = _process(os.getpid())
    with process.lock:
        n_threads = n_jobs or process.blas_threads()
    if n_threads < 0:
        n_threads += (os.cpu_count() or 1) + 1
    queue = collections.deque(enumerate(items))
    results: list[Any] = [None] * len(items)

    def work() -> None:
        try:
            while True:
                try:
                    index, item = queue.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            queue.clear()  # After an error or Ctrl-C, the other threads stop too.

    helpers = [
        process.pool.submit(contextvars.copy_context().run, work)  # It holds np.errstate.
        for _ in range(min(n_threads, len(items)) - 1)
    ]
    work()
    for future in helpers:
        if not future.cancel():
            future.result()
    return results
