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
    PRIOR,
    WEIGHT,
    calibrate,
    open_batch,
)

# The last axis of `memory`: the quadratic's gradient at the current weight, its
# curvature, and the largest square that the column has held.
GRADIENT, CURVATURE, PEAK = range(3)


@inline
def _settle(
    model: Array, memory: Array, c: int, j: int, l1: float, l2: float, signed: bool
) -> float:
    """Move a weight to the minimum of its memory and penalty; return 1 / curvature."""
    curvature, weight = memory[c, j, CURVATURE], model[c, j]
    inverse = 1 / (curvature + l2)
    moved = soft_threshold(curvature * weight - memory[c, j, GRADIENT], l1, signed) * inverse
    memory[c, j, GRADIENT] += curvature * (moved - weight)
    model[c, j] = moved
    return inverse


@inline
def _implicit_slopes(
    evaluate: Function, row: Array, curvatures: Array, weight: Array, first: int, group: int,
    shape: Array,
) -> None:  # fmt: skip
    """Solve a = slope(score - reach * a) for a group of outputs, by guarded Newton steps."""
    target, trial, score, reach, a, low, high = (
        row[0],
        row[1],
        row[2],
        row[3],
        row[4],
        row[5],
        row[6],
    )
    for c in range(first, first + group):
        a[c, 0], low[c, 0], high[c, 0] = 0.0, -math.inf, math.inf
    for _ in range(100 if group == 1 else 6):
        for c in range(first, first + group):
            trial[c, 0] = score[c, 0] - reach[c, 0] * a[c, 0]
        evaluate(target, trial, curvatures, weight, first, first + group, 1, shape)
        change = size = 0.0
        for c in range(first, first + group):
            now, excess = a[c, 0], trial[c, 0] - a[c, 0]
            # Twice its diagonal bounds the curvature of a softmax.
            moved = now + excess / (1 + min(group, 2) * curvatures[c, 0] * reach[c, 0])
            if group == 1:
                if excess > 0:
                    low[c, 0] = now
                else:
                    high[c, 0] = now
                if not low[c, 0] <= moved <= high[c, 0] or (
                    moved != now and (moved == low[c, 0] or moved == high[c, 0])
                ):
                    moved = 0.5 * (low[c, 0] + high[c, 0])
                if not math.isfinite(moved):
                    moved = now + math.copysign(abs(now) + 1 / reach[c, 0], excess)
            change += abs(moved - now)
            size += abs(moved)
            a[c, 0] = moved
        if change <= 0.03 * size:
            break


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
        if not math.isfinite(loss):
            return loss
        for c in range(k if decay < 1 else 0):
            for j in range(d + 1):
                memory[c, j, GRADIENT] *= decay
                memory[c, j, CURVATURE] *= decay
                # With its peak, the column's prior is restored when it is next seen.
                memory[c, j, PEAK] *= decay
        row, curvatures, weight = np.empty((7, k, 1)), np.empty((k + 2, 1)), np.empty(1)
        shapes, priors = np.empty((k, len(shape))), np.empty(k)
        for c in range(k):
            stiffness = calibrate(shape, tally, c - c % group, group, 100, shapes[c])
            priors[c] = (
                options[PRIOR] * stiffness * tally[WEIGHT] / tally[COUNT]
            )
        l1, l2 = options[L1] * tally[WEIGHT], options[L2] * tally[WEIGHT]
        signed, intercept = options[POSITIVE] > 0, options[INTERCEPT]

        for i in range(n):
            start, stop = span(X, i)
            norm = 1.0
            for p in range(start, stop):
                j, x = entry(X, i, p)
                norm += x * x / max(memory[0, j, PEAK], x * x, 1e-300)
            count += 1
            tally[NORM] += (norm - tally[NORM]) / count
            for c in range(k):
                prior = priors[c] * tally[NORM] ** options[6]
                if memory[c, d, CURVATURE] < 0.01 * priors[c]:
                    memory[c, d, CURVATURE] = 0.01 * priors[c]
                score, reach = model[c, d], intercept / memory[c, d, CURVATURE]
                for p in range(start, stop):
                    j, x = entry(X, i, p)
                    growth = prior * (x * x - memory[c, j, PEAK])
                    if growth > 0:
                        memory[c, j, PEAK] = x * x
                        memory[c, j, CURVATURE] += growth
                        # The prior pulls towards zero, but not against a finished fit.
                        memory[c, j, GRADIENT] += (1 - tally[FITTED]) * growth * model[c, j]
                    if x * x > 0:
                        reach += x * x * _settle(model, memory, c, j, l1, l2, signed)
                        score += x * model[c, j]
                row[0, c, 0], row[2, c, 0], row[3, c, 0] = targets[c, i], score, reach
            weight[0] = aged[i]
            for c in range(0, k, group):
                _implicit_slopes(evaluate, row, curvatures, weight, c, group, shapes[c])
            for c in range(k):
                slope, curvature = row[4, c, 0], curvatures[c, 0]
                # The row's evidence is shared among all of its weights.
                curvature /= 1 + options[7] * curvature * row[3, c, 0]
                for p in range(start, stop):
                    j, x = entry(X, i, p)
                    if x * x > 0:
                        memory[c, j, GRADIENT] += slope * x
                        _settle(model, memory, c, j, l1, l2, signed)
                        memory[c, j, CURVATURE] += curvature * x * x
                model[c, d] -= intercept * slope / memory[c, d, CURVATURE]
                memory[c, d, CURVATURE] += curvature

        # The penalty grows with the rows seen, also for the weights that were not touched.
        for c in range(k if l1 or l2 else 0):
            for j in range(d):
                if model[c, j] != 0 and memory[c, j, CURVATURE] > 0:
                    _settle(model, memory, c, j, l1, l2, signed)
        return loss

    return run
