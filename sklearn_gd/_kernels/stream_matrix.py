"""Streaming with a curvature matrix: each chunk takes damped Newton steps.

The memory of earlier rows is a quadratic: its gradient at the current model, and its
curvature. Both are kept with the columns centred on their curvature-weighted mean, which a
row that is far on the right side of the boundary does not move. The curvature has one block
for each output, or one block for all the outputs of a softmax.
"""

import functools
import math
from typing import NamedTuple

from .backend.lapack import add_gram
from .backend.scratch import carve, copy
from .compiler import (
    Array,
    Function,
    Matrix,
    OutMatrix,
    OutStack,
    OutVector,
    Vector,
    helper,
    inline,
    kernel,
)
from .matrix_memory import flatten, forget, multiply, recentre
from .quadratic import solver_scratch
from .rows import combine_rows, dot, inner_products, unsigned
from .stream import PackedRule, Rule, Terms, stiffness_of, terms_of

MAX_STEPS = 60
# A model of the chunk that errs by this share of one row's loss is good enough.
SLIVER = 0.02
# A row is still on its way if its loss of curvature is worth this share of the step's gain.
UNSETTLED = 0.05
# What keeps a singular matrix definite, as a share of its diagonal; and the intercept, in rows.
DAMPING, INTERCEPT_DAMPING = 1e-13, 1e-6


class _Penalties(NamedTuple):
    """For each weight of a group."""

    l1: Array
    l2: Array
    signed: Array
    damping: Array


class _Chunk(NamedTuple):
    """Centred rows with the intercept's column, and what a group's loss takes."""

    rows: Array
    targets: Array
    weights: Array
    shape: Array
    # The weighted loss of an ordinary row.
    typical: float


@functools.lru_cache
def matrix_scratch(n: int, width: int, group: int, size: int) -> int:
    """The length of `spare` for n rows, with matrices of side `size`."""
    by_row = n * (width + size + 6 * group + 2)
    return by_row + group * width * (size + 10) + 2 * solver_scratch(size) + 16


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
    memory: Array, chunk: _Chunk, slopes: Array, curvatures: Array, out: Array, spare: Array
) -> None:
    """Write one block of the memory plus the chunk's curvature to `out`."""
    rows, targets, aged = chunk.rows, chunk.targets, chunk.weights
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
    solve: Function,
    hessian: Array,
    g: Array,
    x: Array,
    penalties: _Penalties,
    step: Array,
    spare: Array,
) -> None:
    """Write the step to the minimum of a quadratic, by blocks, plus the penalty."""
    size = hessian.shape[1]
    damped, spare = carve(spare, (size, size))
    pull, spare = carve(spare, (size,))
    for b in range(len(hessian)):
        places = slice(b * size, (b + 1) * size)
        copy(hessian[b], damped)
        for a in range(size):
            place = b * size + a
            diagonal = (damped[a, a] + penalties.l2[place]) * (1 + DAMPING)
            diagonal += penalties.damping[place]
            damped[a, a] = diagonal if diagonal > 1e-280 else 1.0
            step[place], pull[a] = x[place], g[place] + penalties.l2[place] * x[place]
        solve(damped, pull, step[places], penalties.l1[places], penalties.signed[places], spare)
    for a in range(len(x)):
        step[a] -= x[a]


