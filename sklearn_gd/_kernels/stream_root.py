"""Streaming least squares with a triangular factor, which keeps twice a matrix's digits.

For the centred rows so far, X = Q R. Row j of `factor` is column j of R, and each row after
those is Q' times one output's residuals at the current model. New rows come transposed
in the same way: their columns, then their residuals.
"""

import functools
import math
from typing import NamedTuple

from .backend.lapack import PANEL, add_gram, reflect_rows
from .backend.scratch import carve, copy
from .compiler import (
    Array,
    Flag,
    Function,
    Matrix,
    OutMatrix,
    OutVector,
    Vector,
    helper,
    kernel,
)
from .quadratic import solve_sparse, solver_scratch
from .rows import dot, unsigned
from .stream import PackedRule, Rule, Terms, terms_of
from .stream_matrix import DAMPING

# Up to this width, plain loops on rows that stay in the fastest cache beat LAPACK.
_NARROW = 48
# The rows folded in at a time.
_TILE = 256
# Ballast is added with this much to spare, so that it is seldom due.
_MARGIN = 8.0


class _State(NamedTuple):
    model: Array
    centre: Array
    factor: Array


@functools.lru_cache
def root_scratch(k: int, d: int, constrained: bool) -> int:
    """The length of `spare` for a factor with k outputs."""
    solving = 2 * d * d + 2 * d + solver_scratch(d) if constrained else 0
    return (d + k + 1) * (_TILE + 2 * PANEL + 4) + k * d + 16 + solving


@helper
def fold(factor: Array, first: int, rows: Array, spare: Array) -> None:
    """Add rows that are zero before column `first`, by Householder reflections."""
    (size, d), n = factor.shape, rows.shape[1]
    if d - first > _NARROW:
        reflect_rows(factor, first, rows, spare)
        return
    for j in range(unsigned(first), unsigned(d)):
        pivot, squares = factor[j, j], 0.0
        for i in range(n):
            squares += rows[j, i] * rows[j, i]
        if squares == 0:
            continue
        length = -math.copysign(math.sqrt(pivot * pivot + squares), pivot)
        head = pivot - length
        factor[j, j], gain = length, 1 / (length * head)
        own, other = rows[j], j + unsigned(1)
        # Two columns at a time halve the loads, and the waits for a sum.
        while n > 1 and other + unsigned(1) < unsigned(size):
            next_one = other + unsigned(1)
            a, b = rows[other], rows[next_one]
            one, two = head * factor[other, j], head * factor[next_one, j]
            for i in range(n):
                one += own[i] * a[i]
                two += own[i] * b[i]
            one, two = gain * one, gain * two
            for i in range(n):
                a[i] += one * own[i]
                b[i] += two * own[i]
            factor[other, j] += one * head
            factor[next_one, j] += two * head
            other += unsigned(2)
        for last in range(other, unsigned(size)):
            product = head * factor[last, j] + own[0] * rows[last, 0]
            for i in range(1, n):
                product += own[i] * rows[last, i]
            product *= gain
            rows[last, 0] += product * own[0]
            for i in range(1, n):
                rows[last, i] += product * own[i]
            factor[last, j] += product * head


@helper
def _fold_diagonal(factor: Array, squares: Array, model: Array, spare: Array) -> None:
    """Add a row for each column with a square. They pull `model` to zero, unless it is empty."""
    (size, d), first = factor.shape, 0
    while first < d:
        count, stop = 0, first
        while stop < d and count < _TILE:
            count, stop = count + (squares[stop] > 0), stop + 1
        if count:
            rows, rest = carve(spare, (size, count))
            for p in range(rows.size):
                rows.flat[p] = 0.0
            i = 0
            for j in range(first, stop):
                if squares[j] > 0:
                    rows[j, i] = root = math.sqrt(squares[j])
                    for c in range(len(model)):
                        rows[d + c, i] = -root * model[c, j]
                    i += 1
            fold(factor, first, rows, rest)
        first = stop


@helper
def _age(factor: Array, ballast: Array, decay: float) -> None:
    root = math.sqrt(decay)
    for a in range(len(factor)):
        for j in range(min(a + 1, len(ballast))):
            factor[a, j] *= root
    for j in range(len(ballast)):
        ballast[j] *= decay


@helper
def _hold(factor: Array, ballast: Array, needed: Array, spare: Array) -> None:
    """Add to the diagonal what holds a weight where it is, if the rows say nothing of it."""
    for j in range(len(ballast)):
        ballast[j] += needed[j]
        if factor[j, j] == 0:  # Then the whole row of R is, and the new row can take its place.
            factor[j, j], needed[j] = math.sqrt(needed[j]), 0.0
    _fold_diagonal(factor, needed, factor[:0], spare)


@helper
def _substitute(factor: Array, steps: Array) -> None:
    """Write the steps that leave no residuals."""
    d = factor.shape[1]
    for c in range(len(steps)):
        step = steps[c]
        copy(factor[d + c], step)
        for j in range(d - 1, -1, -1):
            value = step[j] = step[j] / factor[j, j] if factor[j, j] else 0.0
            for i in range(j):
                step[i] -= value * factor[j, i]


