"""Streaming with one curvature per weight: each row takes an implicit step.

The memory of earlier rows is a separable quadratic. A row moves its weights to the
minimum of that memory plus its own loss, so no row can overshoot, whatever its weight
or norm.
"""

import math
from typing import NamedTuple

import numpy as np

from .backend.scratch import carve
from .compiler import (
    Array,
    Function,
    Matrix,
    OutMatrix,
    OutVector,
    Rows,
    Vector,
    helper,
    inline,
    kernel,
)
from .quadratic import soft_threshold
from .rows import entry, span, unsigned
from .stream import PackedRule, Rule, Terms, stiffness_of, terms_of

# The intercept's curvature is at least that of so many rows.
_LEAST_MASS = 1e-3


class _Row(NamedTuple):
    """What is known of the current row, by output. A unit of slope moves a score by `reach`."""

    target: Array
    score: Array
    reach: Array
    slope: Array
    trial: Array
    curvature: Array
    weight: Array


class _Cell(NamedTuple):
    """The fields of a weight's cell, which has a cache line to itself while rows are learned."""

    weight: int = 0
    gradient: int = 1
    curvature: int = 2
    ridge: int = 3


_CELL = _Cell()


def diagonal_scratch(k: int, width: int) -> int:
    """The length of `spare` for a model of this shape."""
    return 6 * k + 3 + len(_CELL) * k * width


@inline
def _inverse(cells: Array, j: int) -> float:
    total = cells[j, _CELL.curvature] + cells[j, _CELL.ridge]
    return 1 / total if total > 0 else 0.0


@inline
def _settle(cells: Array, j: int, slope: float, l1: float, signed: bool) -> None:
    """Add a slope, and move a weight to the minimum of its memory and its penalty."""
    weight, bend = cells[j, _CELL.weight], cells[j, _CELL.curvature]
    gradient, inverse = cells[j, _CELL.gradient] + slope, _inverse(cells, j)
    moved = soft_threshold(bend * weight - gradient, l1, signed) * inverse if inverse else weight
    cells[j, _CELL.weight], cells[j, _CELL.gradient] = moved, gradient + bend * (moved - weight)


@helper
def _fill(
    cells: Array, own: tuple[Array, Array, Array], terms: Terms, rule: Rule, stiffness: float
) -> None:
    """Age one output's memory. The penalty has grown, also for weights that no row touches."""
    model, gradient, diagonal = own
    d, left = len(model) - 1, rule.decay * rule.fresh
    for j in range(unsigned(d + 1)):
        cells[j, _CELL.weight], cells[j, _CELL.gradient] = model[j], rule.decay * gradient[j]
        cells[j, _CELL.curvature] = max(left * diagonal[j], stiffness * terms.floor[j])
        cells[j, _CELL.ridge] = terms.l2[j] + stiffness * terms.prior[j]
    for j in range(unsigned(d)):
        _settle(cells, j, 0.0, terms.l1[j], rule.positive)
    least = _LEAST_MASS * stiffness * rule.weight / rule.rows
    cells[d, _CELL.curvature] = max(cells[d, _CELL.curvature], least)


@helper
def _meet(X: Rows, i: int, cells: Array, intercept: bool) -> tuple[float, float]:
    """A row's score, and its reach."""
    d = len(cells) - 1
    score, reach = cells[d, _CELL.weight], intercept * _inverse(cells, d)
    start, stop = span(X, i)
    for p in range(start, stop):
        j, x = entry(X, i, p)
        score += x * cells[j, _CELL.weight]
        reach += x * x * _inverse(cells, j)
    return score, reach


@helper
def _learn(X: Rows, i: int, cells: Array, slope: float, bend: float, l1: Array, rule: Rule) -> None:
    start, stop = span(X, i)
    for p in range(start, stop):
        j, x = entry(X, i, p)
        _settle(cells, j, slope * x, l1[j] if rule.l1 else 0.0, rule.positive)
        cells[j, _CELL.curvature] += bend * x * x
    d = len(cells) - 1
    cells[d, _CELL.weight] -= rule.intercept * slope * _inverse(cells, d)
    cells[d, _CELL.curvature] += bend


@inline
def _implicit_slopes(evaluate: Function, row: _Row, first: int, last: int, shape: Array) -> None:
    """Scale a group's slopes down to those that hold at the end of the step they cause.

    The factor, between 0 and 1, comes from Newton steps guarded by bisection.
    """
    share, low, high, curvatures = 0.0, 0.0, 1.0, row.curvature
    for attempt in range(400):
        for c in range(first, last):
            move = share * row.reach[c, 0] * row.slope[c, 0] if attempt else 0.0
            row.trial[c, 0] = row.score[c, 0] - move
        evaluate(row.target, row.trial, curvatures, row.weight, first, last, 1, shape)
        size = found = bend = 0.0
        for c in range(first, last):
            if not attempt:
                row.slope[c, 0] = min(max(row.trial[c, 0], -1e100), 1e100)
            move = row.reach[c, 0] * row.slope[c, 0]
            size += move * row.slope[c, 0]
            found += move * row.trial[c, 0]
            bend += move * move * curvatures[c, 0]
        excess = found - share * size
        if abs(excess) <= 0.03 * share * size or high - low <= 0.01 * low:
            break
        low, high = (share, high) if excess > 0 else (low, share)
        share += excess / (size + bend)
        if not low < share <= high or (attempt > 2 and attempt % 2):
            share = math.sqrt(low * high) if low else high / 4
    for c in range(first, last):
        row.slope[c, 0] *= share


@kernel
def absorb_rows(evaluate: Function) -> Function:
    def run(
        X: Rows,
        targets: Matrix,
        weights: Vector,
        packed_rule: PackedRule,
        levels: Matrix,
        table: Matrix,
        shapes: Matrix,
        model: OutMatrix,
        gradient: OutMatrix,
        diagonal: OutMatrix,
        spare: OutVector,
    ) -> float:
        """Learn from rows in turn. Returns NaN after an overflow."""
        rule, terms, (k, width) = Rule(*packed_rule), terms_of(table), model.shape
        cells, spare = carve(spare, (k, np.int64(width), len(_CELL)))
        own, spare = carve(spare, (5, k, 1))
        curvatures, spare = carve(spare, (k + 2, 1))
        row = _Row(own[0], own[1], own[2], own[3], own[4], curvatures, spare[:1])
        for c in range(k):
            stiffness = stiffness_of(levels, c, rule.group)
            _fill(cells[c], (model[c], gradient[c], diagonal[c]), terms, rule, stiffness)
        for i in range(len(weights)):
            row.weight[0] = weights[i]
            for c in range(k):
                row.target[c, 0] = targets[c, i]
                row.score[c, 0], row.reach[c, 0] = _meet(X, i, cells[c], rule.intercept)
            for c in range(0, k, rule.group):
                _implicit_slopes(evaluate, row, c, c + rule.group, shapes[c])
            for c in range(k):
                # The row's evidence is shared among all of its weights.
                bend = curvatures[c, 0] / (1 + curvatures[c, 0] * row.reach[c, 0])
                _learn(X, i, cells[c], row.slope[c, 0], bend, terms.l1, rule)
        check = 0.0
        for c in range(k):
            for j in range(width):
                model[c, j], gradient[c, j] = cells[c, j, _CELL.weight], cells[c, j, _CELL.gradient]
                diagonal[c, j] = cells[c, j, _CELL.curvature]
            check += 0.0 * (model[c, width - 1] + diagonal[c, width - 1])
        return check

    return run
