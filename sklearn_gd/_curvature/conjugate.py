"""Exact solves where the curvature is only a preconditioner."""

from collections.abc import Callable

import numpy as np

from .._kernels.compiler import Array
from .hessian import Hessian
from .structure import Curvature

# Each takes a pass. A caller that needs more should buy a richer preconditioner.
_MAX_STEPS = 500


def conjugate_gradients(
    hessian: Hessian, curvature: Curvature, gradient: Array, tolerance: float
) -> tuple[Array, int]:
    """Solve with the Hessian and the curvature's ridge, to a relative residual.

    Returns the solution, and the passes that it took.
    """

    def multiply(direction: Array) -> Array:
        return hessian.multiply(direction) + curvature.ridge * direction

    return solve_by_products(multiply, curvature.solve, gradient, tolerance)


def solve_by_products(
    multiply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    gradient: Array,
    tolerance: float,
    max_steps: int = _MAX_STEPS,
) -> tuple[Array, int]:
    """Preconditioned conjugate gradients for any matrix; also returns the products taken."""
    solution, residual = np.zeros(gradient.shape), gradient.copy()
    direction = precondition(residual)
    size = first = np.vdot(residual, direction)
    passes = 0
    while size > tolerance**2 * first and passes < max_steps:
        product, passes = multiply(direction), passes + 1
        if not (bend := np.vdot(direction, product)) > 0:
            break
        solution += size / bend * direction
        residual -= size / bend * product
        preconditioned = precondition(residual)
        size, previous = np.vdot(residual, preconditioned), size
        direction = preconditioned + size / previous * direction
    return solution, passes
