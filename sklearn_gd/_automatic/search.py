"""The line search from one point to the next."""

import math
from typing import NamedTuple

import numpy as np

from .._kernels.compiler import Array
from .._problem.centred import Point, Problem
from .._problem.objective import Sums

# Armijo's share of the predicted decrease; and the share of the first slope that, if it is
# still left, makes a step worth extending by this factor.
_SUFFICIENT, _STILL_STEEP, _EXTENSION = 1e-4, 0.7, 4
_MAX_TRIALS, _MAX_EXTENSIONS = 30, 9
# A step that is predicted to gain less than this share of the value is lost in rounding.
_NEGLIGIBLE = 1e-32
# A length this near to 1 needs no second evaluation.
_NEAR_ONE = 1e-3


class Step(NamedTuple):
    end: Point
    # As multiples of the direction: the step taken, and the best one by the secant rule.
    length: float
    best_length: float


def first_order_change(problem: Problem, gradient: Array, x: Array, step: Array) -> float:
    """The linear change of the smooth part along a step, plus the change of the L1 term."""
    change, penalty = np.vdot(gradient, step), problem.penalty
    if penalty.constrained:
        change += (np.abs(x + step) - np.abs(x)).dot(penalty.l1).sum()
    return float(change)


def line_search(
    problem: Problem, here: Point, direction: Array, length: float, orthant_wise: bool
) -> Step | None:
    """Find a length that lowers the value by a fair share of what it predicts.

    If `orthant_wise`, weights stop at zero.
    """
    penalty, best = problem.penalty, None
    if problem.design.settings.loss.quadratic and not penalty.constrained:
        return _exact_step(problem, here, direction, length)
    for attempt in range(_MAX_TRIALS):
        x = here.x + length * direction
        if orthant_wise:
            x[(x * here.x < 0) & (penalty.l1 + penalty.signed > 0)] = 0.0
        trial, step = problem.evaluate(x), x - here.x
        rise, predicted = (
            trial.value - here.value,
            first_order_change(problem, here.gradient, here.x, step),
        )
        left = first_order_change(problem, trial.gradient, here.x, step)
        # By convexity a slope that is still falling proves a decrease. Where the values are
        # too close to compare, the slopes at the two ends stand in for them.
        unresolved = abs(rise) <= 1e-13 * abs(here.value)
        rise = (predicted + left) / 2 if unresolved else rise
        if math.isfinite(rise) and predicted < 0 and (rise <= _SUFFICIENT * predicted or left <= 0):
            best = Step(trial, length, length * predicted / min(predicted - left, -1e-300))
            steep = left <= _STILL_STEEP * predicted and attempt < _MAX_EXTENSIONS
            if penalty.constrained or length < 1 or not steep:
                break
            length *= _EXTENSION
        elif best is not None or abs(predicted) <= _NEGLIGIBLE * here.value:
            break
        elif math.isfinite(rise + left) and left > predicted and rise > predicted:
            # The minimum of a parabola, or the crossing of the tangents at a kink.
            parabola = predicted / (2 * (predicted - rise))
            kink = (left - rise) / (left - predicted)
            length *= min(max(parabola, 0.1), max(kink, 1e-3), 0.5)
        else:
            length *= 0.01
    return best


def _exact_step(problem: Problem, here: Point, direction: Array, first: float) -> Step | None:
    """The minimum of a quadratic along a line, from one evaluation.

    With such steps, L-BFGS is the method of conjugate gradients.
    """
    direction = first * direction
    trial = problem.evaluate(here.x + direction)
    predicted, left = (float(np.vdot(end.gradient, direction)) for end in (here, trial))
    if not (predicted < 0 and left > predicted):
        return None
    length = predicted / (predicted - left)
    if abs(length - 1) < _NEAR_ONE:
        return Step(trial, first, first * length)
    # Measured from the far end, so that the errors of a gradient do not outlive it.
    change, beyond = trial.sums.gradient - here.sums.gradient, length - 1
    loss = trial.sums.loss + beyond * np.vecdot(
        trial.sums.gradient + beyond / 2 * change, direction
    )
    x = here.x + length * direction
    if abs(beyond) > 1 or (loss < _NEAR_ONE * trial.sums.loss).any():
        return Step(problem.evaluate(x), first * length, first * length)
    sums = Sums(loss, loss, 2 * loss, trial.sums.gradient + beyond * change, trial.sums.weight)
    return Step(problem.point(x, sums), first * length, first * length)
