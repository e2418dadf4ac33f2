"""SciPy's BLAS and LAPACK for kernels, linked by name so that they can be cached.

Matrices are C-ordered and symmetric ones use the lower triangle. `sizes` is scratch
for the arguments that Fortran takes by reference: eight int32 numbers.
"""

from typing import Any

import llvmlite.binding
import numpy as np
from numba import types
from numba.extending import get_cython_function_address

from .compiler import Array, helper


def _link(library: str, name: str, n_arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    llvmlite.binding.add_symbol(f"sklearn_gd_{name}", address)
    signature = types.void(*[types.uintp] * n_arguments)
    return types.ExternalFunction(f"sklearn_gd_{name}", signature)


_dpotrf = _link("lapack", "dpotrf", 5)
_dsyrk = _link("blas", "dsyrk", 10)
_UPPER, _PLAIN = ord("U"), ord("N")


@helper
def factorise(matrix: Array, n: int, sizes: Array) -> bool:
    """Replace the leading n x n block by its Cholesky factor; say if that worked."""
    sizes[0], sizes[1], sizes[2] = _UPPER, n, matrix.shape[1]
    at = np.int64(sizes.ctypes.data)
    _dpotrf(at, at + 4, matrix.ctypes.data, at + 8, at + 12)
    return sizes[3] == 0


@helper
def substitute(factor: Array, n: int, vector: Array) -> None:
    """Replace the first n entries of `vector` by the solution of L L' x = vector."""
    for i in range(n):
        known = 0.0
        for j in range(i):
            known += factor[i, j] * vector[j]
        vector[i] = (vector[i] - known) / factor[i, i]
    for i in range(n - 1, -1, -1):
        value = vector[i] = vector[i] / factor[i, i]
        for j in range(i):
            vector[j] -= value * factor[i, j]


@helper
def add_gram(
    rows: Array, left: int, n: int, out: Array, corner: int, sizes: Array, pair: Array
) -> None:
    """Add pair[0] * T' T to the block of `out` at (corner, corner); pair[1] must be 1.

    T is the n columns of `rows` from `left`.
    """
    sizes[0], sizes[1], sizes[2], sizes[3] = _UPPER, _PLAIN, n, len(rows)
    sizes[4], sizes[5] = rows.shape[1], out.shape[1]
    at, factors = np.int64(sizes.ctypes.data), np.int64(pair.ctypes.data)
    source = np.int64(rows.ctypes.data) + 8 * left
    block = np.int64(out.ctypes.data) + 8 * corner * (out.shape[1] + 1)
    _dsyrk(at, at + 4, at + 8, at + 12, factors, source, at + 16, factors + 8, block, at + 20)
