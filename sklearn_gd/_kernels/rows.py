"""Row access: the only place where dense and sparse kernels differ."""

from typing import Any

import numpy as np

from .backend.simd import LANES, fma, load, prefetch, prefetch_span, splat, store, total
from .compiler import Array, Rows, by_layout, helper, inline

# Signed indices make Numba test for negative ones, which stops vectorisation.
unsigned: Any = np.uint64
# A list of columns; None stands for 0, 1, 2 and so on.
Columns = Array | None


@inline
def column(columns: Columns, p: int) -> int:
    if columns is None:
        return unsigned(p)
    return unsigned(columns[p])


# span(X, i) bounds the positions of row i; entry(X, i, p) is the column and the value.
span = by_layout(
    lambda X, i: (unsigned(0), unsigned(X.shape[1])),
    lambda X, i: (unsigned(X[2][i]), unsigned(X[2][i + 1])),
)
entry = by_layout(
    lambda X, i, p: (p, np.float64(X[i, p])),
    lambda X, i, p: (unsigned(X[1][p]), np.float64(X[0][p])),
)


# These two end with single numbers: a masked store would stall the next row's load.
def _dense_dot(X: Rows, i: int, weights: Array, c: int) -> float:
    d, even, odd, rest = X.shape[1], splat(0.0), splat(0.0), 0.0
    whole = d & -LANES
    for j in range(0, whole, LANES):
        even, odd = odd, fma(load(X, i, j, LANES), load(weights, c, j, LANES), even)
    for q in range(LANES - 1):
        if whole + q < d:
            rest += X[i, unsigned(whole + q)] * weights[c, unsigned(whole + q)]
    return total(fma(splat(1.0), even, odd)) + rest


def _dense_axpy(X: Rows, i: int, factor: float, out: Array, c: int) -> None:
    d, factors = X.shape[1], splat(factor)
    whole = d & -LANES
    for j in range(0, whole, LANES):
        store(out, c, j, LANES, fma(factors, load(X, i, j, LANES), load(out, c, j, LANES)))
    for q in range(LANES - 1):
        if whole + q < d:
            out[c, unsigned(whole + q)] += factor * X[i, unsigned(whole + q)]


@inline
def _sparse_dot(X: Rows, i: int, weights: Array, c: int, square: bool) -> float:
    result = 0.0
    start, stop = span(X, i)
    for p in range(start, stop):
        j, x = entry(X, i, p)
        result += (x * x if square else x) * weights[c, j]
    return result


def _sparse_axpy(X: Rows, i: int, factor: float, out: Array, c: int) -> None:
    start, stop = span(X, i)
    for p in range(start, stop):
        j, x = entry(X, i, p)
        out[c, j] += factor * x


# For C order or CSR: dot is X[i] @ weights[c], and axpy is out[c] += factor * X[i].
dot = by_layout(_dense_dot, lambda X, i, weights, c: _sparse_dot(X, i, weights, c, False))
axpy = by_layout(_dense_axpy, _sparse_axpy)


@inline
def target(y: Array, i: int, output: int, labelled: bool) -> float:
    """Row i's target for one output: a column of y, or +1/-1 from a class index."""
    if labelled:
        return 1.0 if y[i, 0] == output else -1.0
    return y[i, output]


@inline
def _prefetch_range(array: Array, start: int, stop: int) -> None:
    prefetch_span(array, start, min(stop, start + 1024))
    prefetch(array, stop - 1)


def _prefetch_sparse(X: Rows, i: int, later: int) -> None:
    prefetch(X[2], later)
    start, stop = np.int64(X[2][i]), np.int64(X[2][i + 1])
    _prefetch_range(X[0], start, stop)  # type: ignore[arg-type]
    _prefetch_range(X[1], start, stop)  # type: ignore[arg-type]


# prefetch_row(X, i, later) loads row i, and what is needed to find row `later`.
prefetch_row = by_layout(
    lambda X, i, later: _prefetch_range(X, i * X.shape[1], (i + 1) * X.shape[1]),
    _prefetch_sparse,
    lambda X, i, later: None,
)


def _prefetch_columns(X: Rows, rows: Array, top: int, n: int, start: float, stop: float) -> None:
    n_rows, d = X.shape
    if n > 0 and rows[top + n - 1] - rows[top] < 4 * n:
        for j in range(int(start * d), int(stop * d)):
            _prefetch_range(X, j * n_rows + rows[top], j * n_rows + rows[top + n - 1] + 1)


