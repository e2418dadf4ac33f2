"""Streaming with a curvature matrix: each batch takes damped Newton steps.

The memory of earlier rows is a quadratic: its gradient at the current model, and its
curvature. Both are kept with the columns centred on their running mean. The curvature
has one block for each output, or one block for all the outputs of a softmax.
"""

import functools
import math

from .backend.lapack import add_gram
from .backend.scratch import carve, copy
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
from .quadratic import solver_scratch
from .rows import combine_rows, dot, inner_products, unsigned
from .stream import (
    COUNT,
    FITTED,
    INTERCEPT,
    L1,
    L2,
    LEVELS,
    POSITIVE,
    SCALES,
    WEIGHT,
    batch_scratch,
    calibrate,
    open_batch,
)

# The rows of `penalties`.
_L1, _L2, _SIGNED, _DAMPING = range(4)
_MAX_STEPS = 60
# The precision of a weak prior on each weight, in rows, per variance of its column.
_PRIOR = 0.25


@functools.lru_cache
def matrix_scratch(n: int, k: int, width: int, group: int, size: int) -> int:
    """The length of `spare` for n rows and k outputs, with matrices of side `size`."""
    by_row = batch_scratch(k, n) + n * (width + size + 5 * group + 2)
    return by_row + group * width * (size + 8) + 2 * solver_scratch(size) + 16


@helper
def _recentre(
    X: Array, aged: Array, decay: float, tally: Array, options: Array, moments: Array,
    gradient: Array, hessian: Array, rows: Array, spare: Array,
) -> None:  # fmt: skip
    """Age the memory and move it to the new mean; write the batch, centred, to `rows`."""
    n, d = X.shape
    mean, scatter = moments[0], moments[1]
    shift, batch_weight = carve(spare, (d + 1,))[0], 0.0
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
    for b in range(len(hessian)):
        _shift_block(hessian[b], shift, decay)


@helper
def _shift_block(block: Array, shift: Array, decay: float) -> None:
    """Subtract `shift` times the intercept's row from the rows, and so for the columns."""
    size, width = len(block), len(shift)
    for corner in range(0, size, width):
        pivot = corner + width - 1
        for a in range(width - 1):
            factor = shift[a]
            for j in range(size):
                block[corner + a, j] -= factor * block[pivot, j]
    for a in range(size):
        for corner in range(0, size, width):
            last = block[a, corner + width - 1]
            for j in range(width):
                place = unsigned(corner + j)
                block[a, place] = decay * (block[a, place] - shift[j] * last)


@helper
def _add_curvature(
    rows: Array, roots: Array, out: Array, sign: float, span: int, spare: Array
) -> None:
    """Add sign * T' T to the diagonal blocks of `out` of side `span`.

    T holds the rows side by side, once for each row of `roots`, which scales them.
    """
    n, width = rows.shape
    scaled, spare = carve(spare, (n, len(out)))
    for i in range(n):
        for c in range(len(roots)):
            factor = roots[c, i]
            for j in range(width):
                scaled[i, unsigned(c * width + j)] = factor * rows[i, j]
    for corner in range(0, len(out), span):
        add_gram(sign, scaled, corner, span, out, spare)


