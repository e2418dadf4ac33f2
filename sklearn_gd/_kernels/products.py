"""Weighted sums of the outer products of rows.

The rows are *extended*: X[rows[r]] - centre, then 1 for the intercept, then extra[r].
"""

import numpy as np

from .backend.simd import LANES, fma, load, splat, store
from .compiler import (
    Array,
    Flag,
    Function,
    Indices,
    Matrix,
    OutMatrix,
    OutStack,
    Rows,
    Vector,
    inline,
    kernel,
)
from .rows import centre_rows, entry, prefetch_rows, span, unsigned

# Rows at a time: two copies of them should stay in the fastest cache.
TILE = 64


@inline
def _append(extra: Array, top: int, n: int, d: int, out: Array) -> None:
    for r in range(n):
        out[r, unsigned(d)] = 1.0
        for c in range(0, extra.shape[1], LANES):
            count = extra.shape[1] - c
            store(out, r, d + 1 + c, count, load(extra, top + r, c, count))


@kernel
def gather_rows() -> Function:
    def run(X: Rows, rows: Indices, centre: Matrix, extra: Matrix, out: OutMatrix) -> None:
        """Write the extended rows to `out`."""
        for top in range(0, len(rows), TILE):
            n = min(TILE, len(rows) - top)
            prefetch_rows(X, rows, top + n, min(TILE, len(rows) - top - n), 0.0, 1.0)
            centre_rows(X, rows, top, n, centre, out[top:])
            _append(extra, top, n, centre.shape[1], out[top:])

    return run


@inline
def _add_square(A: Array, B: Array, n: int, a: int, b: int, out: Array) -> None:
    """Add A' B, over n rows, to the part of the 8 by 8 square at (a, b) that lies in `out`."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0)
    for r in range(n):
        x = load(B, r, b, LANES)
        s0 = fma(splat(A[r, unsigned(a)]), x, s0)
        s1 = fma(splat(A[r, unsigned(a + 1)]), x, s1)
        s2 = fma(splat(A[r, unsigned(a + 2)]), x, s2)
        s3 = fma(splat(A[r, unsigned(a + 3)]), x, s3)
        s4 = fma(splat(A[r, unsigned(a + 4)]), x, s4)
        s5 = fma(splat(A[r, unsigned(a + 5)]), x, s5)
        s6 = fma(splat(A[r, unsigned(a + 6)]), x, s6)
        s7 = fma(splat(A[r, unsigned(a + 7)]), x, s7)
    for q, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        if a + q < len(out):
            count = len(out) - b
            store(out, a + q, b, count, fma(splat(1.0), sums, load(out, a + q, b, count)))


@kernel
def sum_products() -> Function:
    def run(
        X: Rows, rows: Indices, centre: Matrix, extra: Matrix, factors: Matrix, paired: Flag,
        work: OutMatrix, out: OutStack,
    ) -> None:  # fmt: skip
        """Add the products to each matrix of `out`, weighted by its row of `factors`.

        If `paired`, the weights are the products of rows (1, 0), (2, 0), (2, 1) and so
        on. No factors means 1. `work` holds two tiles of zeros, padded to whole vectors.
        """
        width, plain, scaled = out.shape[1], work[:TILE], work[TILE:]
        right, strips = scaled if factors.size else plain, -(-width // LANES)
        for top in range(0, len(rows), TILE):
            n = min(TILE, len(rows) - top)
            centre_rows(X, rows, top, n, centre, plain)
            _append(extra, top, n, centre.shape[1], plain)
            first, second = np.int64(paired), 0
            # Memory works on a share of the next tile during each square of the first matrix.
            coming, loaded = min(TILE, len(rows) - top - n), 0.0
            share = 2 / (strips * (strips + 1))
            for m in range(len(out)):
                for r in range(n if factors.size else 0):
                    row_factor = factors[unsigned(first), unsigned(top + r)]
                    other = factors[unsigned(second), unsigned(top + r)]
                    factor = splat(row_factor * (other if paired else 1.0))
                    for j in range(0, width, LANES):
                        store(
                            scaled, r, j, LANES, fma(factor, load(plain, r, j, LANES), splat(0.0))
                        )
                wraps = second + 1 == first or not paired
                first, second = first + wraps, 0 if wraps else second + 1
                for a in range(0, width, LANES):
                    for b in range(0, a + 1, LANES):
                        prefetch_rows(X, rows, top + n, coming, loaded, loaded + share)
                        loaded += share
                        _add_square(plain, right, n, a, b, out[m])
                share = 0.0
        for m in range(len(out)):
            for a in range(width):
                for b in range(a):
                    out[m, b, a] = out[m, a, b]

    return run


@kernel
def gather_columns() -> Function:
    def run(X: Rows, rows: Indices, columns: Indices, out: OutMatrix) -> None:
        """out = X[rows][:, columns], for dense X."""
        for top in range(0, len(rows), LANES):
            for p in range(len(columns)):
                for r in range(top, min(top + LANES, len(rows))):
                    out[unsigned(r), p] = X[unsigned(rows[unsigned(r)]), unsigned(columns[p])]

    return run


@kernel
def scatter_products() -> Function:
    def run(
        X: Rows, rows: Indices, factors: Vector, slots: Indices, listed: Vector, out: OutMatrix
    ) -> None:
        """Add each sparse row's products with its own heavy entries to (slot, slot) `out`.

        Heavy columns have the first slots, and slots beyond `out` are left out. The very
        first start each row at `listed`, stored or not. Of the two products of a pair of
        heavy columns, only one is added. The last two rows of `out` are scratch.
        """
        n_slots, n_heavy = len(out) - 2, out.shape[1]
        values, places = out[n_slots], out[n_slots + 1].view(np.int64)
        for q in range(len(listed)):
            places[q] = q
        for r in range(len(rows)):
            factor, count = factors[r], len(listed)
            start, stop = span(X, rows[r])
            if factor == 0:
                continue
            for q in range(count):
                values[q] = listed[q]
            for p in range(start, stop):
                j, x = entry(X, rows[r], p)
                if slots[j] < len(listed):
                    values[unsigned(slots[j])] += x
                elif slots[j] < n_heavy:
                    values[unsigned(count)], places[unsigned(count)] = x, slots[j]
                    count += 1
            for a in range(count):
                slot, weighted = unsigned(places[a]), factor * values[a]
                for b in range(a + 1):
                    out[slot, unsigned(places[b])] += weighted * values[b]
            for p in range(start, stop if n_slots > n_heavy else start):
                j, x = entry(X, rows[r], p)
                if n_heavy <= slots[j] < n_slots:
                    slot, weighted = unsigned(slots[j]), factor * x
                    for b in range(count):
                        out[slot, unsigned(places[b])] += weighted * values[b]

    return run
