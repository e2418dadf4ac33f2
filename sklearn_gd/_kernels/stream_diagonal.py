"""Streaming with one curvature per weight: each row takes an implicit step.

The memory of earlier rows is a separable quadratic. A row moves its weights to the
minimum of that memory plus its own loss, so no row can overshoot, whatever its weight
or norm. A prior in units of each column's largest value makes the steps free of units.
"""

import math
from typing import Any

import numpy as np

from .backend.scratch import carve
from .compiler import (
    Array,
    Flag,
    Function,
    Indices,
    Int,
    Matrix,
    OutMatrix,
    OutStack,
    OutVector,
    Rows,
    Vector,
    helper,
    inline,
    kernel,
)
from .quadratic import soft_threshold
from .rows import entry, span, unsigned
from .stream import (
    COUNT,
    FITTED,
    INTERCEPT,
    L1,
    L2,
    NORM,
    POSITIVE,
    SCALES,
    WEIGHT,
    batch_scratch,
    calibrate,
    open_batch,
)

# The last axis of `memory`: the quadratic's gradient at the current weight, its
# curvature, and the largest square that the column has held.
GRADIENT, CURVATURE, PEAK = range(3)
_WEIGHT = 3
# What is known of the current row, by output. A unit of slope moves a score by _REACH.
_TARGET, _SCORE, _REACH, _SLOPE, _TRIAL = range(5)
# With this prior, a new row's score varies by 1 / _PRIOR times the noise of one target.
_PRIOR = 0.1


def diagonal_scratch(n: int, k: int, longest: int) -> int:
    """The length of `spare` for k outputs and n rows, none with more than `longest` entries."""
    return batch_scratch(k, n) + 13 * k + 3 + (4 * k + 2) * longest


@inline
def _settled(weight: float, gradient: float, curvature: float, penalty: Any) -> tuple[float, float]:
    """A weight at the minimum of its memory and the penalty (l1, l2, signed), and the gradient."""
    l1, l2, signed = penalty
    moved = soft_threshold(curvature * weight - gradient, l1, signed) / (curvature + l2)
    moved = moved if curvature > 0 else weight
    return moved, gradient + curvature * (moved - weight)


@inline
def _scaled(penalty: Any, scales: Array | None, j: int) -> Any:
    if scales is None:
        return penalty
    return penalty[0] * scales[j], penalty[1] * scales[j] ** 2, penalty[2]


@inline
def _settle_all(model: Array, memory: Array, penalty: Any, scales: Array | None) -> None:
    """The penalty grows with the rows seen, also for the weights that no row touched."""
    for c in range(len(model)):
        for j in range(model.shape[1] - 1):
            model[c, j], memory[c, j, GRADIENT] = _settled(
                model[c, j],
                memory[c, j, GRADIENT],
                memory[c, j, CURVATURE],
                _scaled(penalty, scales, j),
            )


# A row's weights and their memory are gathered in `own`, by output, part and entry, so that
# the arithmetic on them runs on vectors.
@inline
def _gather(X: Rows, i: int, model: Array, memory: Array, values: Array, own: Array) -> None:
    start = span(X, i)[0]
    for c in range(len(own)):
        for q in range(len(values)):
            j, values[q] = entry(X, i, start + unsigned(q))
            own[c, _WEIGHT, q] = model[c, j]
            for part in range(3):
                own[c, part, q] = memory[c, j, part]


@inline
def _scatter(X: Rows, i: int, model: Array, memory: Array, own: Array) -> None:
    start = span(X, i)[0]
    for c in range(len(own)):
        for q in range(own.shape[2]):
            j = entry(X, i, start + unsigned(q))[0]
            model[c, j] = own[c, _WEIGHT, q]
            for part in range(3):
                memory[c, j, part] = own[c, part, q]


@helper
def _meet(
    values: Array, own: Array, prior: float, centred: float, penalty: Any, scales: Array | None
) -> Any:
    """Grow the prior of columns at a new peak; return the row's score, and its reach."""
    score = reach = 0.0
    for q in range(len(values)):
        x, weight, peak = values[q], own[_WEIGHT, q], own[PEAK, q]
        growth = prior * (x * x - peak) if x * x > peak else 0.0
        bend, gradient = own[CURVATURE, q] + growth, own[GRADIENT, q] + centred * growth * weight
        factors = _scaled(penalty, scales, q)
        weight, own[GRADIENT, q] = _settled(weight, gradient, bend, factors)
        own[_WEIGHT, q], own[CURVATURE, q], own[PEAK, q] = weight, bend, max(x * x, peak)
        score += x * weight
        reach += x * x / (bend + factors[1]) if bend > 0 else 0.0
    return score, reach


@helper
def _learn(
    values: Array, own: Array, slope: float, curvature: float, penalty: Any, scales: Array | None
) -> None:
    for q in range(len(values)):
        x, bend = values[q], own[CURVATURE, q]
        own[_WEIGHT, q], own[GRADIENT, q] = _settled(
            own[_WEIGHT, q], own[GRADIENT, q] + slope * x, bend, _scaled(penalty, scales, q)
        )
        own[CURVATURE, q] = bend + curvature * x * x


