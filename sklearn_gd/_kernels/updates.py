"""The textbook update rules, applied to the columns that a step touched.

Work on other columns is put off, so a sparse step costs only its non-zeros:

- the plain rule's L2 decay goes into one factor, `clock.scale`, on all the weights;
- the L1 penalty accrues in `clock.owed`, and each weight records what it has paid (the
  cumulative penalty of Tsuruoka, Tsujii and Ananiadou, 2009);
- the average's running sum catches up from `clock.scale_sum` when a column is next touched.

With a penalty scale, columns decay at different rates, so the plain rule's L2 decay takes a
pass over the weights. The intercept is the last column; it is touched by every step and never
penalised. The order of the fields of `Planes`, `Marks` and `CLOCK` is part of the saved format.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from .backend.records import packed
from .compiler import (
    Array,
    Flag,
    Function,
    Int,
    OutIndices,
    OutMatrix,
    OutStack,
    OutVector,
    Real,
    Vector,
    helper,
    inline,
    kernel,
)
from .rows import Columns, column

OPTIMIZERS = ("plain", "momentum", "nesterov", "adagrad", "adam")
PLAIN, MOMENTUM, NESTEROV, ADAGRAD, ADAM = range(len(OPTIMIZERS))
# Kingma and Ba's values.
_ADAM_DECAY, _EPSILON = 0.999, 1e-8
# `clock.scale` is applied for real before the weights that it divides can overflow. With
# averaging that is sooner: differences of `scale_sum` lose as many digits as it has shrunk.
_LEAST_SCALE, _LEAST_AVERAGED_SCALE, _MOST_SCALE = 1e-50, 1e-3, 1e50


class Rule(NamedTuple):
    """The settings of the update."""

    # A position in OPTIMIZERS.
    optimizer: Int
    momentum: Real
    power_t: Real
    l1: Real
    l2: Real
    positive: Flag
    # 1 to learn the intercept, or 0.
    intercept: Real
    batch_size: Real
    # Averaging starts with this row, counted from 1; zero turns it off.
    average_from: Real


class Storage(NamedTuple):
    """The arrays that hold an optimizer's state, as they are saved."""

    # The `Planes`, stacked. Direct steps keep the first only.
    slots: OutStack
    # The `Marks`, stacked.
    marks: OutMatrix
    # The fields of `CLOCK`.
    clock: OutVector
    # The columns of the unfinished mini-batch.
    touched: OutIndices


class State(NamedTuple):
    """A `Storage` inside a kernel. Helpers name its planes anew, as views are slow to pass."""

    slots: Array
    marks: Array
    # A record of type `CLOCK`.
    clock: Any
    penalty_scale: Array | None


class Planes(NamedTuple):
    """What is kept for each output and column."""

    weight: Array
    # Summed over the rows of the unfinished mini-batch.
    gradient: Array
    first_moment: Array
    second_moment: Array
    running_sum: Array
    paid: Array


class Marks(NamedTuple):
    """What is kept for each column."""

    last_step: Array
    # The `scale_sum` up to which the running sums are complete.
    summed_to: Array
    # The step whose `touched` holds the column.
    listed: Array
    # Only with a penalty scale: the L1 penalty that accrued before `clock.owed` last restarted.
    owed: Array


# `pending` and `touched` count the rows and the columns of an unfinished mini-batch.
CLOCK_FIELDS = ("steps", "rows", "scale", "scale_sum", "averaged", "owed", "pending", "touched")
CLOCK = np.dtype((np.record, [(name, np.float64) for name in CLOCK_FIELDS]), align=True)
# The one plane that direct steps have too.
WEIGHT = Planes._fields.index("weight")
PackedRule = Annotated[Any, packed(Rule)]
PackedStorage = Annotated[Any, packed(Storage)]


@inline
def planes_of(state: State) -> Planes:
    slots = state.slots
    return Planes(slots[0], slots[1], slots[2], slots[3], slots[4], slots[5])


@inline
def marks_of(state: State) -> Marks:
    marks = state.marks
    return Marks(marks[0], marks[1], marks[2], marks[-1])


@inline
def _l2_of(l2: float, penalty_scale: Array | None, j: int) -> float:
    if penalty_scale is None:
        return l2
    return l2 * penalty_scale[j] ** 2


@inline
def _owed_by(owed: float, marks: Marks, penalty_scale: Array | None, j: int) -> float:
    if penalty_scale is None:
        return owed
    return marks.owed[j] + owed * penalty_scale[j]


