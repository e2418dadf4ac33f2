"""Streaming with a curvature matrix: each batch takes damped Newton steps.

The memory of earlier rows is a quadratic: its gradient at the current model, and its
curvature. Both are kept with the columns centred on their running mean. The curvature
has one block for each output, or one block for all the outputs of a softmax.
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
    Vector,
    helper,
    inline,
    kernel,
)
from .lapack import add_gram
from .rows import combine_rows, dot, inner_products
from .stream import COUNT, FITTED, INTERCEPT, L1, L2, POSITIVE, PRIOR, WEIGHT, calibrate, open_batch

_MAX_STEPS = 40


@helper
def _recentre(
    X: Array, aged: Array, decay: float, tally: Array, options: Array, moments: Array,
    gradient: Array, hessian: Array, rows: Array, shift: Array,
) -> None:  # fmt: skip
    """Age the memory, move it to the new mean, and write the centred batch to `rows`."""
    n, d = X.shape
    mean, scatter = moments[0], moments[1]
    batch_weight = 0.0
    for j in range(d + 1):
        shift[j] = 0.0
    for i in range(n):
        batch_weight += aged[i]
        share = options[INTERCEPT] * aged[i] / tally[WEIGHT]
        for j in range(d):
            shift[j] += share * (X[i, j] - mean[j])
    for j in range(d):
        moved = mean[j] + shift[j]
        mean[j], shift[j] = moved, moved - mean[j]
        scatter[j] = decay * scatter[j] + (tally[WEIGHT] - batch_weight) * shift[j] ** 2
    for i in range(n):
        rows[i, d], weight = options[INTERCEPT], aged[i]
        for j in range(d):
            rows[i, j] = X[i, j] - mean[j]
            scatter[j] += weight * rows[i, j] * rows[i, j]
    for c in range(len(gradient)):
        last = gradient[c, d]
        for j in range(d + 1):
            gradient[c, j] = decay * (gradient[c, j] - shift[j] * last)
    size = hessian.shape[1]
    for b in range(len(hessian)):
        for corner in range(0, size, d + 1):
            for a in range(d):
                row, pivot, factor = hessian[b, corner + a], hessian[b, corner + d], shift[a]
                for j in range(size):
                    row[j] -= factor * pivot[j]
        for a in range(size):
            for corner in range(0, size, d + 1):
                part = hessian[b, a, corner : corner + d + 1]
                last = part[d]
                for j in range(d + 1):
                    part[j] = decay * (part[j] - shift[j] * last)


@helper
def _add_curvature(
    rows: Array, targets: Array, slopes: Array, curvatures: Array, aged: Array,
    first: int, out: Array, scaled: Array, sizes: Array, pair: Array,
) -> None:  # fmt: skip
    """Add the batch's curvature to the block `out`, whose first output is `first`."""
    n, width = rows.shape
    coupled = len(out) // width
    pair[1] = 1.0
    # The softmax curvature is diag(p) - p p', times each row's outer product.
    for sign in range(-1 if coupled > 1 else 1, 2, 2):
        for i in range(n):
            for c in range(coupled):
                weighted = curvatures[first, i]
                if coupled > 1:
                    weighted = max(slopes[c, i] + (aged[i] if targets[c, i] > 0 else 0), 0.0)
                factor = math.sqrt(weighted) if sign > 0 else weighted / math.sqrt(aged[i] + 1e-300)
                part = scaled[i, c * width :]
                for j in range(width):
                    part[j] = factor * rows[i, j]
        pair[0] = sign
        if sign < 0:
            add_gram(scaled, 0, len(out), out, 0, sizes, pair)
    for corner in range(0, len(out), width):
        add_gram(scaled, corner, width, out, corner, sizes, pair)
    for a in range(len(out)):
        for b in range(a):
            out[b, a] = out[a, b]


