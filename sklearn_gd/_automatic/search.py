"""Points on a descent, and the line search from one to the next."""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from .._kernels.compiler import Array


class Reading(NamedTuple):
    """One group's share of a pass: see `Sums`. The gradient is in centred coordinates."""

    loss: float
    smoothed_loss: float
    squared_slope: float
    gradient: Array
    weight: float


class Point(NamedTuple):
    x: Array
    # J, and what the steps minimise: J with its kinks smoothed.
    objective: float
    value: float
    # Of `value`, without the L1 term.
    gradient: Array
    # The duality gap that smoothing leaves, once `value` is at its minimum.
    bias: float
    reading: Reading


class Step(NamedTuple):
    end: Point
    # As multiples of the direction: the step taken, and the best one by the secant rule.
    length: float
    best_length: float


def first_order_change(gradient: Array, x: Array, step: Array, l1: Array | None) -> float:
    """The linear change of the smooth part along a step, plus the change of the L1 term."""
    change = np.vdot(gradient, step)
    return float(change if l1 is None else change + np.vdot(l1, np.abs(x + step) - np.abs(x)))


def line_search(
    here: Point, move: Callable[[float], Generator[Array, Reading, Point]], length: float,
    l1: Array | None, may_extend: bool, tries: int,
) -> Generator[Array, Reading, Step | None]:  # fmt: skip
    """Find a length at which `move` lowers the value by a fair share of what it promises."""
    best = None
    for attempt in range(tries):
        trial = yield from move(length)
        step, rise = trial.x - here.x, trial.value - here.value
        promised = first_order_change(here.gradient, here.x, step, l1)
        left = first_order_change(trial.gradient, here.x, step, l1)
        # By convexity a slope that is still falling proves a decrease, even when the
        # values are too close to compare.
        if math.isfinite(rise) and promised < 0 and (rise <= 1e-4 * promised or left <= 0):
            best = Step(trial, length, length * promised / min(promised - left, -1e-300))
            if not may_extend or left > 0.7 * promised or length < 1 or attempt > 8:
                break
            length *= 4
        elif best is not None or abs(promised) <= 1e-18 * here.value:
            break
        elif math.isfinite(rise + left) and left > promised and rise > promised:
            # The minimum of a parabola, or the crossing of the tangents at a kink.
            parabola = promised / (2 * (promised - rise))
            kink = (left - rise) / (left - promised)
            length *= min(max(parabola, 0.1), max(kink, 1e-3), 0.5)
        else:
            length *= 0.01
    return best