@helper
def _constrained_steps(
    factor: Array, model: Array, terms: Terms, positive: bool, steps: Array, spare: Array
) -> None:
    d = factor.shape[1]
    upper, spare = carve(spare, (d, d))
    matrix, spare = carve(spare, (d, d))
    work, spare = carve(spare, (2, d))
    gradient, signed = work[0], work[1]
    for j in range(d):
        for i in range(d):
            upper[i, j], matrix[i, j] = factor[j, i], 0.0
    add_gram(1.0, upper, 0, d, matrix, spare)
    for j in range(d):
        for i in range(j):
            matrix[i, j] = matrix[j, i]
        diagonal = (matrix[j, j] + terms.l2[j]) * (1 + DAMPING)
        matrix[j, j], signed[j] = diagonal if diagonal > 0 else 1.0, positive
    for c in range(len(model)):
        for j in range(d):
            steps[c, j] = model[c, j]
            gradient[j] = terms.l2[j] * model[c, j] - dot(factor, j, factor, d + c)
        solve_sparse(matrix, gradient, steps[c], terms.l1[:d], signed, spare)
        for j in range(d):
            steps[c, j] -= model[c, j]


@helper
def _advance(factor: Array, centre: Array, model: Array, steps: Array) -> None:
    """Take steps that leave the score at the centre as it is."""
    d = len(centre)
    for c in range(len(model)):
        for j in range(d):
            step = steps[c, j]
            model[c, j] += step
            model[c, d] -= step * centre[j]
            for i in range(j + 1):
                factor[d + c, i] -= step * factor[j, i]


@helper
def _fold_chunk(chunk: tuple[Array, Array, Array], rule: Rule, state: _State, spare: Array) -> None:
    """Fold rows into the factor, and move the intercepts to their best values."""
    (X, targets, weights), (model, centre, factor) = chunk, state
    k, (n, d) = len(model), X.shape
    shift, spare = carve(spare, (d + k,))
    origin, known = centre.reshape(1, d), rule.weight
    for i in range(n):
        known -= weights[i]
    known = known if known > 1e-12 * rule.weight else 0.0
    for c in range(k):
        model[c, d] += dot(origin, 0, model, c)
    for top in range(0, n, _TILE):
        tile_weights, part = weights[top : top + _TILE], X[top : top + _TILE]
        rows, rest = carve(spare[_TILE:], (d + k, len(tile_weights)))
        roots, total = spare[: len(tile_weights)], known
        for i in range(len(tile_weights)):
            total += tile_weights[i]
            roots[i] = math.sqrt(tile_weights[i])
        for i in range(len(tile_weights)):
            for j in range(d):
                rows[j, i] = part[i, j] - centre[j]
        for c in range(k):
            residuals, given = rows[d + c], targets[c, top:]
            for i in range(len(tile_weights)):
                residuals[i] = given[i] - model[c, d]
            for j in range(d):
                weight, column = model[c, j], rows[j]
                for i in range(len(tile_weights)):
                    residuals[i] -= weight * column[i]
        # Rows about this point between the two means add just what the scatter gains.
        share = rule.intercept / total if total else 0.0
        between = 1 / (1 + math.sqrt(known * share))
        for j in range(d + k):
            mean, column = 0.0, rows[j]
            for i in range(len(tile_weights)):
                mean += tile_weights[i] * column[i]
            shift[j] = mean = mean * share
            for i in range(len(tile_weights)):
                column[i] = roots[i] * (column[i] - between * mean)
        fold(factor, 0, rows, rest)
        for c in range(k):
            model[c, d] += shift[d + c]
        for j in range(d):
            moved = centre[j] + shift[j]
            for c in range(k):
                model[c, d] += model[c, j] * (moved - centre[j])
            centre[j] = moved
        known = total
    for c in range(k):
        model[c, d] -= dot(origin, 0, model, c)


@kernel
def absorb_squares(constrained: bool) -> Function:
    def run(
        X: Matrix,
        targets: Matrix,
        weights: Vector,
        packed_rule: PackedRule,
        table: Matrix,
        model: OutMatrix,
        centre: OutVector,
        factor: OutMatrix,
        ballast: OutVector,
        penalised: OutMatrix,
        solve: Flag,
        spare: OutVector,
    ) -> float:
        """Fold a chunk in and, with `solve`, move to the optimum. Returns NaN after an overflow.

        Unless it is empty, `penalised` then receives the factor with the ridge folded in.
        """
        rule, terms, k, d = Rule(*packed_rule), terms_of(table), len(model), len(centre)
        needed, spare = carve(spare, (d,))
        if rule.decay < 1:
            _age(factor, ballast, rule.decay)
        for j in range(d):
            needed[j] = _MARGIN * terms.resolution[j] if ballast[j] < terms.resolution[j] else 0.0
        _hold(factor, ballast, needed, spare)
        _fold_chunk((X, targets, weights), rule, _State(model, centre, factor), spare)
        if rule.decay < 1:
            for j in range(d):
                needed[j] = max(terms.floor[j] - dot(factor, j, factor, j), 0.0)
            _hold(factor, ballast, needed, spare)
        if not solve:
            return 0.0
        steps, spare = carve(spare, (k, d))
        if constrained:
            _constrained_steps(factor, model, terms, rule.positive, steps, spare)
        elif penalised.size:
            copy(factor, penalised)
            _fold_diagonal(penalised, terms.l2, model, spare)
            _substitute(penalised, steps)
        else:
            _substitute(factor, steps)
        _advance(factor, centre, model, steps)
        check = 0.0
        for c in range(k):
            check += 0.0 * model[c, d]
        return check

    return run


@kernel
def fold_rows() -> Function:
    def run(factor: OutMatrix, rows: OutMatrix, spare: OutVector) -> None:
        """`fold`, for NumPy code."""
        fold(factor, 0, rows, spare)

    return run
