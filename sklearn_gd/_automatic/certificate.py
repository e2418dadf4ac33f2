"""How far a point is from the optimum: the only source of `converged_` and `gap_`.

Any slopes u that the loss can have give a lower bound on it, by Fenchel's inequality:

    loss(v) >= loss(x) - slack + gradient @ (v - x)    for every model v.

The penalty then bounds what any v can gain. Weights with no penalty, the intercept among
them, must have no gradient left, so `balance` first moves the slopes by one Newton step.
"""

import math
from typing import NamedTuple

import numpy as np

from .._curvature.factor import RESOLUTION
from .._curvature.hessian import Hessian
from .._curvature.structure import Curvature
from .._kernels.compiler import Array
from .._problem.centred import Point, Problem

_EPSILON = float(np.finfo(float).eps)
# With a kink, `tol` counts this many times: the last digits are slow, and move no prediction.
_KINK_FACTOR = 100
# An estimate assumes that no direction among the light columns has less curvature than this
# share of the diagonal. Among the heavy ones it is `RESOLUTION`.
_LIGHT_RESOLUTION = 1e-10
# A J that tends to zero has no relative gap. It has arrived at `tol` times this share of
# the intercept-only model's. Least squares on a matrix can go down to its rounding.
_VANISHED, _VANISHED_EXACTLY = 1e-6, 1e-20
# A penalty too weak for a proof leaves it to an estimate that is this far within the target.
_UNPROVED_MARGIN = 1e-6
# Newton steps on the slopes go on for so long, while each shrinks the gap by this factor.
_BALANCING_STEPS, _BALANCING_RATE = 6, 0.25


class Dual(NamedTuple):
    """What some slopes say of the loss; `slack` is by term."""

    slack: Array | float
    gradient: Array
    # The places in a model whose gradient Newton steps have balanced.
    balanced: Array | slice


class Certificate(NamedTuple):
    """`gap` is J / J* - 1, and `shortfall` is that gap over what `tol` allows."""

    gap: float
    shortfall: float
    proved: bool = False
    # Whether the gap is within `tol`. A guess on the way never is.
    converged: bool = False


UNKNOWN = Certificate(math.inf, math.inf)


def _tolerance(problem: Problem) -> float:
    settings = problem.design.settings
    return max(settings.tol or 0.0, _EPSILON) * (_KINK_FACTOR if settings.loss.kinked else 1)


def _rounding(problem: Problem, point: Point) -> Array:
    """How finely each term of J can be measured, given the rounding of the scores."""
    noise = _EPSILON * problem.by_term(np.abs(point.x).dot(problem.design.magnitude))
    return (
        noise * (np.sqrt(point.sums.squared_slope) + 30 * noise) + 8 * _EPSILON * point.objectives
    )


def target(problem: Problem, point: Point) -> Array:
    """The absolute gap that is good enough for each term."""
    return _tolerance(problem) * point.levels + _rounding(problem, point)


def guess(point: Point, gap: float, allowed: float) -> Certificate:
    """What stands for a certificate on the way, from an absolute gap that nothing vouches for."""
    return Certificate(gap / max(point.objective - gap, allowed, 1e-300), gap / (allowed or 1e-300))


