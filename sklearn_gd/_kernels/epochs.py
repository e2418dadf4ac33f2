"""The classic stochastic loop."""

import numpy as np

from .compiler import (
    Array,
    Flag,
    Function,
    Indices,
    Int,
    Matrix,
    OutIndices,
    OutMatrix,
    OutStack,
    OutVector,
    Rows,
    Vector,
    helper,
    kernel,
)
from .rows import axpy, by_layout, dot, entry, prefetch_row, span, target, unsigned
from .scratch import carve
from .simd import prefetch
from .sweep import sweep
from .updates import (
    BATCH,
    GRADIENT,
    INTERCEPT,
    L1,
    LISTED,
    PENDING,
    ROWS,
    SCALE,
    STEPS,
    TOUCHED,
    WEIGHT,
    catch_up,
    decayed_scale,
    publish,
    step_size,
    take_step,
)

LOOKAHEAD = 8


@helper
def shuffle(order: Array, seed: Array) -> None:
    """Fisher-Yates on the SplitMix64 generator, whose state is seed[0]."""
    state = unsigned(seed[0])
    for i in range(len(order) - 1, 0, -1):
        state += unsigned(0x9E3779B97F4A7C15)
        bits = (state ^ (state >> unsigned(30))) * unsigned(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> unsigned(27))) * unsigned(0x94D049BB133111EB)
        j = unsigned(np.int64(bits >> unsigned(12)) * 2.0**-52 * (i + 1))
        order[i], order[j] = order[j], order[i]
    seed[0] = np.int64(state)


def _touch_sparse(
    X: Rows, i: int, slots: Array, marks: Array, clock: Array, options: Array, touched: Array
) -> None:
    """Add row i's columns to the mini-batch's list, and collect their L1 penalty."""
    n = known = int(clock[TOUCHED])
    stamp = clock[STEPS] + 1
    start, stop = span(X, i)
    for p in range(start, stop):
        j = entry(X, i, p)[0]
        if marks[LISTED, j] != stamp:
            marks[LISTED, j], touched[n] = stamp, j
            n += 1
    clock[TOUCHED] = n
    if options[L1]:
        catch_up(slots, marks, clock, options, touched[known:], n - known)


def _step_dense(
    X: Rows, slots: Array, marks: Array, clock: Array, options: Array, touched: Array, rate: float
) -> None:
    take_step(slots, marks, clock, options, rate, None, X.shape[1])


def _step_sparse(
    X: Rows, slots: Array, marks: Array, clock: Array, options: Array, touched: Array, rate: float
) -> None:
    take_step(slots, marks, clock, options, rate, touched, int(clock[TOUCHED]))


_touch = by_layout(lambda X, i, slots, marks, clock, options, touched: None, _touch_sparse)
_step = by_layout(_step_dense, _step_sparse)


@kernel
def run_epochs(evaluate: Function, direct: bool, single: bool) -> Function:
    """`direct` means plain one-row steps with at most L2; `single`, one output."""

    def run(
        X: Rows, y: Matrix, weights: Vector, labelled: Flag, columns: Indices,
        shape: Vector, order: OutIndices, seed: OutIndices, start: Int, stop: Int,
        finish: Flag, rates: Matrix, options: Vector, slots: OutStack,
        marks: OutMatrix, clock: OutVector, touched: OutIndices, models: OutStack,
        spare: OutVector,
    ) -> None:  # fmt: skip
        """Visit order[start:stop] once for each row of `rates`.

        A row of `rates` holds one rate, or one for each position in `order`. Unless
        `seed` is empty, a visit from 0 shuffles first. Unless `models` is empty, each
        visit ends by writing the model there. `finish` ends a short mini-batch.
        `spare` holds 5 k + 6 zeros for k outputs.
        """
        k, d, n = 1 if single else len(columns), unsigned(slots.shape[2] - 1), len(order)
        by_output, spare = carve(spare, (3 * k + 2, 1))
        scores, targets, curvatures = by_output[:k], by_output[k : 2 * k], by_output[2 * k :]
        weight, spare = carve(spare, (1,))
        products, spare = carve(spare, (k,))
        # A direct step is put off until the next row is scored: `factors` times row `last`.
        factors, last = carve(spare, (k + 3,))[0], 0
        coef, gradient = slots[WEIGHT], slots[WEIGHT if direct else GRADIENT]
        for epoch in range(len(rates)):
            if len(seed) and start == 0:
                shuffle(order, seed)
            scale, steps = clock[SCALE], clock[STEPS]
            for position in range(start, stop):
                i = order[unsigned(position)]
                soon = order[unsigned(min(position + LOOKAHEAD, n - 1))]
                later = order[unsigned(min(position + 2 * LOOKAHEAD, n - 1))]
                prefetch(y, soon * y.shape[1])
                if len(weights):
                    prefetch(weights, soon)
                rate = rates[epoch, position if rates.shape[1] > 1 else 0]
                if direct:
                    sweep(X, (last, i, soon, later), coef, k, factors, products, position & 1 == 1)
                else:
                    prefetch_row(X, soon, later)
                    scale = clock[SCALE]
                    _touch(X, i, slots, marks, clock, options, touched)

                weight[0], last = weights[i] if len(weights) else 1.0, i
                for c in range(k):
                    targets[c, 0] = target(y, unsigned(i), columns[c], labelled)
                for c in range(k):
                    product = products[c] if direct else dot(X, i, coef, c)
                    scores[c, 0] = scale * product + coef[c, d]
                evaluate(targets, scores, curvatures, weight, 0, k, 1, shape)

                if direct:
                    steps += 1
                    eta = step_size(rate, options, steps)
                    scale = decayed_scale(slots, marks, clock, options, scale, eta)
                    reach, intercept_reach = -eta / scale, -eta * options[INTERCEPT]
                    for c in range(k):
                        factors[c] = reach * scores[c, 0]
                        coef[c, d] += intercept_reach * scores[c, 0]
                    continue
                for c in range(k):
                    if scores[c, 0] != 0:
                        axpy(X, i, scores[c, 0], gradient, c)
                        gradient[c, d] += scores[c, 0]
                clock[PENDING] += 1
                if clock[PENDING] >= options[BATCH]:
                    _step(X, slots, marks, clock, options, touched, rate)
            if not direct and finish and clock[PENDING]:
                _step(X, slots, marks, clock, options, touched, rates[epoch, -1])
            if direct:
                for c in range(k):
                    axpy(X, last, factors[c], coef, c)
                    factors[c] = 0.0
                clock[SCALE], clock[STEPS], clock[ROWS] = scale, steps, steps
            if len(models):
                publish(slots, marks, clock, options, models[epoch])

    return run
