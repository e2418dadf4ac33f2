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
from .rows import Columns, column, unsigned

# The multiply-adds that one round may spend on dropping weights, so that Ctrl-C is felt.
_ROUND_WORK = 2 * 10**8
# A factorisation does this many multiply-adds in the time that a sweep does one.
_BLAS_SPEED = 8
# Callers iterate, so a solve that has not settled by then can stop.
MAX_ROUNDS = 50


def solver_scratch(n: int) -> int:
    """The length of `spare` that a problem with n unknowns needs."""
    return n * (n + 6) + 3


@inline
def soft_threshold(value: float, amount: float, non_negative: bool) -> float:
    """Move `value` towards zero by `amount`, and stop there."""
    return max(value - amount, 0.0) + (0.0 if non_negative else min(value + amount, 0.0))


@helper
def _factorise_on(H: Array, support: Columns, factor: Array, spare: Array) -> None:
    """The Cholesky factor of H on the support, damped if rounding demands."""
    for attempt in range(18):
        for a in range(len(factor)):
            i = column(support, a)
            for b in range(a + 1):
                factor[a, b] = H[i, column(support, b)]
            if attempt:
                factor[a, a] *= 1 + 10.0 ** (attempt - 15.0)
        if len(factor) == 0 or factorise(factor, spare):
            break


@helper
def solve_smooth(H: Array, g: Array, x: Array, l1: Array, signed: Array, spare: Array) -> None:
    factor, spare = carve(spare, H.shape)
    _factorise_on(H, None, factor, spare)
    substitute(factor, g)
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
def _drop(factor: Array, q: int, rotations: Array) -> None:
    """Make a Cholesky factor that of its matrix with the identity's row and column q."""
    for b in range(q):
        factor[q, b] = 0.0
    factor[q, q] = 1.0
    for a in range(q + 1, len(factor)):
        carried, factor[a, q] = factor[a, q], 0.0
        for b in range(unsigned(q + 1), unsigned(a)):
            cosine, sine, entry = rotations[0, b], rotations[1, b], factor[a, b]
            factor[a, b], carried = cosine * entry + sine * carried, cosine * carried - sine * entry
        length = math.sqrt(factor[a, a] ** 2 + carried**2)
        rotations[0, a], rotations[1, a] = factor[a, a] / length, carried / length
        factor[a, a] = length


@helper
def _settle_support(H: Array, g: Array, x: Array, l1: Array, signed: Array, spare: Array) -> bool:
    """Follow the Newton step of the non-zeros, dropping each that reaches zero on the way.

    Says whether it got to the end.
    """
    work, spare = carve(spare, (6, len(x)))
    pull, step, moved, support, n = work[0], work[1], work[2], work[3].view(np.int64), 0
    for j in range(len(x)):
        if x[j] != 0 or (l1[j] == 0 and signed[j] == 0):
            support[n], pull[n], moved[n] = j, -g[j] - math.copysign(l1[j], x[j]), x[j]
            n += 1
    factor, spare = carve(spare, (n, n))
    _factorise_on(H, support, factor, spare)
    blocker = -1
    for _ in range(2 + _ROUND_WORK // (n * n + 1)):
        for a in range(n):
            step[a] = pull[a]
        substitute(factor, step[:n])
        length, blocker = 1.0, -1
        for a in range(n):
            held = l1[support[a]] + signed[support[a]] > 0
            if held and step[a] * x[support[a]] < 0 and abs(moved[a]) < length * abs(step[a]):
                length, blocker = abs(moved[a] / step[a]), a
        for a in range(n):
            moved[a] += length * step[a]
            pull[a] *= 1 - length
        if blocker < 0:
            break
        moved[blocker] = pull[blocker] = 0.0
        _drop(factor, blocker, work[4:])
    for a in range(n):
        j = support[a]
        _move(H, g, x, j, max(moved[a], 0.0) if signed[j] else moved[a])
    return blocker < 0


@helper
def _round(H: Array, g: Array, x: Array, l1: Array, signed: Array, spare: Array) -> bool:
    """Coordinate descent proposes the zeros, and Newton steps settle the rest.

    Says whether x is the minimum.
    """
    size = 0
    for j in range(len(x)):
        size += x[j] != 0
    # The sweeps may cost as much as the factorisation that follows.
    for _ in range(4 + size * size // (6 * _BLAS_SPEED * len(x))):
        if not _sweep(H, g, x, l1, signed):
            break
    settled = _settle_support(H, g, x, l1, signed, spare)
    return not _sweep(H, g, x, l1, signed) and settled


@helper
def solve_sparse(H: Array, g: Array, x: Array, l1: Array, signed: Array, spare: Array) -> None:
    for _ in range(MAX_ROUNDS):
        if _round(H, g, x, l1, signed, spare):
            break


@kernel
def sparse_round() -> Function:
    def run(
        H: Matrix, g: OutVector, x: OutVector, l1: Vector, signed: Vector, spare: OutVector
    ) -> bool:
        """One round of `solve_sparse`; says whether it was the last."""
        return _round(H, g, x, l1, signed, spare)

    return run
