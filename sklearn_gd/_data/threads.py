"""A thread pool for kernels that release the GIL.

Numba's own pools abort under concurrent callers or kill forked children, and the standard
library's takes no work once the main thread has ended.
"""

import collections
import contextlib
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
_MAX_THREADS = os.cpu_count() or 1
Job = tuple[Future[None], Callable[[], None]]


class _Pool:
    """Threads that start when first needed, and never keep the process alive."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.lock, self.size = threading.Lock(), 0

    def offer(self, work: Callable[[], None], count: int) -> list[Future[None]]:
        """Ask up to `count` threads to call `work`."""
        count = min(count, _MAX_THREADS)
        with self.lock:
            while self.size < count:
                threading.Thread(target=self._serve, name="sklearn_gd", daemon=True).start()
                self.size += 1
        futures: list[Future[None]] = [Future() for _ in range(count)]
        for future in futures:
            # The context holds np.errstate.
            self.jobs.put((future, functools.partial(contextvars.copy_context().run, work)))
        return futures

    def _serve(self) -> None:
        while True:
            _run(*self.jobs.get())


def _run(future: Future[None], work: Callable[[], None]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            work()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)


class _Process:
    """The pool and the hold on BLAS. A forked child inherits neither."""

    def __init__(self) -> None:
        self.pool, self.cores = _Pool(), joblib.cpu_count()
        self.blas = ThreadpoolController().select(user_api="blas")
        self.lock = threading.Lock()
        # While BLAS is held: what puts the user's limits back, and the lowest of them.
        self.hold: tuple[Any, int] | None = None

    def blas_threads(self) -> int:
        """The BLAS limit as the user set it, whether or not we are holding it at 1."""
        if hold := self.hold:
            return hold[1]
        limits = (library.num_threads for library in self.blas.lib_controllers)
        return min(limits, default=0) or self.cores


_processes: dict[int, _Process] = {}


def _process() -> _Process:
    pid = os.getpid()
    return _processes.get(pid) or _processes.setdefault(pid, _Process())


def _after_fork() -> None:
    """The fit that holds BLAS does not go on in the child, so let go for it."""
    while _processes:
        if hold := _processes.popitem()[1].hold:
            with hold[0]:  # Leaving the block restores the limits.
                pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: its idle threads spin, and take cores from ours.

    Only the thread that set a limit can lift it. So of overlapping calls the first holds
    BLAS until it ends, and the others leave it alone.
    """
    process = _process()
    with contextlib.ExitStack() as stack:
        if process.lock.acquire(blocking=False):
            stack.callback(process.lock.release)
            stack.callback(setattr, process, "hold", None)
            # Noted before anything changes, as a fork may come at any time.
            process.hold = stack.enter_context(process.blas.limit()), process.blas_threads()
            for library in process.blas.lib_controllers:
                library.set_num_threads(1)
        yield


def thread_map(function: Callable[[Any], T], items: Sequence[Any], n_jobs: int | None) -> list[T]:
    """Apply a function to each item, on the calling thread and on pooled ones."""
    if len(items) == 1:
        return [function(items[0])]
    process = _process()
    n_threads = n_jobs or min(process.blas_threads(), process.cores)
    if n_threads < 0:
        n_threads += joblib.cpu_count() + 1
    waiting = collections.deque(enumerate(items))
    results: list[Any] = [None] * len(items)

    def work() -> None:
        try:
            while True:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            waiting.clear()  # After an error or Ctrl-C, the other threads stop too.

    helpers = process.pool.offer(work, min(n_threads, len(items)) - 1)
    try:
        work()
    finally:
        # Even after an error: the interpreter must not exit under a running kernel.
        errors = [future.exception() for future in helpers if not future.cancel()]
    for error in errors:
        if error is not None:
            raise error
    return results