@inline
def _direction(
    rule: Rule, planes: Planes, at: tuple[int, int], g: float, biases: tuple[float, float]
) -> float:
    """The step per unit of learning rate, for the gradient g of one weight."""
    first, second = planes.first_moment, planes.second_moment
    if MOMENTUM <= rule.optimizer <= NESTEROV:
        velocity = first[at] = rule.momentum * first[at] + g
        return velocity if rule.optimizer == MOMENTUM else g + rule.momentum * velocity
    if rule.optimizer == ADAGRAD:
        second[at] += g * g
    elif rule.optimizer == ADAM:
        second[at] += (1 - _ADAM_DECAY) * (g * g - second[at])
        first[at] += (1 - rule.momentum) * (g - first[at])
        g = first[at] / biases[0]
    return g * _gain(rule, planes, at, biases[1])


@inline
def _gain(rule: Rule, planes: Planes, at: tuple[int, int], second_bias: float) -> float:
    """How much further than the plain rule a steady gradient moves this weight."""
    if rule.optimizer >= ADAGRAD:
        return 1 / (math.sqrt(planes.second_moment[at] / second_bias) + _EPSILON)
    return 1.0 if rule.optimizer == PLAIN else 1 / (1 - rule.momentum)


@inline
def _second_bias(rule: Rule, steps: float) -> float:
    return 1 - _ADAM_DECAY ** max(steps, 1.0) if rule.optimizer == ADAM else 1.0


@inline
def _l1_payment(weight: float, paid: float, owed: float, gain: float) -> float:
    """How far the unpaid penalty moves a weight; never past zero."""
    sign = math.copysign(1.0, weight)  # A branch here would be a coin toss for the processor.
    return -sign * min(abs(weight), max(owed + sign * paid, 0.0) * gain)


@inline
def step_size(rate: float, rule: Rule, steps: float) -> float:
    """The learning rate of a step, counted from 1."""
    return rate / steps**rule.power_t if rule.power_t else rate


@inline
def _update_sums(state: State, rule: Rule, columns: Columns, n: int) -> None:
    if rule.average_from:
        planes, summed_to = planes_of(state), marks_of(state).summed_to
        now, last = state.clock.scale_sum, len(planes.weight) - 1
        for c in range(last + 1):
            for p in range(n):
                j = column(columns, p)
                planes.running_sum[c, j] += planes.weight[c, j] * (now - summed_to[j])
                if c == last:
                    summed_to[j] = now


@helper
def catch_up(state: State, rule: Rule, columns: Columns, n: int) -> None:
    """Bring the sums and the L1 penalty of some columns up to date."""
    _update_sums(state, rule, columns, n)
    if rule.l1:
        planes, marks, owed = planes_of(state), marks_of(state), state.clock.owed
        bias = _second_bias(rule, state.clock.steps)
        for c in range(len(planes.weight)):
            for p in range(n):
                j = column(columns, p)
                gain = _gain(rule, planes, (c, j), bias)
                due = _owed_by(owed, marks, state.penalty_scale, j)
                change = _l1_payment(planes.weight[c, j], planes.paid[c, j], due, gain)
                planes.weight[c, j] += change
                planes.paid[c, j] += change if rule.optimizer == PLAIN else change / gain


@helper
def _rescale(state: State, rule: Rule, scale: float) -> None:
    """Multiply the weights by `scale` for real, and restart `clock.scale` at 1."""
    weight, summed_to, clock = state.slots[WEIGHT], marks_of(state).summed_to, state.clock
    d = weight.shape[1] - 1
    _update_sums(state, rule, None, d)
    for c in range(len(weight)):
        for j in range(d):
            if rule.l1:
                planes_of(state).paid[c, j] *= scale
            weight[c, j] *= scale
    for j in range(len(summed_to)):
        summed_to[j] = 0.0
    clock.owed *= scale
    clock.scale, clock.scale_sum = 1.0, 0.0


@inline
def decayed_scale(state: State, rule: Rule, scale: float, eta: float) -> tuple[float, float]:
    """`clock.scale` after one step of L2 decay, and the factor applied to keep it within range."""
    scale *= 1 - eta * rule.l2
    if (_LEAST_AVERAGED_SCALE if rule.average_from else _LEAST_SCALE) < scale < _MOST_SCALE:
        return scale, 1.0
    _rescale(state, rule, scale)
    return 1.0, scale


