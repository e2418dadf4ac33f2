"""One structure for the curvature of J at any width.

Wide tables are many light columns beside a few heavy ones, in which the bad conditioning
lies. So the heavy columns get a dense block, and the light ones a diagonal, joined by a
border. A narrow table has only heavy columns, and text has none but the intercept.
"""

import functools
from typing import NamedTuple

import numpy as np

from .._kernels.compiler import Array
from .._kernels.quadratic import MAX_ROUNDS, solver_scratch, sparse_round
from .._problem.penalty import Penalty
from .factor import Factor
from .plans import Plan

# What keeps a matrix with exact zeros in view positive definite, as a share of its diagonal.
_LEAST_DAMPING = 1e-15
# The multiply-adds after which a proximal step makes do with what it has found.
_STEP_WORK = 10**10
# A light column that the heavy ones explain keeps this share of its curvature.
_LEAST_REMAINDER = 1e-10


class Measurement(NamedTuple):
    """The curvature of the loss in centred coordinates: once, or once for each class."""

    plan: Plan
    # Of the heavy columns and the intercept. A coupled plan has one, class after class.
    blocks: Array
    # Between those and each column of a model; then each column's own. None stands for zeros.
    border: Array | None
    diagonal: Array | None


class Curvature:
    """A measurement plus a diagonal `ridge`. Arguments have a row for each output."""

    def __init__(self, measured: Measurement, ridge: Array, damping: float = 0.0) -> None:
        self.measured, self.plan, self.ridge, self.damping = measured, measured.plan, ridge, damping
        self.whole = len(self.plan.heavy) + 1 == len(ridge)
        # Where the blocks' entries stand in a model.
        self.places = slice(None) if self.whole else np.append(self.plan.heavy, len(ridge) - 1)
        # Whether the weak directions have been measured; see `Factor.resolve`.
        self.resolved = False
        # Which entries of a block may move.
        self.support: Array | bool = True

    def on_support(self, moving: Array) -> "Curvature":
        """The block alone, for steps that move only some entries of a model."""
        restricted = Curvature(self.measured, self.ridge, self.damping)
        restricted.support = moving[:, self.places].ravel()
        return restricted

    def matrix(self, index: int = 0, damping: float = 0.0) -> Array:
        """A block with its ridge."""
        matrix = self.measured.blocks[index].copy()
        ridge = self.ridge[self.places]
        diagonal = matrix.reshape(-1)[:: len(matrix) + 1].reshape(-1, len(ridge))
        diagonal += ridge
        if damping:
            diagonal *= 1 + damping
        if self.support is not True:
            entries = diagonal.copy()
            matrix *= np.multiply.outer(self.support, self.support)
            diagonal[:] = entries
        return matrix

    @functools.cached_property
    def factors(self) -> list[Factor]:
        return [Factor(self.matrix(m), self.damping) for m in range(len(self.measured.blocks))]

    def solve(self, gradient: Array, moving: Array | None = None) -> Array:
        """An approximate inverse times a gradient.

        Light columns move only if there is a border, and `moving` does not rule them out.
        """
        heavy = gradient[:, self.places]
        if self.whole:
            return self._solve_blocks(heavy)
        if not self.plan.bordered:
            step = np.zeros(gradient.shape)
            step[:, self.places] = self._solve_blocks(heavy)
            return step
        # Block elimination, with a diagonal for the Schur complement.
        solved, (coupling, inverse) = self._solve_blocks(heavy), self._elimination
        inverse = inverse if moving is None else inverse * moving
        if coupling is None:
            step = gradient * inverse
        else:
            step = _mixed(heavy, coupling)
            np.subtract(gradient, step, out=step)
            step *= inverse
            solved -= _mixed(step, coupling.mT)
        step[:, self.places] = solved
        return step

    def _solve_blocks(self, heavy: Array) -> Array:
        blocks = self.measured.blocks
        if blocks.shape[1] == 1:
            return heavy / blocks[:, 0] * self.support
        parts = heavy.reshape(len(blocks), -1, blocks.shape[1])
        if self.support is not True:
            parts = parts * self.support
        if len(parts) == 1:
            return self.factors[0].solve(parts[0]).reshape(heavy.shape)
        return np.concatenate(list(map(Factor.solve, self.factors, parts)))

    @functools.cached_property
    def _elimination(self) -> tuple[Array | None, Array]:
        """Each column's regression on the heavy ones, and the inverse of what that leaves."""
        _, blocks, border, diagonal = self.measured
        assert diagonal is not None
        coupling = None
        if border is not None:
            if blocks.shape[1] == 1:
                coupling = border / blocks
            else:
                coupling = np.array(
                    [f.solve(b.T).T for f, b in zip(self.factors, border, strict=True)]
                )
            remainder = diagonal - np.einsum("mhj,mhj->mj", border, coupling)
            diagonal = np.maximum(remainder, _LEAST_REMAINDER * diagonal)
        inverse = 1 / (diagonal + self.ridge)
        inverse[:, self.places] = 0.0
        return coupling, inverse

    def step(self, gradient: Array, x: Array, penalty: Penalty) -> Array:
        """The step to the minimum of this quadratic and the L1 term, within the bounds.

        Under such constraints, only the heavy columns move.
        """
        if not penalty.constrained:
            return -self.solve(gradient)
        matrix, places = self._damped, self.places
        slopes, moved = gradient[:, places].flatten(), x[:, places].flatten()
        l1, signed = (np.tile(part[places], len(x)) for part in (penalty.l1, penalty.signed))
        spare = np.empty(solver_scratch(len(moved)))
        for _ in range(min(MAX_ROUNDS, 2 + _STEP_WORK // len(moved) ** 3)):
            if sparse_round()(matrix, slopes, moved, l1, signed, spare):
                break
        step = np.zeros(x.shape)
        step[:, places] = moved.reshape(len(x), -1) - x[:, places]
        return step

    @functools.cached_property
    def _damped(self) -> Array:
        return self.matrix(0, max(self.damping, _LEAST_DAMPING))


def _mixed(rows: Array, stack: Array) -> Array:
    """Each row times its own matrix of a stack, or all of them times its only one."""
    if stack.shape[1] == 1:  # BLAS is slow at this.
        return rows * stack[:, 0]
    return (rows.reshape(len(stack), -1, rows.shape[1]) @ stack).reshape(len(rows), -1)


def own_blocks(hessian: Array, width: int) -> Array:
    """Each output's own block of a stack of curvature matrices."""
    count = hessian.shape[1] // width
    parts = hessian.reshape(len(hessian), count, width, count, width)
    return np.einsum("bcicj->bcij", parts).reshape(-1, width, width).copy()
