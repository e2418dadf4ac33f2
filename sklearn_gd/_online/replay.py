"""Streams that arrive sorted by class.

A quadratic memory cannot hold rows that were classified with confidence, as all rows
are while only one class is in sight. So, for as long as a stream looks sorted, each
class is also summed up by its mean and scatter. From time to time the memory is
rebuilt from stand-in rows that have exactly those moments.
"""

import functools
from typing import Any

import numpy as np
from scipy import linalg

from .._data import Block
from .._kernels.compiler import Array

Pools = dict[str, Any]

_BY_CLASS = ("weight", "rebuilt_at", "mean", "scatter")
# A class that has grown by this factor is due a rebuild, so rebuilds become rare.
_GROWTH = 1.05


def no_pools(n_classes: int, d: int) -> Pools:
    """`changes` counts the rows whose label differs from the one before, `last`."""
    shapes = (n_classes,), (n_classes,), (n_classes, d), (n_classes, d, d)
    by_class = {name: np.zeros(shape) for name, shape in zip(_BY_CLASS, shapes, strict=True)}
    return {**by_class, "rows": 0, "changes": 0, "last": -1}


def looks_sorted(pools: Pools) -> bool:
    """Whether the labels have changed no more than in two passes over sorted rows."""
    return bool(pools["changes"] <= 2 * np.count_nonzero(pools["weight"]))


def pooled(pools: Pools, block: Block, rebuilt: bool) -> Pools:
    """The pools with a block's rows added."""
    labels, weights = block.y[:, 0].astype(int), block.weights_of(slice(None))
    pools = {**pools, **{name: np.array(pools[name]) for name in _BY_CLASS}}
    pools["changes"] += int(np.count_nonzero(np.diff(labels, prepend=pools["last"])))
    pools["rows"], pools["last"] = pools["rows"] + len(labels), int(labels[-1])
    X = block.dense()
    for c in np.unique(labels):
        rows, own, before = X[labels == c], weights[labels == c], pools["weight"][c]
        old = pools["mean"][c].copy() if before else rows[0]
        pools["weight"][c] += own.sum()
        pools["mean"][c] = mean = old + own @ (rows - old) / pools["weight"][c]
        pools["scatter"][c] += before * np.outer(mean - old, mean - old)
        pools["scatter"][c] += ((rows - mean).T * own) @ (rows - mean)
    if rebuilt:
        pools["rebuilt_at"] = pools["weight"].copy()
    return pools


def regrouped(pools: Pools, old: Array) -> Pools:
    """The pools for more classes; `old` has their former positions, or -1."""
    grown = {**pools, "last": int(np.flatnonzero(old == pools["last"])[0])}
    for name in _BY_CLASS:
        grown[name] = pools[name][old]
        grown[name][old < 0] = 0.0
    return grown


@functools.lru_cache(1)
def _signs(d: int) -> Array:
    """Rows of +1 and -1 whose mean is zero and whose covariance is the identity."""
    half = linalg.hadamard(max(32, 2 ** d.bit_length()), np.float64)[:, 1 : d + 1]
    return np.vstack([half, -half])


def _stand_ins(mean: Array, covariance: Array) -> Array:
    """Rows with a given mean and covariance, that look Gaussian in any direction."""
    scale = np.sqrt(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance / (np.outer(scale, scale) + 1e-300))
    root = (vectors * np.sqrt(values.clip(min=0))) @ vectors.T * scale
    return mean + _signs(len(mean)) @ root


def with_stand_ins(pools: Pools, block: Block) -> Block | None:
    """The block and stand-ins for all earlier rows, if a rebuild is due."""
    labels, weights = block.y[:, 0], block.weights_of(slice(None))
    totals = pools["weight"] + np.bincount(labels.astype(int), weights, len(pools["weight"]))
    if (totals <= _GROWTH * pools["rebuilt_at"]).all():
        return None
    parts = [(block.dense(), labels, weights)]
    for c in np.flatnonzero(pools["weight"]):
        weight = pools["weight"][c]
        rows = _stand_ins(pools["mean"][c], pools["scatter"][c] / weight)
        parts.append((rows, np.full(len(rows), float(c)), np.full(len(rows), weight / len(rows))))
    X, y, weights = map(np.concatenate, zip(*parts, strict=True))
    return Block(X, y[:, None], weights, labelled=True)
