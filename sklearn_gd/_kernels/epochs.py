"""The classic stochastic loop."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from .backend.records import packed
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
    OutStack,
    OutVector,
    Rows,
    Vector,
    helper,
    kernel,
)
from .rows import axpy, by_layout, dot, entry, prefetch_row, span, target, unsigned
from .sweep import Carry, Window, sweep, sweep_flipped
from .updates import (
    CLOCK,
    WEIGHT,
    PackedRule,
    PackedStorage,
    Rule,
    State,
    catch_up,
    decayed_scale,
    marks_of,
    planes_of,
    publish,
    step_size,
    take_step,
)

# Rows are prefetched this many steps early, which covers the latency of memory.
LOOKAHEAD = 16


class Targets(NamedTuple):
    """What the loss takes besides the scores."""

    y: Matrix
    # Of the rows; empty stands for ones.
    weights: Vector
    labelled: Flag
    columns: Indices
    shape: Vector


class Visit(NamedTuple):
    """A visit to the rows order[start:stop], once for each row of `rates`."""

    order: OutIndices
    # Unless it is empty, a visit from 0 shuffles first.
    seed: OutIndices
    # A row holds one rate, or one for each position in `order`.
    rates: Matrix
    start: Int
    stop: Int
    # Whether to end a short mini-batch.
    finish: Flag
    # Unless it is empty, each visit ends by writing the model here.
    models: OutStack


PackedTargets = Annotated[Any, packed(Targets)]
PackedVisit = Annotated[Any, packed(Visit)]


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


def _touch_sparse(X: Rows, i: int, state: State, rule: Rule, touched: Array) -> None:
    """Add row i's columns to the mini-batch's list, and collect their L1 penalty."""
    clock, listed = state.clock, marks_of(state).listed
    n = known = int(clock.touched)
    stamp, alone = clock.steps + 1, rule.batch_size == 1
    start, stop = span(X, i)
    for p in range(start, stop):
        j = entry(X, i, p)[0]
        touched[unsigned(n)] = j
        if alone:  # One row repeats no column.
            n += 1
        else:
            n += listed[j] != stamp
            listed[j] = stamp
    clock.touched = n
    if rule.l1:
        catch_up(state, rule, touched[known:], n - known)


def _step_dense(X: Rows, state: State, rule: Rule, touched: Array, rate: float) -> None:
    take_step(state, rule, rate, None, X.shape[1])


def _step_sparse(X: Rows, state: State, rule: Rule, touched: Array, rate: float) -> None:
    take_step(state, rule, rate, touched, int(state.clock.touched))


_touch = by_layout(lambda X, i, state, rule, touched: None, _touch_sparse)
_step = by_layout(_step_dense, _step_sparse)


def epoch_scratch(k: int) -> int:
    """The number of zeros in `spare` for k outputs."""
    return 6 * k + 3 * LANES + 3


@kernel
def run_epochs(
    evaluate: Function, direct: bool, single: bool, flipped: bool, scaled: bool
) -> Function:
    """`direct` means plain one-row steps with at most an even L2; `single`, one output.

    If `flipped`, the slots are transposed, and padded to whole vectors of outputs. Unless
    `scaled`, the penalty scale is ignored.
    """

    def run(
        X: Rows,
        labels: PackedTargets,
        visit: PackedVisit,
        arrays: PackedStorage,
        numbers: PackedRule,
        scales: Vector,
        spare: OutVector,
    ) -> None:
        y, weights, labelled, columns, shape = labels
        order, seed, rates, start, stop, finish, models = visit
        stored, marks, counters, touched = arrays
        k, n = 1 if single else max(len(columns), 2), len(order)  # Both prune code.
        slots = stored.T[:, :k] if flipped else stored
        rule, clock = Rule(*numbers), counters.view(CLOCK)[0]
        state = State(slots, marks, clock, scales if scaled else None)
        coef = slots[WEIGHT]
        for_loss, spare = carve(spare, (3 * k + 2, 1))
        scores, targets, curvatures = for_loss[:k], for_loss[k : 2 * k], for_loss[2 * k :]
        weight, spare = carve(spare, (1,))
        for_sweep, _ = carve(spare, (3, 1, k + LANES))
        carry = Carry(for_sweep[0], for_sweep[1], for_sweep[2])
        factors, products, ahead = carry.factors[0], carry.products[0], carry.ahead[0]
        d, last = unsigned(slots.shape[2] - 1), 0
        for epoch in range(len(rates)):
            if len(seed) and start == 0:
                shuffle(order, seed)
            scale, steps = clock.scale, clock.steps
            # Sweeps lag one step behind and look one row ahead, so there is one more at each end.
            for position in range(start - direct, stop + direct):
                i = order[unsigned(min(max(position, 0), n - 1))]
                soon = order[unsigned(min(position + LOOKAHEAD, n - 1))]
                later = order[unsigned(min(position + 2 * LOOKAHEAD, n - 1))]
                prefetch(y, soon * y.shape[1])
                if len(weights):
                    prefetch(weights, soon)
                if direct:
                    rows = Window(last, i, order[unsigned(min(position + 1, n - 1))], soon, later)
                    if flipped:
                        sweep_flipped(X, rows, stored[:, :, WEIGHT], carry)
                    else:
                        sweep(X, rows, coef, k, carry, position & 1 == 1)
                    if not start <= position < stop:
                        for c in range(k):
                            factors[c] = 0.0
                        continue
                else:
                    prefetch_row(X, soon, later)
                    scale = clock.scale
                    _touch(X, i, state, rule, touched)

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
                    eta = step_size(rate, rule, steps)
                    scale, applied = decayed_scale(state, rule, scale, eta)
                    if applied != 1:
                        ahead[0] *= applied
                    reach, intercept_reach = -eta / scale, -eta * rule.intercept
                    for c in range(k):
                        slope = scores[c, 0]
                        factors[c] = reach * slope
                        coef[c, d] += intercept_reach * slope
                else:
                    gradient = planes_of(state).gradient
                    for c in range(k):
                        if scores[c, 0] != 0:
                            axpy(X, i, scores[c, 0], gradient, c)
                            gradient[c, d] += scores[c, 0]
                    clock.pending += 1
                    if clock.pending >= rule.batch_size:
                        _step(X, state, rule, touched, rate)
            if direct:
                clock.scale, clock.steps, clock.rows = scale, steps, steps
            elif finish and clock.pending:
                _step(X, state, rule, touched, rates[epoch, -1])
            if len(models):
                publish(state, rule, models[epoch])

    return run