def _prefetch_each(X: Rows, rows: Array, top: int, n: int, start: float, stop: float) -> None:
    for r in range(top + int(start * n), top + int(stop * n)):
        prefetch_row(X, rows[unsigned(r)], rows[unsigned(r)])


# prefetch_rows loads the n rows from rows[top], from one share of them to another.
prefetch_rows = by_layout(_prefetch_each, _prefetch_each, _prefetch_columns)


def _centre_dense(X: Rows, rows: Array, top: int, n: int, centre: Array, out: Array) -> None:
    d = X.shape[1]
    for j in range(0, d, LANES):
        shift = load(centre, 0, j, d - j)
        for r in range(n):
            row = load(X, rows[unsigned(top + r)], j, d - j)
            store(out, r, j, out.shape[1] - j, fma(splat(-1.0), shift, row))


def _centre_sparse(X: Rows, rows: Array, top: int, n: int, centre: Array, out: Array) -> None:
    for r in range(n):
        for place in range(centre.shape[1]):
            out[r, place] = -centre[0, place]
        i = rows[unsigned(top + r)]
        start, stop = span(X, i)
        for p in range(start, stop):
            j, x = entry(X, i, p)
            out[r, j] = x - centre[0, j]


def _centre_columns(X: Rows, rows: Array, top: int, n: int, centre: Array, out: Array) -> None:
    for j in range(X.shape[1]):
        shift = centre[0, j]
        for r in range(n):
            out[r, j] = X[unsigned(rows[unsigned(top + r)]), j] - shift


# centre_rows writes X[rows[top + r]] - centre[0] to out[r], and maybe zeros after it.
centre_rows = by_layout(_centre_dense, _centre_sparse, _centre_columns)


@inline
def _load4(A: Array, rows: Any, j: int, count: int, square: bool) -> Any:
    a, b = load(A, rows[0], j, count), load(A, rows[1], j, count)
    c, d = load(A, rows[2], j, count), load(A, rows[3], j, count)
    if square:
        zero = splat(0.0)
        return fma(a, a, zero), fma(b, b, zero), fma(c, c, zero), fma(d, d, zero)
    return a, b, c, d


@inline
def _four_rows(first: int, last: int) -> Any:
    """Past the end, the last row stands in; callers drop its products."""
    return first, min(first + 1, last), min(first + 2, last), min(first + 3, last)


@inline
def _fma4(b: Array, x: Any, sums: Any) -> Any:
    return (
        fma(b, x[0], sums[0]),
        fma(b, x[1], sums[1]),
        fma(b, x[2], sums[2]),
        fma(b, x[3], sums[3]),
    )


@inline
def _add_totals(sums: Any, out: Array, c: int, r: int, count: int) -> None:
    for q, value in enumerate((total(sums[0]), total(sums[1]), total(sums[2]), total(sums[3]))):
        if q < count:
            out[c, unsigned(r + q)] += value


@helper
def inner_products(
    A: Array, top: int, height: int, left: int, width: int, B: Array, out: Array, square: bool
) -> None:
    """out[c, r] += B[c] @ T[r] for a tile T of A, or its square; 4 rows by 2 outputs at once."""
    zero = splat(0.0)
    for r in range(0, height, 4):
        rows = _four_rows(top + r, top + height - 1)
        if A.shape[1] <= 256:  # Short interleaved rows defeat the processor's own prefetcher.
            prefetch_span(A, (top + r) * width + 1024, (top + r + 4) * width + 1024)
        for c in range(0, len(B), 2):
            sums = others = (zero, zero, zero, zero)
            for j in range(0, width, LANES):
                x = _load4(A, rows, left + j, width - j, square)
                sums = _fma4(load(B, c, j, width - j), x, sums)
                if c + 1 < len(B):
                    others = _fma4(load(B, c + 1, j, width - j), x, others)
            _add_totals(sums, out, c, r, height - r)
            if c + 1 < len(B):
                _add_totals(others, out, c + 1, r, height - r)


@inline
def _factors(B: Array, c: int, r: int, count: int) -> Any:
    return (
        splat(B[c, unsigned(r)]),
        splat(B[c, unsigned(r + 1)] if count > 1 else 0.0),
        splat(B[c, unsigned(r + 2)] if count > 2 else 0.0),
        splat(B[c, unsigned(r + 3)] if count > 3 else 0.0),
    )


