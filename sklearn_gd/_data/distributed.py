"""The data interface on Dask: workers sum over their partitions, and a tree adds up.

Nothing is persisted, so data larger than memory is read again on each pass.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from .block import Block
from .dataset import Dataset, InMemory, Task, add_results
from .source import is_dask

_FAN_IN = 8
# A partition's X, y and weights, each a Delayed or None.
Partition = tuple[Any, Any, Any]


def _partitions(collection: Any) -> list[Any]:
    """One Delayed for each block of whole rows."""
    if not isinstance(collection, da.Array):
        # A full optimisation would merge the partitions of X and of y differently.
        return list(collection.simplify().to_delayed(optimize_graph=False))
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(whole_rows.to_delayed().ravel())


def _lengths(collection: Any) -> tuple[float, ...]:
    """The rows in each partition; NaN where that is unknown."""
    if isinstance(collection, da.Array):
        return collection.chunks[0]
    return (math.nan,) * collection.simplify().npartitions


def _beside(lengths: tuple[float, ...], values: Any, name: str) -> list[Any]:
    """The partitions of y or of the weights, lined up with those of X."""
    if values is None:
        return [None] * len(lengths)
    if not is_dask(values):
        values = da.from_array(np.asarray(values), chunks=-1)
    rows, own = sum(lengths), sum(_lengths(values))
    if rows == own:
        return _partitions(values.rechunk({0: lengths}))
    if not math.isnan(rows + own):
        raise ValueError(f"X and {name} do not line up: they have {rows} and {own} rows.")
    if len(_lengths(values)) != len(lengths):
        raise ValueError(
            f"X and {name} do not line up: they have {len(lengths)} and {len(_lengths(values))} "
            "partitions, of unknown lengths. Take both from one Dask DataFrame, or use "
            "to_dask_array(lengths=True)."
        )
    return _partitions(values)


def _require_table(X: Any) -> None:
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D Dask array or a DataFrame for X. Got {X.ndim} dimension(s)."
        )


def _on_partitions(
    function: Callable[..., Any], partitions: Sequence[Partition], *shared: Any
) -> list[Any]:
    """Delayed ``function(position, X, y, weights, *shared)``; `shared` is sent once."""
    parcel = dask.delayed(_Parcel(shared), traverse=False)
    call = dask.delayed(_unpack)
    return [call(function, parcel, i, *parts) for i, parts in enumerate(partitions)]


class _Parcel:
    """Hides arguments from Dask, which would search them for tasks."""

    def __init__(self, contents: tuple[Any, ...]) -> None:
        self.contents = contents


def _unpack(function: Callable[..., Any], parcel: _Parcel, *own: Any) -> Any:
    return function(*own, *parcel.contents)


def _survey(
    position: int,
    X: Any,
    y: Any,
    weights: Any,
    check: Callable[..., Any],
    function: Callable[..., Any],
) -> tuple[int, int, int, Any]:
    try:
        parts = check(X, y, weights, 0)
    except ValueError as error:
        raise ValueError(f"In partition {position}: {error}") from None
    block = Block(parts[0])
    return block.n_rows, block.n_features, block.size, function(*parts) if block.n_rows else None


class DaskSource:
    """See `Source`."""

    def __init__(self, X: Any, y: Any, weights: Any, check: Callable[..., Any]) -> None:
        _require_table(X)
        lengths = _lengths(X)
        columns = (
            _partitions(X),
            _beside(lengths, y, "y"),
            _beside(lengths, weights, "sample_weight"),
        )
        self.partitions: list[Partition] = list(zip(*columns, strict=True))
        self.check = check
        self.shape: tuple[int, int, int] | None = None

    def survey(self, function: Callable[..., Any]) -> list[Any]:
        found = dask.compute(*_on_partitions(_survey, self.partitions, self.check, function))
        self.partitions = [
            parts for parts, own in zip(self.partitions, found, strict=True) if own[0]
        ]
        if not self.partitions:
            raise ValueError("Found X with 0 rows, while a minimum of 1 is required.")
        rows, widths, sizes, results = zip(*(own for own in found if own[0]), strict=True)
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
    position: int, X: Any, y: Any, weights: Any, readers: Any, transforms: Any, task: Task,
    arguments: tuple[Any, ...], options: dict[str, Any],
) -> tuple[Any, ...]:  # fmt: skip
    check, encode = readers
    block = encode(*check(np.zeros((y.shape[0], 1)) if X is None else X, y, weights, 0))
    for function, own in transforms:
        block = function(block, position, *own)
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
        shared = self.readers, self.transforms, task, arguments, options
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

    def targets_only(self) -> "DaskDataset":
        if self.transforms:
            return self
        partitions = [(None, y, weights) for _, y, weights in self.partitions]
        return DaskDataset(partitions, self.shape, self.readers, ())


def map_rows(X: Any, function: Callable[[Any], Any]) -> da.Array:
    """The lazy array of a function's results on each partition."""
    _require_table(X)
    meta = function(np.empty((0, X.shape[1])))
    results = _on_partitions(_apply, [(part, None, None) for part in _partitions(X)], function)
    return da.concatenate(
        [
            da.from_delayed(result, (length, *meta.shape[1:]), meta=meta)
            for result, length in zip(results, _lengths(X), strict=True)
        ]
    )


def _apply(position: int, X: Any, y: None, weights: None, function: Callable[[Any], Any]) -> Any:
    return function(X)