@inline
def _penalty(x: Array, step: Array, length: float, l1: Array, l2: Array) -> float:
    """The change in the penalty along a step."""
    total = 0.0
    for j in range(len(x)):
        move = length * step[j]
        total += l1[j] * (abs(x[j] + move) - abs(x[j])) + l2[j] * move * (x[j] + 0.5 * move)
    return total


@kernel
def absorb_batch(evaluate: Function, solve: Function, quadratic: bool) -> Function:
    def run(
        X: Matrix, y: Matrix, weights: Vector, labelled: Flag, columns: Indices,
        group: Int, shape: Vector, options: Vector, model: OutMatrix, tally: OutVector,
        moments: OutMatrix, gradient: OutMatrix, hessian: OutStack,
    ) -> float:  # fmt: skip
        """Learn from a batch. Returns its summed loss from before it was learned."""
        n, d = X.shape
        k, width, size = len(columns), d + 1, hessian.shape[1]
        total, per_block = group * width, size // width
        by_row = np.empty((5 * k + 3, n))
        targets, scores, slopes = by_row[:k], by_row[k : 2 * k], by_row[2 * k : 3 * k]
        moves, curvatures = by_row[3 * k : 4 * k], by_row[4 * k : 5 * k + 2]
        aged = by_row[5 * k + 2]
        rows, scaled = np.empty((n, width)), np.empty((n, size))
        by_weight = np.empty((11, max(total, 6)))
        l1, l2, signed = by_weight[0, :total], by_weight[1, :total], by_weight[2, :total]
        step, g, smooth = by_weight[3, :total], by_weight[4, :total], by_weight[5]
        pair, spare = by_weight[6], by_weight[7:]
        matrices = np.empty((group // per_block + 2, size, size))
        damped, factor, batch_hessian = matrices[0], matrices[1], matrices[2:]
        support, sizes = np.empty(size, np.int64), np.empty(8, np.int32)

        loss, decay = open_batch(
            evaluate, X, y, weights, labelled, columns, group, shape, options, model,
            tally, targets, scores, curvatures, aged,
        )  # fmt: skip
        if not math.isfinite(loss):
            return loss
        _recentre(X, aged, decay, tally, options, moments, gradient, hessian, rows, step)
        for c in range(k):
            model[c, d] += dot(moments, 0, model, c)

        row_weight = tally[WEIGHT] / tally[COUNT]
        for first in range(0, k, group):
            last = first + group
            stiffness = calibrate(shape, tally, first, width, smooth)
            prior = 0.0 if quadratic or tally[FITTED] else options[PRIOR]
            prior *= (0.25 if group > 1 else stiffness) * row_weight / tally[WEIGHT]
            prior *= (total / (total + tally[COUNT])) ** options[6]
            if not quadratic:
                shrink = (max(tally[COUNT] - n, 1.0) / tally[COUNT]) ** options[7]
                for b in range(first // per_block, last // per_block):
                    for a in range(size):
                        for j in range(size):
                            hessian[b, a, j] *= shrink
            for a in range(total):
                j = a % width
                l1[a] = options[L1] * tally[WEIGHT] if j < d else 0.0
                l2[a] = options[L2] * tally[WEIGHT] + prior * moments[1, j] if j < d else 0.0
                signed[a] = options[POSITIVE] if j < d else 0.0
            x = model[first:last].reshape(total)
            remembered = gradient[first:last].reshape(total)
            memory = hessian[first // per_block : last // per_block]
            for c in range(first, last):
                for i in range(n):
                    scores[c, i] = moves[c, i] = 0.0
            inner_products(rows, 0, n, 0, width, model[first:last], scores[first:last], False)

            # Each round evaluates the last step, then shortens it or takes another.
            length = value = promised = slope = bend = 0.0
            steps, settled = 0, False
            for _ in range(5 * _MAX_STEPS):
                for c in range(first, last):
                    for i in range(n):
                        slopes[c, i] = scores[c, i] + length * moves[c, i]
                trial = evaluate(targets, slopes, curvatures, aged, first, last, n, smooth)[1]
                if steps:
                    change = trial - value + length * (slope + 0.5 * length * bend)
                    change += _penalty(x, step, length, l1, l2)
                    unit = (0.02 * row_weight + 1e-9 * tally[WEIGHT]) * (
                        value / n / row_weight + 1e-3
                    )
                    settled = length == 1 and abs(change - promised) <= unit
                    if not (settled or quadratic or change <= 0):
                        length *= 0.25
                        if length > 1e-12:
                            continue
                        break
                    if settled or quadratic or steps == _MAX_STEPS:
                        break
                    _advance(x, remembered, memory, step, length)
                    for c in range(first, last):
                        for i in range(n):
                            scores[c, i] += length * moves[c, i]
                value, length, steps = trial, 1.0, steps + 1
                batch_gradient = by_weight[4, :total].reshape(group, width)
                for a in range(total):
                    g[a] = remembered[a]
                combine_rows(rows, 0, n, 0, width, slopes[first:last], batch_gradient, False)
                promised = slope = bend = 0.0
                for b in range(len(memory)):
                    lo, block = b * size, batch_hessian[b]
                    for a in range(size):
                        for j in range(size):
                            block[a, j] = memory[b, a, j]
                    _add_curvature(
                        rows,
                        targets,
                        slopes,
                        curvatures,
                        aged,
                        first + b,
                        block,
                        scaled,
                        sizes,
                        pair,
                    )
                    for a in range(size):
                        for j in range(size):
                            damped[a, j] = block[a, j]
                        diagonal = (block[a, a] + l2[lo + a]) * (1 + 1e-11)
                        if not quadratic and a % width == d:
                            diagonal += 1e-6 * stiffness * row_weight
                        damped[a, a] = diagonal if diagonal > 1e-280 else 1.0
                        step[lo + a] = x[lo + a]
                        factor_rhs = g[lo + a] + l2[lo + a] * x[lo + a]
                        pair[a] = factor_rhs
                    hi = lo + size
                    solve(
                        damped,
                        pair[:size],
                        step[lo:hi],
                        l1[lo:hi],
                        signed[lo:hi],
                        factor,
                        spare,
                        support,
                        sizes,
                    )
                    for a in range(lo, hi):
                        step[a] -= x[a]
                    for a in range(size):
                        new = old = 0.0
                        own = step[lo:hi]
                        for j in range(size):
                            new += block[a, j] * own[j]
                            old += memory[b, a, j] * own[j]
                        promised += own[a] * (g[lo + a] + 0.5 * new)
                        slope += own[a] * remembered[lo + a]
                        bend += own[a] * old
                promised += _penalty(x, step, 1.0, l1, l2)
                if quadratic:
                    break
                for c in range(first, last):
                    for i in range(n):
                        moves[c, i] = 0.0
                inner_products(
                    rows, 0, n, 0, width, step.reshape(group, width), moves[first:last], False
                )

            # The batch joins the memory as the quadratic that gave the last step.
            for b in range(len(memory)):
                for a in range(size):
                    remembered[b * size + a] = g[b * size + a]
                    for j in range(size):
                        memory[b, a, j] = batch_hessian[b, a, j]
            _advance(x, remembered, memory, step, length)
        for c in range(k):
            model[c, d] -= dot(moments, 0, model, c)
        return loss

    return run


@helper
def _advance(x: Array, gradient: Array, hessian: Array, step: Array, length: float) -> None:
    """Move x along a step, and the quadratic's gradient with it."""
    size = hessian.shape[1]
    for b in range(len(hessian)):
        own = step[b * size :]
        for a in range(size):
            total = 0.0
            for j in range(size):
                total += hessian[b, a, j] * own[j]
            gradient[b * size + a] += length * total
            x[b * size + a] += length * own[a]
