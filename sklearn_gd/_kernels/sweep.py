"""The plain step on one row, fused with the scoring of another, so weights are read once.

A sweep takes five rows: the *last*, whose step ``weights[c] += factors[c] * X[last]`` is
due; the *current* one, whose products with the stepped weights go to `out`; the *next*;
and two to prefetch. Weights are padded to whole vectors, as a masked store stalls loads.
"""

from typing import Any

import numpy as np

from .backend.simd import LANES, fma, load, prefetch, splat, store, total
from .compiler import Array, Rows, inline
from .rows import axpy, by_layout, dot, entry, prefetch_row, span, unsigned

_LAST, _CURRENT, _NEXT, _SOON, _LATER = range(5)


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
    old, new = load(X, rows[_LAST], j, lanes), load(X, rows[_NEXT], j, lanes)
    s0, s1, s2, s3 = sums
    s0 = _renew(weights, c, j, factors[0], old, new, s0)
    if count > 1:
        s1 = _renew(weights, c + 1, j, factors[1], old, new, s1)
    else:
        s1 = fma(load(X, rows[_CURRENT], j, lanes), new, s1)
    if count > 2:
        s2 = _renew(weights, c + 2, j, factors[2], old, new, s2)
    if count > 3:
        s3 = _renew(weights, c + 3, j, factors[3], old, new, s3)
    return s0, s1, s2, s3


@inline
def _sweep_outputs(
    X: Rows, rows: Any, weights: Array, c: int, count: int, factors: Array, out: Array
) -> None:
    """Step up to four outputs, and score the next row. A lone one adds X[current] @ X[next]."""
    d, zero = X.shape[1], splat(0.0)
    own = (
        splat(factors[unsigned(c)]), splat(factors[unsigned(c + 1)]),
        splat(factors[unsigned(c + 2)]), splat(factors[unsigned(c + 3)]),
    )  # fmt: skip
    sums, whole, soon = (zero, zero, zero, zero), (d - 1) & -LANES, rows[_SOON] * d
    for j in range(0, whole, LANES):
        prefetch(X, soon + j)  # A burst of these would stall the arithmetic.
        sums = _renew4(X, rows, j, LANES, weights, c, count, own, sums)
    prefetch(X, soon + whole)
    prefetch(X, soon + whole + LANES - 1)
    sums = _renew4(X, rows, whole, d - whole, weights, c, count, own, sums)
    for q, vector in enumerate(sums):
        if q < count or (q == 1 and len(weights) == 1):
            out[unsigned(c + q)] = total(vector)


def _sweep_dense(
    X: Rows, rows: Any, weights: Array, k: int, factors: Array, ahead: Array, out: Array,
    backwards: bool,
) -> None:  # fmt: skip
    if k == 1:
        # Scoring a row ahead, and correcting for the step in between, lets the processor
        # work on the weights while it waits for the loss.
        out[0] = ahead[0] + factors[0] * ahead[1]
        _sweep_outputs(X, rows, weights, 0, 1, factors, ahead)
        return
    rows = rows[_LAST], rows[_CURRENT], rows[_CURRENT], rows[_SOON], rows[_LATER]
    for top in range(0, k, 4):
        c = ((k - 1) & -4) - top if backwards else top
        if k - c >= 4:  # A constant count compiles to a loop without branches.
            _sweep_outputs(X, rows, weights, c, 4, factors, out)
        else:
            _sweep_outputs(X, rows, weights, c, k - c, factors, out)


def _sweep_sparse(
    X: Rows, rows: Any, weights: Array, k: int, factors: Array, ahead: Array, out: Array,
    backwards: bool,
) -> None:  # fmt: skip
    prefetch_row(X, rows[_SOON], rows[_LATER])
    for c in range(k):
        if factors[c] != 0:
            axpy(X, rows[_LAST], factors[c], weights, c)
        out[c] = dot(X, rows[_CURRENT], weights, c)


# `ahead` carries two numbers from one sweep to the next, so the first only warms up.
# Going `backwards` every other time starts on the weights that are still in the cache.
sweep = by_layout(_sweep_dense, _sweep_sparse)


@inline
def sweep_flipped(X: Rows, rows: Any, weights: Array, by_output: Array) -> None:
    """For sparse X and (column, output) weights; `by_output` holds `factors`, then `out`."""
    prefetch_row(X, rows[_SOON], rows[_LATER])
    for c in range(0, weights.shape[1], LANES):
        factors, sums = load(by_output, 0, c, LANES), splat(0.0)
        start, stop = span(X, rows[_LAST])
        for p in range(start, stop):
            j, x = entry(X, rows[_LAST], p)
            store(weights, j, c, LANES, fma(splat(x), factors, load(weights, j, c, LANES)))
        start, stop = span(X, rows[_CURRENT])
        for p in range(start, stop):
            j, x = entry(X, rows[_CURRENT], p)
            sums = fma(splat(x), load(weights, j, c, LANES), sums)
        store(by_output, 1, c, LANES, sums)
        start, stop = span(X, rows[_NEXT])
        for p in range(start, stop):
            prefetch(weights, np.int64(entry(X, rows[_NEXT], p)[0]) * weights.shape[1] + c)