@inline
def _implicit_slopes(
    evaluate: Function, row: Array, curvatures: Array, weight: Array, first: int, last: int,
    shape: Array,
) -> None:  # fmt: skip
    """Scale a group's slopes down to those that hold at the end of the step they cause.

    The factor, between 0 and 1, comes from Newton steps guarded by bisection.
    """
    share, low, high = 0.0, 0.0, 1.0
    for attempt in range(400):
        for c in range(first, last):
            move = share * row[_REACH, c, 0] * row[_SLOPE, c, 0] if attempt else 0.0
            row[_TRIAL, c, 0] = row[_SCORE, c, 0] - move
        evaluate(row[_TARGET], row[_TRIAL], curvatures, weight, first, last, 1, shape)
        size = found = bend = 0.0
        for c in range(first, last):
            if not attempt:
                row[_SLOPE, c, 0] = min(max(row[_TRIAL, c, 0], -1e100), 1e100)
            move = row[_REACH, c, 0] * row[_SLOPE, c, 0]
            size += move * row[_SLOPE, c, 0]
            found += move * row[_TRIAL, c, 0]
            bend += move * move * curvatures[c, 0]
        excess = found - share * size
        if abs(excess) <= 0.03 * share * size or high - low <= 0.01 * low:
            break
        low, high = (share, high) if excess > 0 else (low, share)
        share += excess / (size + bend)
        if not low < share <= high or (attempt > 2 and attempt % 2):
            share = math.sqrt(low * high) if low else high / 4
    for c in range(first, last):
        row[_SLOPE, c, 0] *= share


@kernel
def absorb_rows(evaluate: Function, scaled: bool) -> Function:
    def run(
        X: Rows, y: Matrix, weights: Vector, labelled: Flag, columns: Indices,
        group: Int, shape: Vector, options: Vector, model: OutMatrix, tally: OutVector,
        memory: OutStack, spare: OutVector,
    ) -> float:  # fmt: skip
        """Learn from rows in turn. Returns their summed loss from before any was learned."""
        n, k, d = len(y), len(columns), unsigned(model.shape[1] - 1)
        count = tally[COUNT]
        loss, decay, targets, aged, spare = open_batch(
            evaluate, X, y, weights, labelled, columns, group, shape, options, model, tally, spare
        )
        if math.isnan(loss):
            return loss
        penalty = options[L1] * tally[WEIGHT], options[L2] * tally[WEIGHT], options[POSITIVE] > 0
        # The peaks decay too, so a column's prior is restored when it is next seen.
        for p in range(memory.size if decay < 1 else 0):
            memory.flat[p] *= decay
        row, spare = carve(spare, (5, k, 1))
        curvatures, spare = carve(spare, (k + 2, 1))
        shapes, spare = carve(spare, (k, len(shape)))
        priors, spare = carve(spare, (k,))
        weight, spare = carve(spare, (1,))
        for c in range(k):
            stiffness = calibrate(shape, tally, c - c % group, group, 100, shapes[c])
            priors[c] = _PRIOR * stiffness * tally[WEIGHT] / tally[COUNT]
        intercept = options[INTERCEPT]
        centred = 1 - tally[FITTED]  # The prior pulls to zero, but not against a finished fit.

        for i in range(n):
            start, stop = span(X, i)
            values, rest = carve(spare, (np.int64(stop - start),))
            own, rest = carve(rest, (k, 4, len(values)))
            gathered, _ = carve(rest, values.shape)
            for q in range(len(values) if scaled else 0):
                gathered[q] = options[SCALES:][entry(X, i, start + unsigned(q))[0]]
            scales = gathered if scaled else None
            _gather(X, i, model, memory, values, own)
            norm = 1.0
            for q in range(len(values)):
                square, peak = values[q] * values[q], own[0, PEAK, q] + 1e-300
                norm += square / peak if square < peak else 1.0
            count += 1
            tally[NORM] += (norm - tally[NORM]) / count
            for c in range(k):
                memory[c, d, CURVATURE] = max(memory[c, d, CURVATURE], 0.01 * priors[c])
                prior = priors[c] * tally[NORM]
                score, reach = _meet(values, own[c], prior, centred, penalty, scales)
                row[_TARGET, c, 0], row[_SCORE, c, 0] = targets[c, i], score + model[c, d]
                row[_REACH, c, 0] = reach + intercept / memory[c, d, CURVATURE]
            weight[0] = aged[i]
            for c in range(0, k, group):
                _implicit_slopes(evaluate, row, curvatures, weight, c, c + group, shapes[c])
            for c in range(k):
                slope, curvature = row[_SLOPE, c, 0], curvatures[c, 0]
                # The row's evidence is shared among all of its weights.
                curvature /= 1 + curvature * row[_REACH, c, 0]
                _learn(values, own[c], slope, curvature, penalty, scales)
                model[c, d] -= intercept * slope / memory[c, d, CURVATURE]
                memory[c, d, CURVATURE] += curvature
            _scatter(X, i, model, memory, own)

        _settle_all(model, memory, penalty, options[SCALES:] if scaled else None)
        for c in range(k):
            loss += 0.0 * (model[c, d] + memory[c, d, CURVATURE])  # Overflow shows.
        return loss

    return run