@helper
def _change(
    hessian: Array,
    g: Array,
    x: Array,
    penalties: _Penalties,
    step: Array,
    length: float,
    advance: bool,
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
            total += penalties.l1[place] * (abs(weight + move) - abs(weight))
            total += penalties.l2[place] * move * (weight + 0.5 * move)
            if advance:
                g[place] += length * image
                x[place] += move
    return total


@helper
def _set_penalties(out: _Penalties, terms: Terms, rule: Rule, stiffness: float) -> None:
    width = len(terms.l1)
    for corner in range(0, len(out.l1), width):
        for j in range(width):
            place = unsigned(corner + j)
            out.l1[place], out.l2[place] = terms.l1[j], terms.l2[j] + stiffness * terms.prior[j]
            out.signed[place], out.damping[place] = rule.positive and j < width - 1, 0.0
        out.damping[corner + width - 1] = INTERCEPT_DAMPING * stiffness * rule.weight / rule.rows


@helper
def _largest_lapse(before: Array, after: Array, moves: Array) -> float:
    """Of the rows that a step robbed of half their curvature, the most that one held it back.

    Such a row may be far out, and would pin a weight for good if it were remembered so.
    """
    largest = 0.0
    for c in range(len(moves)):
        for i in range(moves.shape[1]):
            lapse = before[c, i] * moves[c, i] ** 2 if 2 * after[c, i] < before[c, i] else 0.0
            largest = lapse if lapse > largest else largest
    return largest


@inline
def _project(rows: Array, weights: Array, out: Array) -> None:
    """out = weights @ rows.T."""
    for c in range(len(out)):
        for i in range(len(rows)):
            out[c, i] = 0.0
    inner_products(rows, 0, len(rows), 0, rows.shape[1], weights, out, False)


@helper
def _learn_group(
    evaluate: Function,
    solve: Function,
    chunk: _Chunk,
    penalties: _Penalties,
    group: tuple[Array, Array, Array],
    spare: Array,
) -> None:
    """Minimise the chunk's loss plus the memory, and fold the chunk into the memory.

    `group` has the model, the gradient and the curvature of outputs that share a loss.
    """
    (rows, targets, aged, shape, typical), (model, gradient, memory) = chunk, group
    (n, width), k = rows.shape, len(model)
    x, remembered = model.reshape(k * width), gradient.reshape(k * width)
    by_row, spare = carve(spare, (5 * k + 2, n))
    by_weight, spare = carve(spare, (2, k, width))
    hessian, spare = carve(spare, memory.shape)
    scores, moves, slopes = by_row[:k], by_row[k : 2 * k], by_row[2 * k : 3 * k]
    measured, curvatures = by_row[3 * k : 4 * k], by_row[4 * k :]
    g, step = by_weight[0].reshape(k * width), by_weight[1].reshape(k * width)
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
            sliver = SLIVER * min(value / n + 0.01 * typical, typical)
            close = length == 1 and abs(change - promised) <= sliver
            if close and _largest_lapse(measured, curvatures, moves) <= UNSETTLED * abs(promised):
                break
            if length < 1e-12:
                break
            if not change <= 0:
                length *= 0.25
                continue
            if steps == MAX_STEPS:
                break
            _change(memory, remembered, x, penalties, step, length, True)
            _project(rows, model, scores)
        elif not retreated:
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
        copy(curvatures, measured)
        combine_rows(rows, 0, n, 0, width, slopes, by_weight[0], False)
        for b in range(len(memory)):
            _total_curvature(memory[b], chunk, slopes, curvatures[b:], hessian[b], spare)
        _newton_step(solve, hessian, g, x, penalties, step, spare)
        promised = _change(hessian, g, x, penalties, step, 1.0, False)
        _project(rows, by_weight[1], moves)
    _change(hessian, g, x, penalties, step, length, True)
    copy(g, remembered)
    copy(hessian, memory)


@kernel
def absorb_batch(evaluate: Function, solve: Function) -> Function:
    def run(
        X: Matrix,
        targets: Matrix,
        weights: Vector,
        packed_rule: PackedRule,
        levels: Matrix,
        table: Matrix,
        shapes: Matrix,
        model: OutMatrix,
        centre: OutVector,
        gradient: OutMatrix,
        hessian: OutStack,
        spare: OutVector,
    ) -> float:
        """Learn from a chunk. Returns NaN after an overflow."""
        rule, terms, k, (n, d) = Rule(*packed_rule), terms_of(table), len(model), X.shape
        rows, spare = carve(spare, (n, d + 1))
        for i in range(n):
            rows[i, d] = rule.intercept
            for j in range(d):
                rows[i, j] = X[i, j] - centre[j]
        own, spare = carve(spare, (6, rule.group * (d + 1)))
        penalties, origin = _Penalties(own[0], own[1], own[2], own[3]), centre.reshape(1, d)
        for c in range(k):
            model[c, d] += dot(origin, 0, model, c)
        for first in range(0, k, rule.group):
            part = slice(first, first + rule.group)
            blocks = hessian[first : first + len(hessian) * rule.group // k]
            stiffness = stiffness_of(levels, first, rule.group)
            if rule.decay * rule.fresh < 1:
                forget(gradient[part], blocks, rule, terms.floor, stiffness)
            _set_penalties(penalties, terms, rule, stiffness)
            typical = levels[first, 0] * rule.weight / rule.rows
            chunk = _Chunk(rows, targets[part], weights, shapes[first], typical)
            group = model[part], gradient[part], blocks
            x, start, image = model[part].reshape(own.shape[1]), own[4], own[5]
            if rule.margins:
                copy(x, start)
                multiply(blocks, start, image)
            _learn_group(evaluate, solve, chunk, penalties, group, spare)
            if rule.margins:
                flatten(blocks, start, image, x, d + 1)
        check = 0.0
        for c in range(k):
            model[c, d] -= dot(origin, 0, model, c)
            check += 0.0 * model[c, d]
        recentre(centre, gradient, hessian, rows[0])
        return check

    return run
