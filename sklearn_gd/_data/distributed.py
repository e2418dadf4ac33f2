"""The data interface on Dask: workers sum over their partitions, and a tree adds up.

Nothing is persisted, so data larger than memory is read again on each pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from .block import Block
from .dataset import Dataset, InMemory, Task, add_results
from .partitions import MisalignedError, Partition, as_collection, blocks, paired, recut

_FAN_IN = 8


def _as_table(X: Any) -> Any:
    X = as_collection(X)
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D Dask array or a DataFrame for X. Got {X.ndim} dimension(s)."
        )
    return X


def _on_partitions(
    function: Callable[..., Any], partitions: Sequence[Partition], *shared: Any
) -> list[Any]:
    """Delayed ``function(position, partition, *shared)``; `shared` is sent once."""
    parcel = dask.delayed(_Parcel(shared), traverse=False)
    call = dask.delayed(_unpack)
    return [call(function, parcel, i, partition) for i, partition in enumerate(partitions)]


class _Parcel:
    """Hides arguments from Dask, which would search them for tasks."""

    def __init__(self, contents: tuple[Any, ...]) -> None:
        self.contents = contents


def _unpack(function: Callable[..., Any], parcel: _Parcel, *leading: Any) -> Any:
    return function(*leading, *parcel.contents)


def _survey(
    position: int, members: tuple[Any, ...], check: Callable[..., Any], function: Callable[..., Any]
) -> tuple[int, int, int, Any]:
    try:
        parts = check(*members, 0)
    except ValueError as error:
        raise ValueError(f"In partition {position}: {error}") from None
    block = Block(parts[0])
    return block.n_rows, block.n_features, block.size, function(*parts) if block.n_rows else None


class DaskSource:
    """See `Source`."""

    def __init__(self, X: Any, y: Any, weights: Any, check: Callable[..., Any]) -> None:
        self.given = _as_table(X), y, weights
        self.partitions = paired(*self.given)
        self.check = check
        self.shape: tuple[int, int, int] | None = None

    def _survey_all(self, function: Callable[..., Any]) -> tuple[Any, ...]:
        return dask.compute(*_on_partitions(_survey, self.partitions, self.check, function))

    def survey(self, function: Callable[..., Any]) -> list[Any]:
        try:
            found = self._survey_all(function)
        except MisalignedError:
            self.partitions = recut(*self.given)
            found = self._survey_all(function)
        self.partitions = [
            parts for parts, report in zip(self.partitions, found, strict=True) if report[0]
        ]
        if not self.partitions:
            raise ValueError("Found X with 0 rows, while a minimum of 1 is required.")
        rows, widths, sizes, results = zip(*(report for report in found if report[0]), strict=True)
        if len(set(widths)) > 1:
            raise ValueError(
                f"The partitions of X differ in their numbers of columns: {sorted(set(widths))}."
            )
        self.shape = sum(rows), widths[0], sum(sizes)
        return list(results)

    def dataset(self, encode: Callable[..., Block]) -> "DaskDataset":
        if self.shape is None:
            self.survey(lambda *parts: None)
        assert self.shape is not None
        return DaskDataset(self.partitions, self.shape, (self.check, encode), ())


def _total(
    position: int, members: tuple[Any, ...], readers: Any, transforms: Any, job: Any
) -> tuple[Any, ...]:
    (check, encode), (task, arguments, options) = readers, job
    block = encode(*check(*members, 0))
    for function, bound in transforms:
        block = function(block, position, *bound)
    with np.errstate(all="ignore"):
        return InMemory(block, n_jobs=1).total(task, *arguments, **options)


class DaskDataset(Dataset):
    """Partitions, summed by workers."""

    block = None

    def __init__(
        self,
        partitions: list[Partition],
        shape: tuple[int, int, int],
        readers: Any,
        transforms: Any,
    ) -> None:
        self.partitions, self.readers, self.transforms = partitions, readers, transforms
        self.n_rows, self.n_features, self.size = self.shape = shape

    def total(self, task: Task, *arguments: Any, **options: Any) -> tuple[Any, ...]:
        shared = self.readers, self.transforms, (task, arguments, options)
        level, add = _on_partitions(_total, self.partitions, *shared), dask.delayed(add_results)
        while len(level) > 1:
            level = [add(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        # Arrays that crossed the network are read-only.
        return tuple(
            part.copy() if isinstance(part, np.ndarray) else part for part in level[0].compute()
        )

    def transform(
        self, function: Callable[..., Block], *arguments: Any, n_features: int | None = None
    ) -> "DaskDataset":
        transforms = (*self.transforms, (function, arguments))
        shape = self.n_rows, n_features or self.n_features, self.size
        return DaskDataset(self.partitions, shape, self.readers, transforms)


def map_rows(X: Any, function: Callable[[Any], Any]) -> da.Array:
    """The lazy array of a function's results on each partition."""
    X = _as_table(X)
    meta, (parts, lengths) = function(np.empty((0, X.shape[1]))), blocks(X)
    results = _on_partitions(_apply, parts, function)
    return da.concatenate(
        [
            da.from_delayed(result, (length, *meta.shape[1:]), meta=meta)
            for result, length in zip(results, lengths, strict=True)
        ]
    )


def _apply(position: int, X: Any, function: Callable[[Any], Any]) -> Any:
    return function(X)
