"""The textbook update rules, applied to the columns that a step touched.

Work on other columns is put off, so a sparse step costs only its non-zeros:

- the plain rule's L2 decay goes into one factor, SCALE, by which weights are multiplied;
- the L1 penalty accrues in OWED, and each weight records what it has paid (the
  cumulative penalty of Tsuruoka, Tsujii and Ananiadou, 2009);
- the average's running sum catches up from SCALE_SUM when a column is next touched.

The intercept is the last column; it is touched by every step and never penalised.
"""

import math

from .compiler import (
    Array,
    Function,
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
PLAIN, MOMENTUM, NESTEROV, ADAGRAD, ADAM = range(5)
_ADAM_DECAY, _EPSILON = 0.999, 1e-8

# The entries of `options`.
RULE, INERTIA, POWER, L1, L2, POSITIVE, INTERCEPT, BATCH, AVERAGE_FROM = range(9)
# The entries of `clock`. PENDING counts the rows of an unfinished mini-batch.
STEPS, ROWS, SCALE, SCALE_SUM, AVERAGED, OWED, PENDING, TOUCHED = range(8)
# The (output, column) planes of `slots`.
WEIGHT, GRADIENT, FIRST, SECOND, SUM, PAID = range(6)
# The rows of `marks`, which has one entry per column.
LAST_STEP, SUMMED_TO, LISTED = range(3)


@inline
def _rule(
    rule: int, slots: Array, c: int, j: int, g: float, inertia: float,
    first_bias: float, second_bias: float,
) -> float:  # fmt: skip
    """The step per unit of learning rate, for the gradient g of weight (c, j)."""
    if MOMENTUM <= rule <= NESTEROV:
        velocity = slots[FIRST, c, j] = inertia * slots[FIRST, c, j] + g
        return velocity if rule == MOMENTUM else g + inertia * velocity
    if rule == ADAGRAD:
        slots[SECOND, c, j] += g * g
    elif rule == ADAM:
        slots[SECOND, c, j] += (1 - _ADAM_DECAY) * (g * g - slots[SECOND, c, j])
        slots[FIRST, c, j] += (1 - inertia) * (g - slots[FIRST, c, j])
        g = slots[FIRST, c, j] / first_bias
    return g * _gain(rule, slots, c, j, inertia, second_bias)


@inline
def _gain(rule: int, slots: Array, c: int, j: int, inertia: float, second_bias: float) -> float:
    """How much further than the plain rule a steady gradient moves this weight."""
    if rule >= ADAGRAD:
        return 1 / (math.sqrt(slots[SECOND, c, j] / second_bias) + _EPSILON)
    return 1.0 if rule == PLAIN else 1 / (1 - inertia)


@inline
def _second_bias(options: Array, clock: Array) -> float:
    return 1 - _ADAM_DECAY ** max(clock[STEPS], 1.0) if options[RULE] == ADAM else 1.0


@inline
def _l1_payment(weight: float, paid: float, owed: float, gain: float) -> float:
    """How far the unpaid penalty moves a weight; never past zero."""
    sign = math.copysign(1.0, weight)  # A branch here would be a coin toss for the processor.
    return -sign * min(abs(weight), max(owed + sign * paid, 0.0) * gain)


@inline
def step_size(rate: float, options: Array, steps: float) -> float:
    """The learning rate of a step, counted from 1."""
    return rate / steps ** options[POWER] if options[POWER] else rate


@inline
def _update_sums(
    slots: Array, marks: Array, clock: Array, options: Array, columns: Columns, n: int
) -> None:
    if options[AVERAGE_FROM]:
        now, last = clock[SCALE_SUM], slots.shape[1] - 1
        for c in range(last + 1):
            for p in range(n):
                j = column(columns, p)
                slots[SUM, c, j] += slots[WEIGHT, c, j] * (now - marks[SUMMED_TO, j])
                if c == last:
                    marks[SUMMED_TO, j] = now


@helper
def catch_up(
    slots: Array, marks: Array, clock: Array, options: Array, columns: Columns, n: int
) -> None:
    """Bring the sums and the L1 penalty of some columns up to date."""
    _update_sums(slots, marks, clock, options, columns, n)
    if options[L1]:
        rule, inertia, owed = int(options[RULE]), options[INERTIA], clock[OWED]
        bias = _second_bias(options, clock)
        for c in range(slots.shape[1]):
            for p in range(n):
                j = column(columns, p)
                gain = _gain(rule, slots, c, j, inertia, bias)
                change = _l1_payment(slots[WEIGHT, c, j], slots[PAID, c, j], owed, gain)
                slots[WEIGHT, c, j] += change
                slots[PAID, c, j] += change if rule == PLAIN else change / gain


@helper
def rescale(slots: Array, marks: Array, clock: Array, options: Array, scale: float) -> None:
    """Multiply the weights by `scale` for real, and restart SCALE at 1."""
    d = slots.shape[2] - 1
    _update_sums(slots, marks, clock, options, None, d)
    for c in range(slots.shape[1]):
        for j in range(d):
            if options[L1]:
                slots[PAID, c, j] *= scale
            slots[WEIGHT, c, j] *= scale
    for j in range(marks.shape[1]):
        marks[SUMMED_TO, j] = 0.0
    clock[OWED] *= scale
    clock[SCALE], clock[SCALE_SUM] = 1.0, 0.0


@inline
def decayed_scale(
    slots: Array, marks: Array, clock: Array, options: Array, scale: float, eta: float
) -> tuple[float, float]:
    """SCALE after one step of L2 decay, and the factor applied to keep it within range."""
    scale *= 1 - eta * options[L2]
    # Differences of SCALE_SUM lose as many digits as SCALE has shrunk.
    if (1e-3 if options[AVERAGE_FROM] else 1e-50) < scale < 1e50:
        return scale, 1.0
    rescale(slots, marks, clock, options, scale)
    return 1.0, scale


@helper
def take_step(
    slots: Array, marks: Array, clock: Array, options: Array, rate: float,
    columns: Columns, n: int,
) -> None:  # fmt: skip
    """Step on the mean of the PENDING gradients summed in GRADIENT, and clear them."""
    rule, inertia, d = int(options[RULE]), options[INERTIA], slots.shape[2] - 1
    steps = clock[STEPS] = clock[STEPS] + 1
    eta, share = step_size(rate, options, steps), 1 / clock[PENDING]
    first_bias = 1 - inertia**steps if rule == ADAM else 1.0
    second_bias = _second_bias(options, clock)
    if rule == PLAIN:
        clock[SCALE] = decayed_scale(slots, marks, clock, options, clock[SCALE], eta)[0]
    _update_sums(slots, marks, clock, options, columns, n)
    l2, stride = options[L2], eta / clock[SCALE]
    floor = 0.0 if options[POSITIVE] else -math.inf
    largest_l2 = max(l2, (1 - inertia) / eta)
    for c in range(slots.shape[1]):
        for p in range(n):
            j = column(columns, p)
            weight, g = slots[WEIGHT, c, j], share * slots[GRADIENT, c, j]
            if rule != PLAIN:
                # A column makes up for the L2 gradient of the steps that it sat out.
                g += weight * min(l2 * (steps - marks[LAST_STEP, j]), largest_l2)
                g = _rule(rule, slots, c, j, g, inertia, first_bias, second_bias)
            weight -= stride * g
            slots[WEIGHT, c, j] = floor if weight < floor else weight
            slots[GRADIENT, c, j] = 0.0
        g = share * slots[GRADIENT, c, d] * options[INTERCEPT]
        slots[WEIGHT, c, d] -= eta * _rule(rule, slots, c, d, g, inertia, first_bias, second_bias)
        slots[GRADIENT, c, d] = 0.0
    for p in range(n if rule != PLAIN else 0):
        marks[LAST_STEP, column(columns, p)] = steps
    if options[L1]:
        clock[OWED] += stride * options[L1]
        catch_up(slots, marks, clock, options, columns, n)
    clock[ROWS] += clock[PENDING]
    clock[PENDING] = clock[TOUCHED] = 0.0
    if 0 < options[AVERAGE_FROM] <= clock[ROWS]:
        clock[SCALE_SUM] += clock[SCALE]
        clock[AVERAGED] += 1
        for c in range(slots.shape[1]):
            slots[SUM, c, d] += slots[WEIGHT, c, d]


@helper
def publish(slots: Array, marks: Array, clock: Array, options: Array, out: Array) -> None:
    """Write the model that the state stands for, leaving the state as it is."""
    rule, inertia, d = int(options[RULE]), options[INERTIA], slots.shape[2] - 1
    count = clock[AVERAGED] if options[AVERAGE_FROM] else 0.0
    bias, scale, has_l1 = _second_bias(options, clock), clock[SCALE], options[L1] > 0
    for c in range(slots.shape[1]):
        for j in range(out.shape[1] - 1):
            weight = slots[WEIGHT, c, j]
            if count:
                elapsed = clock[SCALE_SUM] - marks[SUMMED_TO, j]
                out[c, j] = (slots[SUM, c, j] + weight * elapsed) / count
                continue
            if has_l1:
                gain = _gain(rule, slots, c, j, inertia, bias)
                weight += _l1_payment(weight, slots[PAID, c, j], clock[OWED], gain)
            out[c, j] = scale * weight
        out[c, -1] = slots[SUM, c, d] / count if count else slots[WEIGHT, c, d]


@kernel
def full_step() -> Function:
    def run(
        slots: OutStack, marks: OutMatrix, clock: OutVector, options: Vector,
        rate: Real, out: OutMatrix,
    ) -> None:  # fmt: skip
        """Step on all columns, and write the model to `out`."""
        take_step(slots, marks, clock, options, rate, None, slots.shape[2] - 1)
        # Forgiving the unpaid penalty makes this the proximal gradient step.
        clock[OWED] = 0.0
        for c in range(slots.shape[1] if options[L1] else 0):
            for j in range(slots.shape[2]):
                slots[PAID, c, j] = 0.0
        publish(slots, marks, clock, options, out)

    return run
