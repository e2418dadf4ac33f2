"""Streaming with one curvature per weight: each row takes an implicit step.

The memory of earlier rows is a separable quadratic. A row moves its weights to the
minimum of that memory plus its own loss, so no row can overshoot, whatever its weight
or norm. A prior in units of each column's largest value makes the steps free of units.
"""

import math

import numpy as np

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
    inline,
    kernel,
)
from .quadratic import soft_threshold
from .rows import entry, span
from .stream import (
    COUNT,
    FITTED,
    INTERCEPT,
    L1,
    L2,
    NORM,
    POSITIVE,
    WEIGHT,
    calibrate,
    open_batch,
)

# The last axis of `memory`: the quadratic's gradient at the current weight, its
# curvature, and the largest square that the column has held.
GRADIENT, CURVATURE, PEAK = range(3)
# What is known of the current row, by output. A unit of slope moves a score by _REACH.
_TARGET, _SCORE, _REACH, _SLOPE, _TRIAL = range(5)
# With this prior, a new row's score varies by 1 / _PRIOR times the noise of one target.
_PRIOR = 0.1


@inline
def _settle(
    model: Array, memory: Array, c: int, j: int, push: float, l1: float, l2: float, signed: bool
) -> float:
    """Move a weight to the minimum of its memory and penalty; return 1 / curvature.

    `push` is first added to the memory's gradient.
    """
    curvature, weight, gradient = (
        memory[c, j, CURVATURE],
        model[c, j],
        memory[c, j, GRADIENT] + push,
    )
    inverse = 1 / (curvature + l2) if curvature > 0 else 0.0
    moved = soft_threshold(curvature * weight - gradient, l1, signed) * inverse
    moved = moved if curvature > 0 else weight
    model[c, j], memory[c, j, GRADIENT] = moved, gradient + curvature * (moved - weight)
    return inverse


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
def absorb_rows(evaluate: Function) -> Function:
    def run(
        X: Rows, y: Matrix, weights: Vector, labelled: Flag, columns: Indices,
        group: Int, shape: Vector, options: Vector, model: OutMatrix, tally: OutVector,
        memory: OutStack,
    ) -> float:  # fmt: skip
        """Learn from rows in turn. Returns their summed loss from before any was learned."""
        n, k, d = len(y), len(columns), model.shape[1] - 1
        count = tally[COUNT]
        loss, decay, targets, aged = open_batch(
            evaluate, X, y, weights, labelled, columns, group, shape, options, model, tally
        )
        if math.isnan(loss):
            return loss
        for c in range(k if decay < 1 else 0):
            for j in range(d + 1):
                memory[c, j, GRADIENT] *= decay
                memory[c, j, CURVATURE] *= decay
                # With its peak, the column's prior is restored when it is next seen.
                memory[c, j, PEAK] *= decay
        row, curvatures, weight = np.empty((5, k, 1)), np.empty((k + 2, 1)), np.empty(1)
        shapes, priors = np.empty((k, len(shape))), np.empty(k)
        for c in range(k):
            stiffness = calibrate(shape, tally, c - c % group, group, 100, shapes[c])
            priors[c] = _PRIOR * stiffness * tally[WEIGHT] / tally[COUNT]
        l1, l2 = options[L1] * tally[WEIGHT], options[L2] * tally[WEIGHT]
        signed, intercept = options[POSITIVE] > 0, options[INTERCEPT]
        centred = 1 - tally[FITTED]  # The prior pulls to zero, but not against a finished fit.

        for i in range(n):
            start, stop = span(X, i)
            norm = 1.0
            for p in range(start, stop):
                j, x = entry(X, i, p)
                norm += x * x / max(memory[0, j, PEAK], x * x, 1e-300)
            count += 1
            tally[NORM] += (norm - tally[NORM]) / count
            for c in range(k):
                prior = priors[c] * tally[NORM]
                memory[c, d, CURVATURE] = max(memory[c, d, CURVATURE], 0.01 * priors[c])
                score, reach = model[c, d], intercept / memory[c, d, CURVATURE]
                for p in range(start, stop):
                    j, x = entry(X, i, p)
                    peak = memory[c, j, PEAK]
                    growth = prior * max(x * x - peak, 0.0)
                    memory[c, j, PEAK] = max(x * x, peak)
                    memory[c, j, CURVATURE] += growth
                    push = centred * growth * model[c, j]
                    reach += x * x * _settle(model, memory, c, j, push, l1, l2, signed)
                    score += x * model[c, j]
                row[_TARGET, c, 0], row[_SCORE, c, 0] = targets[c, i], score
                row[_REACH, c, 0] = reach
            weight[0] = aged[i]
            for c in range(0, k, group):
                _implicit_slopes(evaluate, row, curvatures, weight, c, c + group, shapes[c])
            for c in range(k):
                slope, curvature = row[_SLOPE, c, 0], curvatures[c, 0]
                # The row's evidence is shared among all of its weights.
                curvature /= 1 + curvature * row[_REACH, c, 0]
                for p in range(start, stop):
                    j, x = entry(X, i, p)
                    _settle(model, memory, c, j, slope * x, l1, l2, signed)
                    memory[c, j, CURVATURE] += curvature * x * x
                model[c, d] -= intercept * slope / memory[c, d, CURVATURE]
                memory[c, d, CURVATURE] += curvature

        # The penalty grows with the rows seen, also for the weights that were not touched.
        for c in range(k if l1 or l2 else 0):
            for j in range(d):
                _settle(model, memory, c, j, 0.0, l1, l2, signed)
        for c in range(k):
            loss += 0.0 * (model[c, d] + memory[c, d, CURVATURE])  # Overflow shows.
        return loss

    return run