@inline
def _decay(state: State, rule: Rule, penalty_scale: Array | None, eta: float) -> None:
    """One step of the plain rule's L2 decay, on the weights and on their L1 accounts."""
    if penalty_scale is None:
        state.clock.scale = decayed_scale(state, rule, state.clock.scale, eta)[0]
    elif rule.l2:
        planes, marks, d = planes_of(state), marks_of(state), len(penalty_scale)
        _update_sums(state, rule, None, d)
        for c in range(len(planes.weight)):
            for j in range(d):
                planes.weight[c, j] *= 1 - eta * _l2_of(rule.l2, penalty_scale, j)
        for j in range(d if rule.l1 else 0):
            factor = 1 - eta * _l2_of(rule.l2, penalty_scale, j)
            marks.owed[j] = factor * _owed_by(state.clock.owed, marks, penalty_scale, j)
            for c in range(len(planes.weight)):
                planes.paid[c, j] *= factor
        state.clock.owed = 0.0


@helper
def take_step(state: State, rule: Rule, rate: float, columns: Columns, n: int) -> None:
    """Step on the mean of the pending rows' gradients, and clear them."""
    planes, last_step, clock = planes_of(state), marks_of(state).last_step, state.clock
    (k, width), plain = planes.weight.shape, rule.optimizer == PLAIN
    d = width - 1
    steps = clock.steps = clock.steps + 1
    eta, share = step_size(rate, rule, steps), 1 / clock.pending
    biases = 1 - rule.momentum**steps if rule.optimizer == ADAM else 1.0, _second_bias(rule, steps)
    if plain:
        _decay(state, rule, state.penalty_scale, eta)
    _update_sums(state, rule, columns, n)
    stride, floor = eta / clock.scale, 0.0 if rule.positive else -math.inf
    overshooting_l2 = (1 - rule.momentum) / eta
    for c in range(k):
        for p in range(n):
            j = column(columns, p)
            weight, g = planes.weight[c, j], share * planes.gradient[c, j]
            if not plain:
                # A column makes up for the L2 gradient of the steps that it sat out.
                l2 = _l2_of(rule.l2, state.penalty_scale, j)
                g += weight * min(l2 * (steps - last_step[j]), max(l2, overshooting_l2))
                g = _direction(rule, planes, (c, j), g, biases)
            weight -= stride * g
            planes.weight[c, j] = floor if weight < floor else weight
            planes.gradient[c, j] = 0.0
        g = share * planes.gradient[c, d] * rule.intercept
        planes.weight[c, d] -= eta * _direction(rule, planes, (c, d), g, biases)
        planes.gradient[c, d] = 0.0
    for p in range(0 if plain else n):
        last_step[column(columns, p)] = steps
    if rule.l1:
        clock.owed += stride * rule.l1
        catch_up(state, rule, columns, n)
    clock.rows += clock.pending
    clock.pending = clock.touched = 0.0
    if 0 < rule.average_from <= clock.rows:
        clock.scale_sum += clock.scale
        clock.averaged += 1
        for c in range(k):
            planes.running_sum[c, d] += planes.weight[c, d]


@helper
def publish(state: State, rule: Rule, out: Array) -> None:
    """Write the model that the state stands for, leaving the state as it is."""
    weights, marks, clock = state.slots[WEIGHT], marks_of(state), state.clock
    count = clock.averaged if rule.average_from else 0.0
    bias, scale = _second_bias(rule, clock.steps), clock.scale
    for c in range(len(weights)):
        for j in range(out.shape[1] - 1):
            weight = weights[c, j]
            if count:
                elapsed = clock.scale_sum - marks.summed_to[j]
                out[c, j] = (planes_of(state).running_sum[c, j] + weight * elapsed) / count
                continue
            if rule.l1:
                planes, due = planes_of(state), _owed_by(clock.owed, marks, state.penalty_scale, j)
                gain = _gain(rule, planes, (c, j), bias)
                weight += _l1_payment(weight, planes.paid[c, j], due, gain)
            out[c, j] = scale * weight
        out[c, -1] = planes_of(state).running_sum[c, -1] / count if count else weights[c, -1]


@kernel
def full_step(scaled: bool) -> Function:
    """Unless `scaled`, the penalty scale is ignored."""

    def run(
        arrays: PackedStorage, numbers: PackedRule, scales: Vector, rate: Real, out: OutMatrix
    ) -> None:
        """Step on all columns, and write the model to `out`."""
        (slots, marks, clock, _), rule = arrays, Rule(*numbers)
        state = State(slots, marks, clock.view(CLOCK)[0], scales if scaled else None)
        take_step(state, rule, rate, None, slots.shape[2] - 1)
        # Forgiving the unpaid penalty makes this the proximal gradient step.
        state.clock.owed, paid = 0.0, planes_of(state).paid
        for c in range(len(paid) if rule.l1 else 0):
            for j in range(paid.shape[1]):
                paid[c, j] = 0.0
        publish(state, rule, out)

    return run
