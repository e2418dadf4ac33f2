"""Approximate curvature of J, to precondition steps. Richer kinds cost more.

All arrays here are in centred coordinates, with one row per output of a group and
the intercept last.
"""

import numpy as np
from scipy.linalg import blas, lapack

from .._kernels.compiler import Array
from .._kernels.quadratic import solver_scratch, sparse_minimum


def own_blocks(hessian: Array, width: int) -> Array:
    """Each output's own block of a stack of curvature matrices."""
    count = hessian.shape[1] // width
    parts = hessian.reshape(len(hessian), count, width, count, width)
    return np.einsum("bcicj->bcij", parts).reshape(-1, width, width).copy()


def _level(spread: Array, rank: float) -> Array:
    """For each output, the height t at which min(spread, t) adds up to rank * t.

    With more columns than rows, most directions have no curvature but the L2 term's, and
    scaling each column alone sends the steps along them. So those below t are scaled alike.
    """
    level = spread.sum(axis=1, keepdims=True) / rank
    while True:  # Newton's method, from above.
        above = np.count_nonzero(spread > level, axis=1)[:, None]
        excess = rank * level - np.minimum(spread, level).sum(axis=1, keepdims=True)
        fall = excess / np.maximum(rank - above, 1)
        if not (fall > 0.2 * level).any():
            return level - fall
        level = np.maximum(level - fall, 0.0)


class Diagonal:
    """One number per weight, about the curvature-weighted mean of its column."""

    def __init__(
        self, mass: Array, spread: Array, offset: Array | None, variance: Array, l2: float,
        fit_intercept: bool, rank: float,
    ) -> None:  # fmt: skip
        self.mass, self.spread = mass, spread
        self.offset = np.empty((0, 0)) if offset is None else np.ascontiguousarray(offset)
        self.inverse = np.empty((len(mass), len(variance) + 1))
        if rank < np.count_nonzero(variance):
            spread = np.maximum(spread, _level(spread, rank))
        self.inverse[:, :-1] = (variance > 0) / (spread + (1e-4 * mass * variance + l2 + 1e-300))
        self.inverse[:, -1:] = fit_intercept / mass

    @classmethod
    def from_powers(
        cls, mass: Array, powers: Array, centre: Array, variance: Array, l2: float,
        fit_intercept: bool, rank: float,
    ) -> "Diagonal":  # fmt: skip
        """From the means of h, h x and h x^2, where h is a row's curvature."""
        mass = np.maximum(mass, 1e-300)[:, None]
        first, second = powers
        mean = first / mass if fit_intercept else np.zeros_like(first)
        spread = second - mean * first
        # Where a large offset has cancelled the digits, the column's variance stands in.
        lost = spread <= 1e-10 * second
        spread, offset = np.where(lost, mass * variance, spread), np.where(lost, 0.0, mean - centre)
        return cls(mass, spread, offset, variance, l2, fit_intercept, rank)

    def diagonal(self, width: int) -> Array:
        """The curvature of the loss along each weight."""
        return np.hstack([self.spread, self.mass])

    def solve(self, gradient: Array) -> Array:
        if not self.offset.size:
            return gradient * self.inverse
        step = gradient.copy()
        step[:, :-1] -= self.offset * gradient[:, -1:]
        step *= self.inverse
        step[:, -1] -= np.vecdot(self.offset, step[:, :-1])
        return step


class Matrix:
    """A stack of matrices: one for each output, or one across them all.

    `ridge` is added to the diagonal, then `damping` times the result. With a `basis`,
    the matrices are in whitened coordinates.
    """

    def __init__(
        self, blocks: Array, ridge: Array, damping: Array | float, basis: Array | None = None
    ) -> None:
        self.blocks, self.basis = blocks, basis
        self.damped = blocks.copy()
        count, size, _ = blocks.shape
        diagonal = self.damped.reshape(count, -1)[:, :: size + 1]
        if basis is None:
            diagonal += ridge.reshape(count, size)
            self.scale = diagonal.copy()
            self.extra = damping * self.scale
        else:
            for own, part in zip(self.damped, ridge.reshape(count, size), strict=True):
                for corner in range(0, size, len(basis)):
                    span = slice(corner, corner + len(basis))
                    own[span, span] += basis.T @ (part[span, None] * basis)
            self.extra = np.full((count, size), 1e-14 * diagonal.max())
        diagonal += self.extra
        self._factors: list[Array] = []
        self._whitening: Array | None = None

    def diagonal(self, width: int) -> Array:
        """The curvature of the loss along each weight."""
        return self.blocks.diagonal(axis1=1, axis2=2).reshape(-1, width)

    @property
    def factors(self) -> list[Array]:
        """Cholesky factors, with more damping if rounding has made a block indefinite."""
        for block in self.damped[len(self._factors) :]:
            factor, failed = lapack.dpotrf(block.T, clean=False)
            for exponent in range(-14, 3):
                if not failed:
                    break
                boosted = block + np.diag(10.0**exponent * np.abs(block.diagonal()))
                factor, failed = lapack.dpotrf(boosted.T, clean=False)
            self._factors.append(factor)
        return self._factors

    def solve(self, gradient: Array) -> Array:
        basis, factors = self.basis, self.factors
        step = gradient.copy() if basis is None else gradient @ basis
        for factor, part in zip(factors, step.reshape(len(factors), -1), strict=True):
            # For one vector this is several times as fast as dpotrs.
            part[:] = blas.dtrsv(factor, blas.dtrsv(factor, part, trans=1))
        return step if basis is None else step @ basis.T

    def sparse_step(self, gradient: Array, x: Array, l1: Array, signed: Array) -> Array:
        """The step to the minimum of the quadratic plus the L1 term, within the bounds."""
        moved, spare = x.flatten(), np.empty(solver_scratch(x.size))
        sparse_minimum()(
            self.damped[0], gradient.flatten(), moved, l1.ravel(), signed.ravel(), spare
        )
        return moved.reshape(x.shape) - x

    def learn(self, step: Array, change: Array) -> None:
        """The BFGS update, for `sparse_step`, from a step and the gradient's change."""
        matrix = self.damped[0]
        image = matrix @ step
        expected, found = step @ image, step @ change
        if found > 0.05 * expected > 0:
            matrix += np.outer(change, change / found) - np.outer(image, image / expected)
            self._factors = []

    def hides(self, gradient: Array, resolution: float, amount: float) -> bool:
        """Whether directions that the damping masks could hold `amount` of decrease.

        Repeated solves filter out all other directions. What is left is priced at the
        smallest curvature that can be resolved, as a share of the diagonal.
        """
        extra = self.extra.reshape(gradient.shape)
        price = 1 / (self.scale.reshape(gradient.shape) * resolution)
        for _ in range(16):
            gradient = extra * self.solve(gradient)
            if np.vdot(gradient, gradient * price) <= amount:
                return False
        return True

    def whitening(self, live: Array) -> Array:
        """A basis of the live columns in which the curvature is close to the identity."""
        if self._whitening is None:
            mean = own_blocks(self.damped, len(live)).mean(axis=0, keepdims=True)
            factor = Matrix(mean, np.zeros(len(live)), 0.0).factors[0]
            self._whitening = np.triu(lapack.dtrtri(factor)[0]) * live[:, None]
        return self._whitening
