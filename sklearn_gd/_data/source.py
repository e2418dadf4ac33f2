"""A user's X, y and weights on their way to becoming a `Dataset`."""

from collections.abc import Callable
from typing import Any, Protocol

from .block import Block
from .dataset import Dataset, InMemory
from .detection import is_dask


class Source(Protocol):
    """Partitions, each already passed through a check that gives (X, y, weights)."""

    def survey(self, function: Callable[..., Any]) -> list[Any]:
        """``function(X, y, weights)`` for each partition that has rows."""

    def dataset(self, encode: Callable[..., Block]) -> Dataset:
        """The blocks ``encode(X, y, weights)``."""


class _Local:
    def __init__(self, parts: tuple[Any, Any, Any], n_jobs: int | None) -> None:
        self.parts, self.n_jobs = parts, n_jobs

    def survey(self, function: Callable[..., Any]) -> list[Any]:
        return [function(*self.parts)]

    def dataset(self, encode: Callable[..., Block]) -> Dataset:
        return InMemory(encode(*self.parts), self.n_jobs)


def open_source(
    X: Any, y: Any, weights: Any, check: Callable[..., tuple[Any, Any, Any]], n_jobs: int | None
) -> Source:
    """`check` takes a partition's X, y and weights, and the fewest rows it may have."""
    if is_dask(X):
        from .distributed import DaskSource

        return DaskSource(X, y, weights, check)
    return _Local(check(X, y, weights, 1), n_jobs)
