"""SciPy's BLAS and LAPACK for kernels, linked by name so that they can be cached.

Matrices are C-ordered, and symmetric ones use the lower triangle. Fortran takes every
argument by reference, hence the small arrays. Each integer has 64 bits, as some builds of
SciPy expect. The others read its first 32, which is the same on the little-endian
processors that Numba supports.
"""

from typing import Any

import llvmlite.binding
import numpy as np
from numba import types
from numba.extending import get_cython_function_address

from .arguments import Array
from .jit import helper
from .scratch import carve


def _link(library: str, name: str, n_arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    llvmlite.binding.add_symbol(f"sklearn_gd_{name}", address)
    signature = types.void(*[types.uintp] * n_arguments)
    return types.ExternalFunction(f"sklearn_gd_{name}", signature)


_dpotrf = _link("lapack", "dpotrf", 5)
_dsyrk = _link("blas", "dsyrk", 10)
_dtpqrt = _link("lapack", "dtpqrt", 12)
_dtpmqrt = _link("lapack", "dtpmqrt", 17)
_UPPER, _PLAIN, _LEFT, _TRANSPOSED = map(ord, "UNLT")
# The reflections that LAPACK applies at a time.
PANEL = 32


@helper
def factorise(matrix: Array, spare: Array) -> bool:
    """Replace a matrix by its Cholesky factor; say whether that worked."""
    numbers = carve(spare, (3,))[0].view(np.int64)
    numbers[0], numbers[1], numbers[2] = _UPPER, len(matrix), 0
    at = np.int64(numbers.ctypes.data)
    _dpotrf(at, at + 8, matrix.ctypes.data, at + 8, at + 16)
    return numbers[2] == 0


@helper
def substitute(factor: Array, vector: Array) -> None:
    """Replace `vector` by the solution of L L' x = vector."""
    n = len(factor)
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
def add_gram(sign: float, rows: Array, corner: int, n: int, out: Array, spare: Array) -> None:
    """Add sign * T' T to a diagonal block of `out`, where T is rows[:, corner:corner + n]."""
    scratch, _ = carve(spare, (7,))
    scratch[0], scratch[1] = sign, 1.0
    numbers = scratch[2:].view(np.int64)
    numbers[0], numbers[1], numbers[2] = _UPPER, _PLAIN, n
    numbers[3], numbers[4] = len(rows), len(out)
    factors, at = np.int64(scratch.ctypes.data), np.int64(numbers.ctypes.data)
    source = np.int64(rows.ctypes.data) + 8 * corner
    block = np.int64(out.ctypes.data) + 8 * corner * (len(out) + 1)
    _dsyrk(at, at + 8, at + 16, at + 24, factors, source, at + 32, factors + 8, block, at + 32)


@helper
def reflect_rows(factor: Array, first: int, rows: Array, spare: Array) -> None:
    """The QR update of `stream_root.fold`, in panels; `spare` takes two of them."""
    size, d = factor.shape
    numbers = carve(spare, (9,))[0].view(np.int64)
    panels = carve(spare[9:], (2, PANEL * size))[0]
    numbers[0], numbers[1], numbers[2] = rows.shape[1], d - first, 0
    numbers[3], numbers[4], numbers[5] = min(PANEL, d - first), d, size - d
    numbers[6], numbers[7] = _LEFT, _TRANSPOSED
    at = np.int64(numbers.ctypes.data)
    m, n, zero, panel, stride, k, info = at, at + 8, at + 16, at + 24, at + 32, at + 40, at + 64
    corner, first_row = np.int64(factor[first].ctypes.data) + 8 * first, rows[first].ctypes.data
    block, work = panels[0].ctypes.data, panels[1].ctypes.data
    _dtpqrt(m, n, zero, panel, corner, stride, first_row, m, block, panel, work, info)
    top, rest = np.int64(factor[d].ctypes.data) + 8 * first, rows[d].ctypes.data
    _dtpmqrt(
        at + 48,
        at + 56,
        m,
        k,
        n,
        zero,
        panel,
        first_row,
        m,
        block,
        panel,
        top,
        stride,
        rest,
        m,
        work,
        info,
    )
