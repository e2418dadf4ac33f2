"""The classic stochastic loop."""

import numpy as np

from .backend.scratch import carve
from .backend.simd import LANES, prefetch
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
from .sweep import sweep, sweep_flipped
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

LOOKAHEAD = 16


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
    stamp, alone = clock[STEPS] + 1, options[BATCH] == 1
    start, stop = span(X, i)
    for p in range(start, stop):
        j = entry(X, i, p)[0]
        touched[unsigned(n)] = j
        if alone:  # One row repeats no column.
            n += 1
        else:
            n += marks[LISTED, j] != stamp
            marks[LISTED, j] = stamp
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


def epoch_scratch(k: int) -> int:
    """The number of zeros in `spare` for k outputs."""
    return 6 * k + 3 * LANES + 3


@kernel
def run_epochs(evaluate: Function, direct: bool, single: bool, flipped: bool) -> Function:
    """`direct` means plain one-row steps with at most L2; `single`, one output.

    If `flipped`, `state` is transposed, and padded to whole vectors of outputs.
    """

    def run(
        X: Rows, y: Matrix, weights: Vector, labelled: Flag, columns: Indices,
        shape: Vector, order: OutIndices, seed: OutIndices, start: Int, stop: Int,
        finish: Flag, rates: Matrix, options: Vector, state: OutStack,
        marks: OutMatrix, clock: OutVector, touched: OutIndices, models: OutStack,
        spare: OutVector,
    ) -> None:  # fmt: skip
        """Visit order[start:stop] once for each row of `rates`.

        A row of `rates` holds one rate, or one for each position in `order`. Unless
        `seed` is empty, a visit from 0 shuffles first. Unless `models` is empty, each
        visit ends by writing the model there. `finish` ends a short mini-batch.
        """
        k, n = 1 if single else max(len(columns), 2), len(order)  # Both prune code.
        slots = state.T[:, :k] if flipped else state
        coef, gradient = slots[WEIGHT], slots[WEIGHT if direct else GRADIENT]
        for_loss, spare = carve(spare, (3 * k + 2, 1))
        scores, targets, curvatures = for_loss[:k], for_loss[k : 2 * k], for_loss[2 * k :]
        weight, spare = carve(spare, (1,))
        for_sweep, _ = carve(spare, (3, k + LANES))
        factors, products, ahead = for_sweep[0], for_sweep[1], for_sweep[2]
        d, last = unsigned(slots.shape[2] - 1), 0
        for epoch in range(len(rates)):
            if len(seed) and start == 0:
                shuffle(order, seed)
            scale, steps = clock[SCALE], clock[STEPS]
            # Sweeps lag one step behind and look one row ahead, so there is one more at each end.
            for position in range(start - direct, stop + direct):
                i = order[unsigned(min(max(position, 0), n - 1))]
                soon = order[unsigned(min(position + LOOKAHEAD, n - 1))]
                later = order[unsigned(min(position + 2 * LOOKAHEAD, n - 1))]
                prefetch(y, soon * y.shape[1])
                if len(weights):
                    prefetch(weights, soon)
                if direct:
                    rows = last, i, order[unsigned(min(position + 1, n - 1))], soon, later
                    if flipped:
                        sweep_flipped(X, rows, state[:, :, WEIGHT], for_sweep)
                    else:
                        sweep(X, rows, coef, k, factors, ahead, products, position & 1 == 1)
                    if not start <= position < stop:
                        for c in range(k):
                            factors[c] = 0.0
                        continue
                else:
                    prefetch_row(X, soon, later)
                    scale = clock[SCALE]
                    _touch(X, i, slots, marks, clock, options, touched)

                rate = rates[epoch, unsigned(position if rates.shape[1] > 1 else 0)]
                weight[0], last = weights[unsigned(i)] if len(weights) else 1.0, i
                for c in range(k):
                    targets[c, 0] = target(y, unsigned(i), columns[c], labelled)
                for c in range(k):
                    product = products[c] if direct else dot(X, i, coef, c)
                    scores[c, 0] = scale * product + coef[c, d]
                evaluate(targets, scores, curvatures, weight, 0, k, 1, shape)

                if direct:
                    steps += 1
                    eta = step_size(rate, options, steps)
                    scale, applied = decayed_scale(slots, marks, clock, options, scale, eta)
                    if applied != 1:
                        ahead[0] *= applied
                    reach, intercept_reach = -eta / scale, -eta * options[INTERCEPT]
                    for c in range(k):
                        slope = scores[c, 0]
                        factors[c] = reach * slope
                        coef[c, d] += intercept_reach * slope
                else:
                    for c in range(k):
                        if scores[c, 0] != 0:
                            axpy(X, i, scores[c, 0], gradient, c)
                            gradient[c, d] += scores[c, 0]
                    clock[PENDING] += 1
                    if clock[PENDING] >= options[BATCH]:
                        _step(X, slots, marks, clock, options, touched, rate)
            if direct:
                clock[SCALE], clock[STEPS], clock[ROWS] = scale, steps, steps
            elif finish and clock[PENDING]:
                _step(X, slots, marks, clock, options, touched, rates[epoch, -1])
            if len(models):
                publish(slots, marks, clock, options, models[epoch])

    return run