def _gains(problem: Problem, point: Point, dual: Dual) -> tuple[Array, Array]:
    """The most that each weight could gain: an estimate, and a bound where it has a penalty."""
    design, penalty, x = problem.design, problem.penalty, point.x
    gradient, terms = dual.gradient, len(point.levels)
    resolution = _LIGHT_RESOLUTION * design.variance
    resolution[dual.balanced] = 0.0
    resolution += RESOLUTION * design.magnitude**2
    squared_slope = point.sums.squared_slope.repeat(len(x) // terms)[:, None]
    stiffness = squared_slope / (2 * point.levels.repeat(len(x) // terms)[:, None] + 1e-300)
    if not penalty.constrained:  # What rounding leaves of a zero gradient is not evidence.
        noise, total = (
            2 * _EPSILON * np.sqrt(squared_slope) * design.magnitude,
            gradient + penalty.l2 * x,
        )
        gradient = gradient - np.minimum(np.maximum(total, -noise), noise)
    estimate = penalty.decrease(gradient, x, stiffness * resolution)
    return estimate, np.where(
        penalty.free, estimate, penalty.decrease(dual.gradient, x, np.zeros(1))
    )


def _bound(problem: Problem, point: Point, dual: Dual, gains: Array) -> Array:
    """The gains of each term; with L1, the optimum's own term being below J bounds them too."""
    penalty, x, bound = problem.penalty, point.x, problem.by_term(gains)
    if not penalty.l1.any():
        return bound
    held = penalty.l1 > 0
    at_zero = dual.gradient * x + penalty.l1 * np.abs(x) + 0.5 * penalty.l2 * x * x
    excess = np.abs(penalty.excess(dual.gradient)[:, held] / penalty.l1[held]).max()
    return np.minimum(bound, np.where(held, at_zero, gains).sum() + excess * point.objectives)


def certify(problem: Problem, point: Point, dual: Dual) -> Certificate:
    """The gap of a point on all the rows."""
    design, objectives = problem.design, point.objectives
    allowed, rounding = target(problem, point) + 1e-300, _rounding(problem, point)
    estimates, bounds = _gains(problem, point, dual)
    estimate = np.maximum(dual.slack + problem.by_term(estimates), 0.0)
    unbalanced = problem.penalty.free & design.live
    penalised = np.count_nonzero(unbalanced) < np.count_nonzero(design.live)
    unbalanced[dual.balanced] = False
    if penalised and not unbalanced.any():
        gap = np.maximum(dual.slack + _bound(problem, point, dual, bounds), 0.0)
        shortfall = float((gap / allowed).max())
        if shortfall <= 1 and (rounding < _tolerance(problem) * objectives).all():
            return Certificate(_relative(gap + rounding, objectives), shortfall, True, True)
        shortfall = min(shortfall, float((estimate / (_UNPROVED_MARGIN * allowed)).max()))
    else:
        exact = design.settings.loss.quadratic and isinstance(dual.balanced, slice)
        vanished = _VANISHED_EXACTLY if exact else _VANISHED
        floor = vanished * _tolerance(problem) * problem.baseline_loss
        estimate = np.where(objectives <= floor, 0.0, estimate)
        shortfall = float((estimate / allowed).max())
    shortfall = math.inf if math.isnan(shortfall) else shortfall
    scale = np.maximum(objectives, allowed / _tolerance(problem))
    return Certificate(
        _relative(np.minimum(estimate, objectives), scale), shortfall, False, shortfall <= 1
    )


def _relative(gap: Array, objectives: Array) -> float:
    return float((gap / (objectives - gap)).max())


def foresee(problem: Problem, point: Point, slack: float, places: Array | slice) -> float:
    """The shortfall to expect, if balancing these places leaves that slack; it takes no pass."""
    gradient = point.sums.gradient.copy()
    at_rest = problem.penalty.least_subgradient(point.gradient, point.x)
    gradient[:, places] -= at_rest[:, places]
    return certify(problem, point, Dual(slack, gradient, places)).shortfall


def balance(hessian: Hessian, point: Point, curvature: Curvature) -> Certificate:
    """Certify a point by its own slopes, moved by Newton steps on a block of its curvature."""
    problem, x = hessian.problem, point.x
    slack, penalty = problem.slack(point), problem.penalty
    step, gradient, best = np.zeros(x.shape), point.sums.gradient, UNKNOWN
    for _ in range(_BALANCING_STEPS):
        step += curvature.step(gradient + penalty.l2 * (x + step), x + step, penalty)
        change, added = hessian.shift(step, curvature.plan.stride)
        gradient = point.sums.gradient + change
        dual = Dual(slack + problem.by_term(added), gradient, curvature.places)
        found = certify(problem, point, dual)
        if found.converged or not found.shortfall < _BALANCING_RATE * best.shortfall:
            return found
        best = found
    return best
