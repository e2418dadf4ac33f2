"""Search directions: preconditioned L-BFGS, and its orthant-wise form for L1."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, ddot

from .._kernels.compiler import Array

# A pair is dropped once the weights held at zero account for most of its product.
_KEPT_SHARE = 0.1


class Pair(NamedTuple):
    """A step, the change that it made to the gradient, and their inner product; all flat."""

    step: Array
    change: Array
    product: float

    @classmethod
    def of(cls, step: Array, change: Array) -> "Pair":
        return cls(step.ravel(), change.ravel(), float(np.vdot(step, change)))

    def stiffened(self, diagonal: Array) -> "Pair":
        """The pair if the curvature gains a diagonal."""
        return Pair.of(self.step, self.change + diagonal * self.step)


def quasi_newton(
    gradient: Array, pairs: Sequence[Pair], solve: Callable[[Array], Array], scaled: bool = True
) -> Array:
    """The L-BFGS direction by the two-loop recursion, on flat arrays.

    If `scaled`, the last pair sets the size of `solve`.
    """
    work, shares = -gradient, []
    for step, change, product in reversed(pairs):
        shares.append(ddot(step, work) / product)
        work = daxpy(change, work, a=-shares[-1])
    work = solve(work)
    if pairs and scaled:
        _, change, product = pairs[-1]
        work *= product / max(ddot(change, solve(change)), 1e-300)
    for step, change, product in pairs:
        work = daxpy(step, work, a=shares.pop() - ddot(change, work) / product)
    return work


def orthant_wise(
    slope: Array, x: Array, pairs: Sequence[Pair], solve: Callable[[Array, Array], Array]
) -> Array:
    """`quasi_newton` on the weights that are not held at zero; `slope` is the subgradient."""
    moving = (x != 0) | (slope != 0)
    free = np.flatnonzero(moving)
    full = np.zeros_like(x)
    if not len(free):
        return full

    def solve_free(vector: Array) -> Array:
        full[free] = vector
        return solve(full, moving)[free]

    kept = []
    for step, change, product in pairs:
        step, change = step[free], change[free]
        if (restricted := ddot(step, change)) > _KEPT_SHARE * product:
            kept.append(Pair(step, change, restricted))
    direction = quasi_newton(slope[free], kept, solve_free)
    # A weight may leave zero only in the direction in which J falls.
    direction[(x[free] == 0) & (direction * slope[free] >= 0)] = 0.0
    full[free] = direction
    return full
