"""Minimise a convex quadratic, alone or with an L1 term and sign constraints.

Both solvers take the same arguments. They move x to the minimum of
``g @ p + p @ H @ p / 2 + l1 @ |x + p|`` over steps p, where H is symmetric with a
positive diagonal. Where `signed` is 1, x stays non-negative. They overwrite g.
"""

import math

import numpy as np

from .backend.lapack import factorise, substitute
from .backend.scratch import carve
from .compiler import Array, Function, Matrix, OutVector, Vector, helper, inline, kernel
from .rows import Columns, column


def solver_scratch(n: int) -> int:
    """The length of `spare` that a problem with n unknowns needs."""
    return n * (n + 5) + 3


@inline
def soft_threshold(value: float, amount: float, non_negative: bool) -> float:
    """Move `value` towards zero by `amount`, and stop there."""
    return max(value - amount, 0.0) + (0.0 if non_negative else min(value + amount, 0.0))


@helper
def _newton_step(H: Array, support: Columns, vector: Array, spare: Array) -> None:
    """Solve with H on the support, in place; damp it if rounding demands."""
    n = len(vector)
    factor, spare = carve(spare, (n, n))
    for attempt in range(18):
        for a in range(n):
            i = column(support, a)
            for b in range(a + 1):
                factor[a, b] = H[i, column(support, b)]
            if attempt:
                factor[a, a] *= 1 + 10.0 ** (attempt - 15.0)
        if n == 0 or factorise(factor, spare):
            break
    substitute(factor, vector)


@helper
def solve_smooth(H: Array, g: Array, x: Array, l1: Array, signed: Array, spare: Array) -> None:
    _newton_step(H, None, g, spare)
    for j in range(len(x)):
        x[j] -= g[j]


@helper
def _move(H: Array, g: Array, x: Array, j: int, value: float) -> None:
    change, x[j] = value - x[j], value
    if change != 0:
        for i in range(len(x)):
            g[i] += change * H[j, i]


@helper
def _sweep(H: Array, g: Array, x: Array, l1: Array, signed: Array) -> bool:
    """One round of coordinate descent; says whether any sign changed."""
    changed = False
    for j in range(len(x)):
        # The margin keeps a tie, such as a duplicated column's, at zero.
        amount = l1[j] * (1 + 1e-9) if x[j] == 0 else l1[j]
        value = soft_threshold(x[j] * H[j, j] - g[j], amount, signed[j] > 0) / H[j, j]
        changed |= (value > 0) != (x[j] > 0) or (value < 0) != (x[j] < 0)
        _move(H, g, x, j, value)
    return changed


@helper
def _descend_on_support(
    H: Array, g: Array, x: Array, l1: Array, signed: Array, spare: Array
) -> bool:
    """Follow the Newton step of the non-zeros, each stopping at zero, while that helps.

    Says whether the whole step was taken with no sign at stake.
    """
    work, spare = carve(spare, (3, len(x)))
    step, bend, support = work[0], work[1], work[2].view(np.int64)
    n = 0
    for j in range(len(x)):
        if x[j] != 0 or (l1[j] == 0 and signed[j] == 0):
            support[n], step[n] = j, -g[j] - math.copysign(l1[j], x[j])
            n += 1
    _newton_step(H, support, step[:n], spare)
    for a in range(n):
        total = 0.0
        for b in range(n):
            total += H[support[a], support[b]] * step[b]
        bend[a] = total
    for stopped in range(n + 1):
        slope = curvature = 0.0
        reach, blocker = math.inf, -1
        for a in range(n):
            j = support[a]
            slope += step[a] * (g[j] + math.copysign(l1[j], x[j]))
            curvature += step[a] * bend[a]
            if step[a] * x[j] < 0 and l1[j] + signed[j] > 0 and -x[j] / step[a] < reach:
                reach, blocker = -x[j] / step[a], a
        length = max(-slope / curvature, 0.0) if curvature > 0 else 0.0
        for a in range(n):
            j, change = support[a], min(length, reach) * step[a]
            crosses = x[j] * (x[j] + change) < 0 and l1[j] + signed[j] > 0
            x[j] = 0.0 if crosses else x[j] + change
            g[j] += min(length, reach) * bend[a]
        if length <= reach:
            return stopped == 0
        x[support[blocker]] = 0.0
        for a in range(n):
            bend[a] -= H[support[blocker], support[a]] * step[blocker]
        step[blocker] = 0.0
    return False


@helper
def solve_sparse(H: Array, g: Array, x: Array, l1: Array, signed: Array, spare: Array) -> None:
    """Coordinate descent proposes the zeros, and Newton steps settle the rest."""
    work, spare = carve(spare, (2, len(x)))
    before, start_gradient = work[0], work[1]
    # The cap on rounds bounds the time; the callers iterate.
    for round_ in range(min(50, 2 + 10**10 // len(x) ** 3)):
        if not _sweep(H, g, x, l1, signed) and round_ > 0:
            break
        for _ in range(3):
            _sweep(H, g, x, l1, signed)
        for j in range(len(x)):
            before[j], start_gradient[j] = x[j], g[j]
        for _ in range(len(x)):
            if _descend_on_support(H, g, x, l1, signed, spare):
                break
        # Those steps kept g up to date on the support only.
        for j in range(len(x)):
            g[j] = start_gradient[j]
        for j in range(len(x)):
            _move(H, g, before, j, x[j])


@kernel
def sparse_minimum() -> Function:
    def run(
        H: Matrix, g: OutVector, x: OutVector, l1: Vector, signed: Vector, spare: OutVector
    ) -> None:
        solve_sparse(H, g, x, l1, signed, spare)

    return run
