"""Solving with one dense curvature matrix, whatever its rank."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from .._kernels.compiler import Array

# A sum of products in float64 cannot tell a smaller share of the diagonal from rounding.
WEAK = 1e-11
# Products with the rows can: they resolve this share of a column's uncentred mean square.
RESOLUTION = 1e-20
# In a direction with no curvature, entries below this are the rounding errors of zeros.
_NOISE = 1e-12


def _pivoted(matrix: Array, least: float) -> tuple[Array, Array, int]:
    """The upper Cholesky factor, the order of its columns, and the pivots above `least`."""
    upper, order, rank, _ = lapack.dpstrf(matrix.T, least)
    return upper, order - 1, rank if matrix.diagonal().max() > least else 0


class Factor:
    """A Cholesky factorisation that sets aside the directions of next to no curvature.

    The rank is decided on standardised columns. Solutions do not move along those *weak*
    directions, unless `resolve` has measured them. With `damping`, that share is added to
    the diagonal, and only rounding sets a direction aside.
    """

    def __init__(self, matrix: Array, damping: float = 0.0) -> None:
        size = len(matrix)
        self._scale = matrix.diagonal() ** -0.5
        standard = matrix * self._scale
        standard *= self._scale[:, None]
        if damping:
            standard.flat[:: size + 1] += damping
        self._upper, failed = lapack.dpotrf(standard.T, clean=False)
        self._strong: Array | slice = slice(None)
        # One row for each weak direction, and for each resolved one, which has unit curvature.
        self.weak = self._resolved = np.empty((0, size))
        least = 0.0 if failed else self._upper.diagonal().min() ** 2
        # Whether some combination of the columns may be zero.
        self.deficient = least < WEAK + 10 * damping
        if least < WEAK:
            self._set_aside(standard)

    def _set_aside(self, standard: Array) -> None:
        upper, order, rank = _pivoted(standard, WEAK)
        self._upper, self._strong = np.asfortranarray(upper[:rank, :rank]), order[:rank]
        weak = np.zeros((len(order) - rank, len(order)))
        weak[:, self._strong] = -blas.dtrsm(1.0, self._upper, upper[:rank, rank:]).T
        weak[np.arange(len(weak)), order[rank:]] = 1.0
        self.weak = weak * self._scale

    @property
    def has_resolved(self) -> bool:
        """Whether `resolve` has found curvature along any weak direction."""
        return len(self._resolved) > 0

    def solve(self, rows: Array) -> Array:
        """The inverse of the matrix times each of some rows."""
        upper, part = self._upper, (rows * self._scale)[:, self._strong]
        if len(part) == 1:  # For one vector this is several times as fast as dpotrs.
            part = blas.dtrsv(upper, blas.dtrsv(upper, part[0], trans=1))
        else:
            part = lapack.dpotrs(upper, part.T)[0].T
        if isinstance(self._strong, slice):
            return part.reshape(rows.shape) * self._scale
        solution = np.zeros(rows.shape)
        solution[:, self._strong] = part
        solution *= self._scale
        if len(self._resolved):
            solution += rows @ self._resolved.T @ self._resolved
        return solution

    def resolve(self, multiply: Callable[[Array], Array], floor: Array) -> None:
        """Measure the weak directions through products with the rows, which keep their digits.

        Those whose curvature is below that of the diagonal `floor` stay weak.
        """
        if not len(self.weak):
            return
        # The first product corrects the directions for the rounding of the matrix.
        weak = self.weak - self.solve(multiply(self.weak))
        weak /= np.sqrt(weak**2 @ floor)[:, None]
        curvature = multiply(weak) @ weak.T
        upper, order, rank = _pivoted((curvature + curvature.T) / 2, 1.0)
        self._resolved = linalg.solve_triangular(upper[:rank, :rank], weak[order[:rank]], "T")
        self.weak = weak[order[rank:]] - upper[:rank, rank:].T @ self._resolved

    @functools.cached_property
    def null_space(self) -> Array:
        """The weak directions, cleared of rounding errors that other units would magnify."""
        standard = np.abs(self.weak / self._scale)
        noise = _NOISE / np.abs(self._upper.diagonal()).min()
        return np.where(standard > noise * standard.max(axis=1, keepdims=True), self.weak, 0.0)
