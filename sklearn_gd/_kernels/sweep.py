"""The plain step on one row, fused with the scoring of another, so weights are read once.

Weights are padded to whole vectors, as a masked store stalls loads.
"""

from typing import Any, NamedTuple

import numpy as np

from .backend.simd import LANES, fma, load, prefetch, splat, store, total
from .compiler import Array, Rows, inline
from .rows import axpy, by_layout, dot, entry, prefetch_row, span, unsigned


class Window(NamedTuple):
    """The rows that a sweep works on."""

    # Its step, ``weights[c] += factors[c] * X[last]``, is due.
    last: int
    # Its products with the stepped weights are wanted.
    current: int
    next: int
    # These two are prefetched.
    soon: int
    later: int


class Carry(NamedTuple):
    """What passes between sweeps and the loss: rows of one padded entry for each output."""

    factors: Array
    products: Array
    # Two numbers from one sweep to the next, so the first sweep only warms up.
    ahead: Array


class _Panel(NamedTuple):
    """Up to four outputs from `first` on, which is as many as the registers hold."""

    weights: Array
    first: int
    size: int


@inline
def _renew(weights: Array, c: int, j: int, factor: Array, values: Any, sums: Array) -> Any:
    old, new = values
    moved = fma(factor, old, load(weights, c, j, LANES))
    store(weights, c, j, LANES, moved)
    return fma(moved, new, sums)


@inline
def _renew_panel(
    X: Rows, rows: Window, stretch: tuple[int, int], panel: _Panel, factors: Any, sums: Any
) -> Any:
    (j, lanes), (weights, c, size) = stretch, panel
    values = load(X, rows.last, j, lanes), load(X, rows.next, j, lanes)
    s0, s1, s2, s3 = sums
    s0 = _renew(weights, c, j, factors[0], values, s0)
    if size > 1:
        s1 = _renew(weights, c + 1, j, factors[1], values, s1)
    else:
        s1 = fma(load(X, rows.current, j, lanes), values[1], s1)
    if size > 2:
        s2 = _renew(weights, c + 2, j, factors[2], values, s2)
    if size > 3:
        s3 = _renew(weights, c + 3, j, factors[3], values, s3)
    return s0, s1, s2, s3


@inline
def _sweep_panel(X: Rows, rows: Window, panel: _Panel, factors: Array, out: Array) -> None:
    """Step some outputs, and score the next row. A lone one adds X[current] @ X[next]."""
    c, d, zero = panel.first, X.shape[1], splat(0.0)
    splats = (
        splat(factors[0, unsigned(c)]),
        splat(factors[0, unsigned(c + 1)]),
        splat(factors[0, unsigned(c + 2)]),
        splat(factors[0, unsigned(c + 3)]),
    )
    sums, whole, soon = (zero, zero, zero, zero), (d - 1) & -LANES, rows.soon * d
    for j in range(0, whole, LANES):
        prefetch(X, soon + j)  # A burst of these would stall the arithmetic.
        sums = _renew_panel(X, rows, (j, LANES), panel, splats, sums)
    prefetch(X, soon + whole)
    prefetch(X, soon + whole + LANES - 1)
    sums = _renew_panel(X, rows, (whole, d - whole), panel, splats, sums)
    for q, vector in enumerate(sums):
        if q < panel.size or (q == 1 and len(panel.weights) == 1):
            out[0, unsigned(c + q)] = total(vector)


def _sweep_dense(
    X: Rows, rows: Window, weights: Array, k: int, carry: Carry, backwards: bool
) -> None:
    factors, products, ahead = carry
    if k == 1:
        # Scoring a row ahead, and correcting for the step in between, lets the processor
        # work on the weights while it waits for the loss.
        products[0, 0] = ahead[0, 0] + factors[0, 0] * ahead[0, 1]
        _sweep_panel(X, rows, _Panel(weights, 0, 1), factors, ahead)
        return
    rows = Window(rows.last, rows.current, rows.current, rows.soon, rows.later)
    for top in range(0, k, 4):
        c = ((k - 1) & -4) - top if backwards else top
        if k - c >= 4:  # A constant size compiles to a loop without branches.
            _sweep_panel(X, rows, _Panel(weights, c, 4), factors, products)
        else:
            _sweep_panel(X, rows, _Panel(weights, c, k - c), factors, products)


def _sweep_sparse(
    X: Rows, rows: Window, weights: Array, k: int, carry: Carry, backwards: bool
) -> None:
    prefetch_row(X, rows.soon, rows.later)
    for c in range(k):
        if carry.factors[0, c] != 0:
            axpy(X, rows.last, carry.factors[0, c], weights, c)
        carry.products[0, c] = dot(X, rows.current, weights, c)


# Going `backwards` every other time starts on the weights that are still in the cache.
sweep = by_layout(_sweep_dense, _sweep_sparse)


@inline
def sweep_flipped(X: Rows, rows: Window, weights: Array, carry: Carry) -> None:
    """For sparse X and (column, output) weights."""
    prefetch_row(X, rows.soon, rows.later)
    for c in range(0, weights.shape[1], LANES):
        factors, sums = load(carry.factors, 0, c, LANES), splat(0.0)
        start, stop = span(X, rows.last)
        for p in range(start, stop):
            j, x = entry(X, rows.last, p)
            store(weights, j, c, LANES, fma(splat(x), factors, load(weights, j, c, LANES)))
        start, stop = span(X, rows.current)
        for p in range(start, stop):
            j, x = entry(X, rows.current, p)
            sums = fma(splat(x), load(weights, j, c, LANES), sums)
        store(carry.products, 0, c, LANES, sums)
        start, stop = span(X, rows.next)
        for p in range(start, stop):
            prefetch(weights, np.int64(entry(X, rows.next, p)[0]) * weights.shape[1] + c)