@inline
def _add_mix(b: Any, x: Any, out: Array, c: int, j: int, count: int) -> None:
    mix = fma(b[1], x[1], fma(b[0], x[0], load(out, c, j, count)))
    store(out, c, j, count, fma(b[3], x[3], fma(b[2], x[2], mix)))


@helper
def combine_rows(
    A: Array, top: int, height: int, left: int, width: int, B: Array, out: Array, square: bool
) -> None:
    """out[c] += B[c] @ T for a tile T of A, or its square; 4 rows by 2 outputs at once."""
    for r in range(0, height, 4):
        rows = _four_rows(top + r, top + height - 1)
        if width == A.shape[1] and not square:  # The next tile.
            prefetch_span(A, (top + r + height) * width, (top + r + height + 4) * width)
        for c in range(0, len(B), 2):
            b, others = (
                _factors(B, c, r, height - r),
                _factors(B, min(c + 1, len(B) - 1), r, height - r),
            )
            for j in range(0, width, LANES):
                x = _load4(A, rows, left + j, width - j, square)
                _add_mix(b, x, out, c, j, width - j)
                if c + 1 < len(B):
                    _add_mix(others, x, out, c + 1, j, width - j)


@inline
def _prefetch_lanes(X: Rows, start: int, stop: int, array: Array) -> None:
    """Load the rows of a (column, output) array that entries a little further on will need."""
    k = array.shape[1]
    for p in range(start + unsigned(24), min(stop + unsigned(24), unsigned(X[2][-1]))):
        first = np.int64(X[1][p]) * k
        _prefetch_range(array, first, first + k)


def _sparse_scores(
    X: Rows, top: int, n: int, weights: Array, out: Array, lane: Array, square: bool
) -> None:
    k = len(out)
    for r in range(n):
        start, stop = span(X, top + r)
        # The processor's own prefetcher is busy with the scattered weights.
        prefetch_span(X[0], np.int64(start) + 256, np.int64(stop) + 256)
        prefetch_span(X[1], np.int64(start) + 256, np.int64(stop) + 256)
        if lane.size:
            _prefetch_lanes(X, start, stop, weights)
        for c in range(0, lane.size, LANES):
            sums = splat(0.0)
            for p in range(start, stop):
                j, x = entry(X, top + r, p)
                sums = fma(splat(x * x if square else x), load(weights, j, c, k - c), sums)
            store(lane, 0, c, k - c, sums)
        for c in range(k):
            out[c, r] += lane[0, c] if lane.size else _sparse_dot(X, top + r, weights, c, square)


def _sparse_sums(
    X: Rows, top: int, n: int, factors: Array, out: Array, lane: Array, square: bool
) -> None:
    k = len(factors)
    for r in range(n):
        start, stop = span(X, top + r)
        for c in range(k):
            factor = factors[c, r]
            if lane.size:
                lane[0, c] = factor
            elif factor != 0:
                for p in range(start, stop):
                    j, x = entry(X, top + r, p)
                    out[c, j] += factor * (x * x if square else x)
        if lane.size:
            _prefetch_lanes(X, start, stop, out)
        for c in range(0, lane.size, LANES):
            so_far = load(lane, 0, c, k - c)
            for p in range(start, stop):
                j, x = entry(X, top + r, p)
                sums = fma(splat(x * x if square else x), so_far, load(out, j, c, k - c))
                store(out, j, c, k - c, sums)


# For the n rows T from `top`, or their squares, add_scores adds weights @ T.T to `out`,
# and add_sums adds factors @ T. A non-empty `lane` is scratch, and says that the (output,
# column) array is transposed, which brings the outputs of a sparse entry to one cache line.
add_scores = by_layout(
    lambda X, top, n, weights, out, lane, square: inner_products(
        X, top, n, 0, X.shape[1], weights, out, square
    ),
    _sparse_scores,
    lambda X, top, n, weights, out, lane, square: combine_rows(
        X.T, 0, X.shape[1], top, n, weights, out, square
    ),
)
add_sums = by_layout(
    lambda X, top, n, factors, out, lane, square: combine_rows(
        X, top, n, 0, X.shape[1], factors, out, square
    ),
    _sparse_sums,
    lambda X, top, n, factors, out, lane, square: inner_products(
        X.T, 0, X.shape[1], top, n, factors, out, square
    ),
)
