"""When a descent may believe that it has arrived.

The *gain* is the decrease that the next step promises. It estimates the gap to the
optimum, but only as well as the curvature behind it describes the way there.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from .costs import FULL

if TYPE_CHECKING:
    from .descent import Descent

# A tail this small hides nothing, yet keeps steps finite when no row is on a curved piece.
NO_TAIL = 1e-12


def target(descent: "Descent") -> float:
    """The gap in J that is good enough."""
    here, terrain, settings = descent.here, descent.terrain, descent.settings
    if descent.every > 1:  # A sample's optimum is itself about this far from the true one.
        return here.objective * here.x.size * descent.every / terrain.objective.targets[1]
    tol = max(settings.tol or 0.0, 1e-15) * (100 if settings.loss.kinked else 1)
    # J cannot be measured more finely than the rounding of the scores allows.
    noise = 2e-16 * max(np.abs(here.x).dot(terrain.magnitude).tolist())
    floor = noise * (math.sqrt(here.reading.squared_slope) + 30 * noise)
    # A J that tends to zero, as on separable classes, has no relative gap.
    zero = 1e-26 if settings.loss.quadratic and descent.kind == FULL else 1e-6 * tol
    return tol * abs(here.objective) + floor + zero * abs(descent.baseline_loss)


def bounded(descent: "Descent", amount: float) -> bool:
    """Whether J >= 0, or the penalty, proves the gap that small."""
    if descent.here.value <= amount:
        return True
    if descent.kind == FULL:
        return False
    slope, here, settings = descent.slope(), descent.here, descent.settings
    proved = np.vdot(slope, slope) <= 2 * settings.l2 * amount
    if settings.l1 and not proved:
        # The gap is at most slope @ (x - optimum), and the optimum's L1 term is less than J.
        reach = np.abs(slope[:, :-1]).max() * here.value / settings.l1
        proved = np.vdot(slope[:, :-1], here.x[:, :-1]) + reach <= amount
    if not proved:
        return False
    # The intercepts have no L2 term, only the curvature of the loss.
    mass = descent.curvature.diagonal(descent.terrain.width)[:, -1]
    return bool((slope[:, -1] ** 2 / (mass + 1e-300)).sum() <= amount / 10)


def _stagnant(descent: "Descent", amount: float, patience: int) -> bool:
    """Whether the last stretch of steps, which grows with their number, gained little."""
    values = descent.values
    window = max(patience, len(values) // (2 if descent.settings.loss.piecewise else 4))
    return len(values) > window and values[-window - 1] - values[-1] <= amount


def roughly_within(descent: "Descent", gain: float, amount: float) -> bool:
    """Whether the smoothed problem is probably solved to within `amount`."""
    if descent.kind == FULL:
        return 3 * gain < amount
    patience = descent.settings.n_iter_no_change
    return bounded(descent, amount) or _stagnant(descent, amount / 3, patience)


def stale(descent: "Descent", gain: float, amount: float) -> bool:
    """Whether the curvature is too old, or too blunt, to vouch for a small gain."""
    loss, since = descent.settings.loss, descent.since
    if loss.piecewise:
        return since.tail > NO_TAIL or since.steps > 0
    # Curvature can fall as fast as J does, so an old one understates the gap.
    outrun = since.backtracked or since.steps > 7 or gain * since.drop > (3 * amount) ** 2
    return outrun and not loss.quadratic


def vouched(descent: "Descent", gain: float, amount: float) -> bool:
    """Whether a small gain can be believed."""
    loss, gains = descent.settings.loss, descent.gains
    if bounded(descent, amount):
        return True
    if descent.kind != FULL:
        if FULL in descent.terrain.costs.kinds:
            return False
        patience = 2 * descent.settings.n_iter_no_change
        return _stagnant(descent, amount / (10 if loss.kinked else 1), patience)
    if stale(descent, gain, amount):
        return False
    # Near an optimum, gains collapse. Those that shrink only steadily come from the
    # curvature of a few outlying rows, which the steps are wearing away.
    collapsed = descent.step_size <= 1 and len(gains) > 1 and gain < 0.1 * gains[-2]
    collapsed = collapsed or gain <= 1e-4 * amount
    if loss.piecewise:
        # One row can hide the way on until a step has pushed it off its curved piece.
        tested = len(gains) > 1 and gains[-2] <= amount and descent.stepped_with_tail <= NO_TAIL
        return tested and collapsed
    return loss.quadratic or collapsed
