"""Row access: the only place where dense and sparse kernels differ."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from .compiler import HELPER_OPTIONS, Array, Function, Rows, helper, inline

# Signed indices make Numba test for negative ones, which stops vectorisation.
unsigned: Any = np.uint64


def by_layout(dense: Function, sparse: Function, fortran: Function | None = None) -> Function:
    """One function that picks its body, at compile time, by its first argument."""

    def dispatch(X: Rows, *args: Any) -> Any:
        return (sparse if isinstance(X, tuple) else dense)(X, *args)

    @overload(dispatch, strict=False, jit_options={**HELPER_OPTIONS, "forceinline": True})
    def select(X: Any, *args: Any) -> Function:
        if not isinstance(X, types.Array):
            return sparse
        return fortran if fortran and X.layout == "F" else dense

    return dispatch


# span(X, i) bounds the positions of row i; entry(X, i, p) is the column and the value.
span = by_layout(
    lambda X, i: (unsigned(0), unsigned(X.shape[1])),
    lambda X, i: (unsigned(X[2][i]), unsigned(X[2][i + 1])),
)
entry = by_layout(
    lambda X, i, p: (p, np.float64(X[i, p])),
    lambda X, i, p: (unsigned(X[1][p]), np.float64(X[0][p])),
)


@inline
def dot(X: Rows, i: int, weights: Array, c: int) -> float:
    """X[i] @ weights[c]."""
    total = 0.0
    start, stop = span(X, i)
    for p in range(start, stop):
        j, x = entry(X, i, p)
        total += x * weights[c, j]
    return total


@inline
def axpy(X: Rows, i: int, factor: float, out: Array, c: int) -> None:
    """out[c] += factor * X[i]."""
    start, stop = span(X, i)
    for p in range(start, stop):
        j, x = entry(X, i, p)
        out[c, j] += factor * x


@inline
def target(y: Array, i: int, column: int, labelled: bool) -> float:
    """Row i's target for one output: a column of y, or +1/-1 from a class index."""
    if labelled:
        return 1.0 if y[i, 0] == column else -1.0
    return y[i, column]


def prefetch(array: Array, offset: int) -> None:
    """Ask the processor to start loading the element at a flat offset."""


@intrinsic
def _emit_prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        llvm = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep, is_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        builder.call(llvm, [address, read, keep, is_data])

    return types.void(array, types.int64), generate


@overload(prefetch, strict=False, jit_options=HELPER_OPTIONS)
def _compile_prefetch(array: Any, offset: Any) -> Function:
    return lambda array, offset: _emit_prefetch(array, offset)  # type: ignore[call-arg]


@inline
def _prefetch_range(array: Array, start: int, stop: int) -> None:
    for offset in range(start, min(stop, start + 1024), 64 // array.itemsize):
        prefetch(array, offset)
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
)


@inline
def _load(A: Array, i: int, j: int, square: bool) -> float:
    x = np.float64(A[unsigned(i), unsigned(j)])
    return x * x if square else x


@helper
def inner_products(
    A: Array, top: int, height: int, left: int, width: int, B: Array, out: Array,
    square: bool,
) -> None:  # fmt: skip
    """out[c, r] += B[c] @ T[r] for a tile T of A, or its square; four rows at once."""
    for r in range(0, height, 4):
        # Past the end, the last row stands in and its products are dropped.
        i, last = top + r, top + height - 1
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for c in range(len(B)):
            s0 = s1 = s2 = s3 = 0.0
            for j in range(width):
                b = B[c, j]
                s0 += b * _load(A, i, left + j, square)
                s1 += b * _load(A, i1, left + j, square)
                s2 += b * _load(A, i2, left + j, square)
                s3 += b * _load(A, i3, left + j, square)
            out[c, r] += s0
            if r + 1 < height:
                out[c, r + 1] += s1
            if r + 2 < height:
                out[c, r + 2] += s2
            if r + 3 < height:
                out[c, r + 3] += s3


@helper
def combine_rows(
    A: Array, top: int, height: int, left: int, width: int, B: Array, out: Array,
    square: bool,
) -> None:  # fmt: skip
    """out[c] += B[c] @ T for a tile T of A, or its square; four rows at once."""
    for r in range(0, height, 4):
        i, last = top + r, top + height - 1
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for c in range(len(B)):
            b0 = B[c, r]
            b1 = B[c, r + 1] if r + 1 < height else 0.0
            b2 = B[c, r + 2] if r + 2 < height else 0.0
            b3 = B[c, r + 3] if r + 3 < height else 0.0
            for j in range(width):
                out[c, j] += (
                    b0 * _load(A, i, left + j, square)
                    + b1 * _load(A, i1, left + j, square)
                    + b2 * _load(A, i2, left + j, square)
                    + b3 * _load(A, i3, left + j, square)
                )


def _sparse_scores(X: Rows, top: int, n: int, weights: Array, out: Array, lane: Array) -> None:
    for r in range(n):
        if len(lane) == 0:
            for c in range(len(out)):
                out[c, r] += dot(X, top + r, weights, c)
            continue
        for c in range(len(lane)):
            lane[c] = 0.0
        start, stop = span(X, top + r)
        for p in range(start, stop):
            j, x = entry(X, top + r, p)
            for c in range(len(lane)):
                lane[c] += x * weights[j, c]
        for c in range(len(out)):
            out[c, r] += lane[c]


def _sparse_sums(
    X: Rows, top: int, n: int, factors: Array, out: Array, lane: Array, square: bool
) -> None:
    for r in range(n):
        start, stop = span(X, top + r)
        for c in range(len(factors)):
            factor = factors[c, r]
            if len(lane):
                lane[c] = factor
            elif factor != 0:
                for p in range(start, stop):
                    j, x = entry(X, top + r, p)
                    out[c, j] += factor * (x * x if square else x)
        for p in range(start, stop if len(lane) else start):
            j, x = entry(X, top + r, p)
            x = x * x if square else x
            for c in range(len(lane)):
                out[j, c] += x * lane[c]


# For the n rows T from `top`, add_scores adds weights @ T.T to `out`, and add_sums
# adds factors @ T. A non-empty `lane` is scratch, and says that the (output, column)
# array is transposed, which brings the outputs of a sparse entry to one cache line.
add_scores = by_layout(
    lambda X, top, n, weights, out, lane: inner_products(
        X, top, n, 0, X.shape[1], weights, out, False
    ),
    _sparse_scores,
    lambda X, top, n, weights, out, lane: combine_rows(
        X.T, 0, X.shape[1], top, n, weights, out, False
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