@helper
def _total_curvature(
    memory: Array, rows: Array, targets: Array, slopes: Array, curvatures: Array, aged: Array,
    out: Array, spare: Array,
) -> None:  # fmt: skip
    """Write one block of the memory plus the batch's curvature to `out`."""
    (n, width), size = rows.shape, len(out)
    roots, spare = carve(spare, (size // width, n))
    copy(memory, out)
    for c in range(len(roots)):
        for i in range(n):
            # A softmax's curvature is diag(p) - p p'; this is the root of its first term.
            share = slopes[c, i] + (aged[i] if targets[c, i] > 0 else 0.0)
            roots[c, i] = math.sqrt(max(share, 0.0) if size > width else curvatures[c, i])
    _add_curvature(rows, roots, out, 1.0, width, spare)
    if size > width:
        for c in range(len(roots)):
            for i in range(n):
                roots[c, i] *= roots[c, i] / math.sqrt(aged[i] + 1e-300)
        _add_curvature(rows, roots, out, -1.0, size, spare)
    for a in range(size):
        for b in range(a):
            out[b, a] = out[a, b]


@helper
def _newton_step(
    solve: Function, hessian: Array, g: Array, x: Array, penalties: Array, step: Array,
    spare: Array,
) -> None:  # fmt: skip
    """Write the step to the minimum of a quadratic, by blocks, plus the penalty."""
    size = hessian.shape[1]
    damped, spare = carve(spare, (size, size))
    pull, spare = carve(spare, (size,))
    for b in range(len(hessian)):
        own = slice(b * size, (b + 1) * size)
        copy(hessian[b], damped)
        for a in range(size):
            place = b * size + a
            diagonal = (damped[a, a] + penalties[_L2, place]) * (1 + 1e-11)
            diagonal += penalties[_DAMPING, place]
            damped[a, a] = diagonal if diagonal > 1e-280 else 1.0
            step[place], pull[a] = x[place], g[place] + penalties[_L2, place] * x[place]
        solve(damped, pull, step[own], penalties[_L1][own], penalties[_SIGNED][own], spare)
    for a in range(len(x)):
        step[a] -= x[a]


@helper
def _change(
    hessian: Array, g: Array, x: Array, penalties: Array, step: Array, length: float, advance: bool
) -> float:
    """The change of a quadratic plus the penalty along a step; `advance` also takes it."""
    size, total = hessian.shape[1], 0.0
    for b in range(len(hessian)):
        for a in range(size):
            image = 0.0
            for j in range(size):
                image += hessian[b, a, j] * step[unsigned(b * size + j)]
            place = b * size + a
            move, weight = length * step[place], x[place]
            total += move * (g[place] + 0.5 * length * image)
            total += penalties[_L1, place] * (abs(weight + move) - abs(weight))
            total += penalties[_L2, place] * move * (weight + 0.5 * move)
            if advance:
                g[place] += length * image
                x[place] += move
    return total


@helper
def _set_penalties(
    out: Array, options: Array, tally: Array, scatter: Array, row_curvature: float
) -> None:
    """The penalty of all the rows seen, and the prior, for each weight of a group."""
    d, weight = len(scatter), tally[WEIGHT]
    prior = 0.0 if tally[FITTED] else _PRIOR * row_curvature / weight
    for corner in range(0, out.shape[1], d + 1):
        for j in range(d):
            scale = options[SCALES + j] if len(options) > SCALES else 1.0
            out[_L1, corner + j] = options[L1] * weight * scale
            out[_L2, corner + j] = options[L2] * weight * scale * scale + prior * scatter[j]
            out[_SIGNED, corner + j], out[_DAMPING, corner + j] = options[POSITIVE], 0.0
        last = corner + d
        out[_L1, last] = out[_L2, last] = out[_SIGNED, last] = 0.0
        out[_DAMPING, last] = 1e-6 * row_curvature


@inline
def _project(rows: Array, weights: Array, out: Array) -> None:
    """out = weights @ rows.T."""
    for c in range(len(out)):
        for i in range(len(rows)):
            out[c, i] = 0.0
    inner_products(rows, 0, len(rows), 0, rows.shape[1], weights, out, False)


@helper
def _learn_group(
    evaluate: Function, solve: Function, quadratic: bool, rows: Array, targets: Array,
    aged: Array, shape: Array, penalties: Array, model: Array, gradient: Array, memory: Array,
    typical: float, spare: Array,
) -> None:  # fmt: skip
    """Minimise the batch's loss plus the memory, and fold the batch into the memory.

    `typical` is the weighted loss of an ordinary row.
    """
    (n, width), k = rows.shape, len(model)
    x, remembered = model.reshape(k * width), gradient.reshape(k * width)
    by_row, spare = carve(spare, (4 * k + 2, n))
    by_weight, spare = carve(spare, (2, k, width))
    hessian, spare = carve(spare, memory.shape)
    scores, moves, slopes = by_row[:k], by_row[k : 2 * k], by_row[2 * k : 3 * k]
    curvatures, g, step = (
        by_row[3 * k :],
        by_weight[0].reshape(k * width),
        by_weight[1].reshape(k * width),
    )
    _project(rows, model, scores)
    length = value = promised = 0.0
    steps, retreated = 0, False
    # Each round evaluates the last step, then ends, shortens that step or takes another.
    while True:
        for c in range(k):
            for i in range(n):
                slopes[c, i] = scores[c, i] + length * moves[c, i] if steps else scores[c, i]
        trial = evaluate(targets, slopes, curvatures, aged, 0, k, n, shape)[1]
        if steps:
            change = trial - value + _change(memory, remembered, x, penalties, step, length, False)
            # A model of the batch that errs by a sliver of one row's loss is good enough.
            sliver = 0.02 * min(value / n + 0.01 * typical, typical)
            if (length == 1 and abs(change - promised) <= sliver) or length < 1e-12:
                break
            if not change <= 0:
                length *= 0.25
                continue
            if steps == _MAX_STEPS:
                break
            _change(memory, remembered, x, penalties, step, length, True)
            _project(rows, model, scores)
        elif not (quadratic or retreated):
            # From far up an exponential, Newton steps creep; zero weights are nearer.
            for a in range(len(x)):
                step[a] = -x[a] if a % width < width - 1 else 0.0
            cost = _change(memory, remembered, x, penalties, step, 1.0, False)
            retreated = True
            if trial > 100 * (cost + typical * n):
                _change(memory, remembered, x, penalties, step, 1.0, True)
                _project(rows, model, scores)
                continue
        value, length, steps = trial, 1.0, steps + 1
        copy(remembered, g)
        combine_rows(rows, 0, n, 0, width, slopes, by_weight[0], False)
        for b in range(len(memory)):
            _total_curvature(
                memory[b], rows, targets, slopes, curvatures[b:], aged, hessian[b], spare
            )
        _newton_step(solve, hessian, g, x, penalties, step, spare)
        if quadratic:
            break
        promised = _change(hessian, g, x, penalties, step, 1.0, False)
        _project(rows, by_weight[1], moves)
    _change(hessian, g, x, penalties, step, length, True)
    copy(g, remembered)
    copy(hessian, memory)


@kernel
def absorb_batch(evaluate: Function, solve: Function, quadratic: bool) -> Function:
    def run(
        X: Matrix, y: Matrix, weights: Vector, labelled: Flag, columns: Indices,
        group: Int, shape: Vector, options: Vector, model: OutMatrix, tally: OutVector,
        moments: OutMatrix, gradient: OutMatrix, hessian: OutStack, spare: OutVector,
    ) -> float:  # fmt: skip
        """Learn from a batch. Returns its summed loss from before it was learned."""
        k, d = len(columns), X.shape[1]
        loss, decay, targets, aged, spare = open_batch(
            evaluate, X, y, weights, labelled, columns, group, shape, options, model, tally, spare
        )
        if math.isnan(loss):
            return loss
        rows, spare = carve(spare, (len(X), d + 1))
        _recentre(X, aged, decay, tally, options, moments, gradient, hessian, rows, spare)
        penalties, spare = carve(spare, (4, group * (d + 1)))
        smooth, spare = carve(spare, shape.shape)
        row_weight, blocks = tally[WEIGHT] / tally[COUNT], len(hessian) * group // k
        for c in range(k):
            model[c, d] += dot(moments, 0, model, c)
        for first in range(0, k, group):
            own = slice(first, first + group)
            stiffness = calibrate(shape, tally, first, group, d + 1, smooth)
            _set_penalties(
                penalties, options, tally, moments[1], 0.0 if quadratic else stiffness * row_weight
            )
            _learn_group(
                evaluate, solve, quadratic, rows, targets[own], aged, smooth, penalties,
                model[own], gradient[own], hessian[first : first + blocks],
                row_weight * tally[LEVELS + 2 * first], spare,
            )  # fmt: skip
        for c in range(k):
            model[c, d] -= dot(moments, 0, model, c)
            loss += 0.0 * (model[c, d] + dot(moments, 1, model, c))  # Overflow shows.
        return loss

    return run
