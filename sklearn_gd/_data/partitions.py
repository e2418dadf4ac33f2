"""Dask collections as lists of partitions, in which X, y and weights hold the same rows."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from .detection import is_dask

# A Delayed that gives a partition's (X, y, weights).
Partition = Any
_NAMES = "X", "y", "sample_weight"


class MisalignedError(ValueError):
    """The members of a partition differ in length."""


def _is_frame(values: Any) -> bool:
    return is_dask(values) and hasattr(values, "map_partitions")


def _without_phantoms(frame: Any) -> Any:
    """A frame persisted from Parquet may still count partitions that Dask has merged away."""
    if type(frame.expr).__name__ != "FromGraph":
        return frame
    count = len(frame.expr.operand("keys"))
    return frame.partitions[:count] if count < frame.npartitions else frame


def as_collection(values: Any) -> Any:
    """A Dask frame or series, or else a Dask array that can be cut into whole rows."""
    if _is_frame(values):
        return _without_phantoms(values)
    array = da.asarray(values) if is_dask(values) else da.from_array(np.asarray(values), chunks=-1)
    return array.copy().compute_chunk_sizes() if math.isnan(sum(array.shape[1:])) else array


def blocks(collection: Any) -> tuple[list[Any], tuple[float, ...]]:
    """One Delayed for each block of whole rows, and their lengths; NaN where unknown."""
    if _is_frame(collection):
        parts = _frame_parts(collection)
        return parts, (math.nan,) * len(parts)
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(whole_rows.to_delayed().ravel()), collection.chunks[0]


def _frame_parts(frame: Any) -> list[Any]:
    # Simplifying is what drops unused columns. The later stages would merge partitions.
    parts = frame.simplify().to_delayed(optimize_graph=False)
    if (count := len(_shuffles(parts))) > 1:
        # It may also have split a shuffle into one for each reader, with unrelated orders.
        as_written = frame.to_delayed(optimize_graph=False)
        parts = as_written if len(_shuffles(as_written)) < count else parts
    return parts


def _is_beside(X: Any, other: Any) -> bool:
    return _is_frame(X) and _is_frame(other) and other.npartitions == X.npartitions


def _together(function: Callable[..., Any], X: Any, *others: Any) -> list[Any]:
    """A function of each partition of several frames, which then share their shuffles."""
    options = dict.fromkeys(["align_dataframes", "enforce_metadata", "transform_divisions"], False)
    return _frame_parts(X.map_partitions(function, *others, meta=(None, object), **options))


def paired(X: Any, y: Any, weights: Any) -> list[Partition]:
    """The partitions, at the least cost. If `MisalignedError` follows, call `recut`."""
    members = _members(X, y, weights)
    if all(_is_beside(members[0], member) for member in members if is_dask(member)):
        partitions = _together(_pack, *members)
        if _shuffles(partitions):
            return [dask.delayed(_in_fixed_order)(partition) for partition in partitions]
        return partitions
    return _zipped(members, count_rows=False)


def recut(X: Any, y: Any, weights: Any) -> list[Partition]:
    """The partitions, after a pass to count the rows of each."""
    return _zipped(_members(X, y, weights), count_rows=True)


def _members(*given: Any) -> list[Any]:
    """Collections, except that None and a single number stand for every row."""
    members = []
    for values in given:
        shared = (values.ndim if is_dask(values) else np.ndim(values)) == 0
        members.append(dask.compute(values)[0] if shared else as_collection(values))
    return members


def _zipped(members: list[Any], count_rows: bool) -> list[Partition]:
    lazy = {
        name: collection
        for name, collection in zip(_NAMES, members, strict=True)
        if is_dask(collection)
    }
    frames = {
        name: collection for name, collection in lazy.items() if _is_beside(lazy["X"], collection)
    }
    joint = _together(_as_tuple, *frames.values()) if frames else []
    parts, lengths = {}, {}
    for name, member in lazy.items():
        if name in frames:
            parts[name] = [part[list(frames).index(name)] for part in joint]
            lengths[name] = (math.nan,) * len(joint)
        else:
            parts[name], lengths[name] = blocks(member)
    _refuse_separate_shuffles(parts)
    if math.isnan(sum(map(sum, lengths.values()))):
        if count_rows or len(set(map(len, parts.values()))) > 1:
            count = dask.delayed(_n_rows)
            (lengths,) = dask.compute(
                {name: list(map(count, collection)) for name, collection in parts.items()}
            )
        else:
            lengths = {}
    for name, counted in lengths.items():
        if sum(counted) != sum(lengths["X"]):
            rows = f"{sum(lengths['X'])} and {sum(counted)} rows"
            raise ValueError(f"X and {name} do not line up: they have {rows}.")
        if counted != lengths["X"]:
            parts[name] = _cut(parts[name], counted, lengths["X"])
    columns = [
        parts.get(name, [member] * len(parts["X"]))
        for name, member in zip(_NAMES, members, strict=True)
    ]
    return list(map(dask.delayed(_pack), *columns))


def _as_tuple(*members: Any) -> tuple[Any, ...]:
    return members


def _n_rows(part: Any) -> int:
    return part.shape[0]


def _cut(parts: list[Any], lengths: Sequence[Any], wanted: Sequence[Any]) -> list[Any]:
    """The same rows in partitions of other lengths."""
    starts, result = np.cumsum([0, *lengths]), []
    for start, stop in itertools.pairwise(np.cumsum([0, *wanted])):
        first = min(starts.searchsorted(start, "right"), len(parts)) - 1
        last = max(starts.searchsorted(stop), first + 1)
        span = slice(int(start - starts[first]), int(stop - starts[first]))
        result.append(dask.delayed(_rows_of)(parts[first:last], span))
    return result


def _rows_of(parts: list[Any], span: slice) -> Any:
    if isinstance(parts[0], pd.Series | pd.DataFrame):
        return pd.concat(parts).iloc[span]
    return (parts[0] if len(parts) == 1 else np.concatenate(parts))[span]


def _pack(*members: Any) -> tuple[Any, ...]:
    X = members[0]
    for name, other in zip(_NAMES[1:], members[1:], strict=True):
        if np.ndim(other) and other.shape[0] != X.shape[0]:
            raise MisalignedError(
                f"X and {name} do not line up: they gave other rows when they were read again."
            )
        if isinstance(X, pd.DataFrame) and isinstance(other, pd.Series | pd.DataFrame):
            one, two = X.index, other.index
            if not one.equals(two) and one.isin(two).all() and two.isin(one).all():
                raise _different_orders(name)
    return members


def _in_fixed_order(members: tuple[Any, ...]) -> tuple[Any, ...]:
    """Undo a shuffle's chance order, so that each pass samples and holds out the same rows."""
    hashes = [pd.util.hash_pandas_object(part, index=False) for part in members if np.ndim(part)]
    order = np.lexsort(hashes)
    return tuple(part.iloc[order] if np.ndim(part) else part for part in members)


def _shuffles(parts: list[Any]) -> set[str]:
    """The shuffles behind some partitions that leave rows in their order of arrival."""
    names = {key[0] if isinstance(key, tuple) else key for key in parts[0].dask}
    return {name for name in names if "barrier-" in str(name)}


def _refuse_separate_shuffles(parts: dict[str, list[Any]]) -> None:
    shuffles = {name: _shuffles(member) for name, member in parts.items()}
    for name, member in shuffles.items():
        if member - shuffles["X"] and shuffles["X"] - member:
            raise _different_orders(name)


def _different_orders(name: str) -> ValueError:
    return ValueError(
        f"X and {name} do not line up: their rows come in different orders, as Dask shuffles "
        "each array or persisted collection apart. Pass columns of one Dask DataFrame as they "
        "are, or call persist() on that DataFrame before you take X and y from it."
    )
