"""The plain step on one row, fused with the scoring of the next, so weights are read once.

Dense weights must be padded to whole vectors: a masked store would stall the next load.
"""

from typing import Any

from .compiler import Array, Rows, inline
from .rows import axpy, by_layout, dot, prefetch_row, unsigned
from .simd import LANES, fma, load, prefetch, splat, store, total


@inline
def _renew(
    weights: Array, c: int, j: int, factor: Array, old: Array, new: Array, sums: Array
) -> Any:
    moved = fma(factor, old, load(weights, c, j, LANES))
    store(weights, c, j, LANES, moved)
    return fma(moved, new, sums)


@inline
def _renew4(
    X: Rows, rows: Any, j: int, lanes: int, weights: Array, c: int, count: int, factors: Any,
    sums: Any,
) -> Any:  # fmt: skip
    old, new = load(X, rows[0], j, lanes), load(X, rows[1], j, lanes)
    s0, s1, s2, s3 = sums
    s0 = _renew(weights, c, j, factors[0], old, new, s0)
    if count > 1:
        s1 = _renew(weights, c + 1, j, factors[1], old, new, s1)
    if count > 2:
        s2 = _renew(weights, c + 2, j, factors[2], old, new, s2)
    if count > 3:
        s3 = _renew(weights, c + 3, j, factors[3], old, new, s3)
    return s0, s1, s2, s3


@inline
def _sweep_outputs(
    X: Rows, rows: Any, weights: Array, c: int, count: int, factors: Array, out: Array
) -> None:
    d, zero = X.shape[1], splat(0.0)
    own = (
        splat(factors[unsigned(c)]), splat(factors[unsigned(c + 1)]),
        splat(factors[unsigned(c + 2)]), splat(factors[unsigned(c + 3)]),
    )  # fmt: skip
    sums, whole, ahead = (zero, zero, zero, zero), (d - 1) & -LANES, rows[2] * d
    for j in range(0, whole, LANES):
        prefetch(X, ahead + j)  # A burst of these would stall the arithmetic.
        sums = _renew4(X, rows, j, LANES, weights, c, count, own, sums)
    prefetch(X, ahead + whole)
    prefetch(X, ahead + whole + LANES - 1)
    sums = _renew4(X, rows, whole, d - whole, weights, c, count, own, sums)
    for q, vector in enumerate(sums):
        if q < count:
            out[unsigned(c + q)] = total(vector)


def _sweep_dense(
    X: Rows, rows: Any, weights: Array, k: int, factors: Array, out: Array, backwards: bool
) -> None:
    for top in range(0, k, 4):
        c = ((k - 1) & -4) - top if backwards else top
        if k - c >= 4:  # A constant count compiles to a loop without branches.
            _sweep_outputs(X, rows, weights, c, 4, factors, out)
        else:
            _sweep_outputs(X, rows, weights, c, k - c, factors, out)


def _sweep_sparse(
    X: Rows, rows: Any, weights: Array, k: int, factors: Array, out: Array, backwards: bool
) -> None:
    prefetch_row(X, rows[2], rows[3])
    for c in range(k):
        if factors[c] != 0:
            axpy(X, rows[0], factors[c], weights, c)
        out[c] = dot(X, rows[1], weights, c)


# For k outputs, weights[c] += factors[c] * X[rows[0]]; then out[c] = weights[c] @ X[rows[1]].
# rows[2] and rows[3] will be needed soon, and `factors` has three spare entries. Going
# `backwards` every other time starts on the weights that are still in the cache.
sweep = by_layout(_sweep_dense, _sweep_sparse)
