"""How far a point is from the optimum: the only source of `converged_` and `gap_`.

Any slopes u that the loss can have give a lower bound on it, by Fenchel's inequality:

    loss(v) >= loss(x) - slack + gradient @ (v - x)    for every model v.

The penalty then bounds what any v can gain. Weights with no penalty, the intercept among
them, must have no gradient left, so the methods first *balance* their slopes.
"""

import math
from typing import NamedTuple

import numpy as np

from .._curvature.factor import RESOLUTION
from .._kernels.compiler import Array
from .._problem.centred import Point, Problem

_EPSILON = float(np.finfo(float).eps)
_TINY = 1e-300
# A gradient and a loss are right to about so many units in the last place of their terms.
_GRADIENT_ULPS, _LOSS_ULPS = 4, 8
# The share of J below which its rounding may matter.
_FINE = 1e-7
# With a kink, `tol` counts this many times: the last digits are slow, and move no prediction.
_KINK_FACTOR = 100
# An estimate assumes that no direction among the light columns has less curvature than this
# share of the diagonal. Among the heavy ones it is `RESOLUTION`.
_LIGHT_RESOLUTION = 1e-8
# Columns of 0 and 1 differ by whole rows, so for them it is this share of one row.
_INDICATOR_RESOLUTION = 0.1
# Where light columns have a penalty, an estimate serves only this far within the target.
_UNPROVED_MARGIN = 1e-3
# A J that tends to zero has no relative gap. It has arrived at `tol` times this share of
# the intercept-only model's. Least squares on a matrix goes further, down to its rounding.
VANISHED, _VANISHED_EXACTLY = 1e-6, 1e-14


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
    # If it is: for each term, the least that J* can be, and the most that J may be.
    lowest: Array | float = 0.0
    highest: Array | float = 0.0


UNKNOWN = Certificate(math.inf, math.inf)


def _tolerance(problem: Problem) -> float:
    settings = problem.design.settings
    return max(settings.tol or 0.0, _EPSILON) * (_KINK_FACTOR if settings.loss.kinked else 1)


def rounding_of(problem: Problem, point: Point) -> Array:
    """How finely each term of J can be measured, given the rounding of the scores."""
    loss = problem.design.settings.loss
    noise = _EPSILON * problem.by_term(np.abs(point.x).dot(problem.design.magnitude))
    terms = point.objectives
    if not (loss.quadratic or loss.piecewise):  # A deviance is a difference of larger terms.
        terms = terms + _LOSS_ULPS * problem.stiffness
    return noise * (np.sqrt(point.sums.squared_slope) + 30 * noise) + _LOSS_ULPS * _EPSILON * terms


def target(problem: Problem, point: Point) -> float:
    """The absolute gap that is good enough, for all the terms together."""
    wanted = _tolerance(problem) * sum(point.levels.tolist())
    # The rounding is dear to work out, and counts only if the gap must be tiny.
    tiny = wanted < _FINE * point.objective or point.objective < VANISHED * problem.baseline_loss[0]
    return wanted + (rounding_of(problem, point).sum() if tiny else 0.0) + _TINY


def guess(point: Point, gap: float, allowed: float, margin: float = 1.0) -> Certificate:
    """What stands for a certificate on the way, from an absolute gap that nothing vouches for."""
    return Certificate(gap / max(point.objective - gap, allowed), margin * gap / allowed)


def _denoised(problem: Problem, point: Point, gradient: Array) -> Array:
    """A gradient, less the rounding errors of its sums where those keep it from rest."""
    penalty, x = problem.penalty, point.x
    if problem.group > 1:  # A softmax's slopes sum to zero.
        gradient = gradient - np.add.reduce(gradient) / len(gradient)
    slopes = np.sqrt(point.sums.squared_slope).repeat(problem.group)[:, None]
    noise = _GRADIENT_ULPS * _EPSILON * slopes * problem.design.magnitude
    return gradient - penalty.least_subgradient(gradient + penalty.l2 * x, x).clip(-noise, noise)


def _least_curvature(problem: Problem, point: Point, balanced: Array | slice) -> Array:
    """The diagonal below which, for an estimate, the curvature of the loss is not to fall."""
    design = problem.design
    light = np.where(design.indicators, _INDICATOR_RESOLUTION / design.n_rows, _LIGHT_RESOLUTION)
    resolution = light * design.variance
    resolution[balanced] = 0.0
    resolution += RESOLUTION * design.magnitude**2
    stiffness = point.sums.squared_slope / (2 * np.minimum(point.levels, point.sums.loss) + _TINY)
    return stiffness.repeat(problem.group)[:, None] * resolution


def _bound(problem: Problem, point: Point, gradient: Array, least: Array) -> Array:
    """The most that each term can gain, from the penalty alone wherever there is one."""
    penalty, x = problem.penalty, point.x
    held, ridge = penalty.l1 > 0, np.full(len(point.objectives), np.inf)
    if not held.any() or penalty.l2.any():
        ridge = problem.by_term(penalty.decrease(gradient, x, least * penalty.free))
    if not held.any():
        return ridge
    # The optimum's L1 term is less than J, which limits what an excess can gain.
    free = np.flatnonzero(~held)
    gains = gradient * x + penalty.l1 * np.abs(x) + 0.5 * penalty.l2 * x * x
    gains[:, free] = penalty.of_columns(free).decrease(
        gradient[:, free], x[:, free], least[:, free]
    )
    excess = np.abs(penalty.excess(gradient) / np.where(held, penalty.l1, np.inf)).max()
    return np.minimum(ridge, gains.sum() + excess * point.objectives)


def certify(problem: Problem, point: Point, dual: Dual) -> Certificate:
    """The gap of a point on all the rows."""
    design, penalty, objectives = problem.design, problem.penalty, point.objectives
    tolerance, rounding = _tolerance(problem), rounding_of(problem, point)
    allowed = tolerance * point.levels + rounding + _TINY
    gradient = _denoised(problem, point, dual.gradient)
    least = _least_curvature(problem, point, dual.balanced)
    free, whole = penalty.free & design.live, isinstance(dual.balanced, slice)
    penalised = np.count_nonzero(free) < np.count_nonzero(design.live)
    free[dual.balanced] = False
    if penalised and not free.any():
        bound = np.maximum(dual.slack + _bound(problem, point, gradient, least), 0.0)
        shortfall = _worst(bound / allowed)
        if shortfall <= 1 and (rounding < tolerance * objectives).all():
            proved, lowest = _relative(bound + rounding, objectives), objectives - bound
            return Certificate(proved, shortfall, True, True, lowest - rounding, lowest + allowed)
        if shortfall > 1 and not problem.resolve:  # Rounding may not yet be what is in the way.
            return Certificate(math.inf, shortfall)
        allowed = allowed if whole or shortfall <= 1 else rounding + _UNPROVED_MARGIN * allowed
    gap = np.maximum(dual.slack + problem.by_term(penalty.decrease(gradient, point.x, least)), 0.0)
    gap = np.minimum(gap, objectives)
    lowest, highest = objectives - gap, objectives - gap + allowed
    if not penalised:
        floor = VANISHED * tolerance * problem.baseline_loss
        exact = design.settings.loss.quadratic and whole
        vanished = objectives <= floor * (_VANISHED_EXACTLY if exact else 1)
        allowed, highest = (np.maximum(limit, vanished * floor) for limit in (allowed, highest))
    shortfall, scale = _worst(gap / allowed), np.maximum(objectives, allowed / tolerance)
    return Certificate(_relative(gap, scale), shortfall, False, shortfall <= 1, lowest, highest)


def carried(certificate: Certificate, problem: Problem, point: Point) -> Certificate:
    """The certificate of another point, from one that has placed the optimum."""
    if not certificate.converged:
        return certificate
    objectives, lowest, highest = point.objectives, certificate.lowest, certificate.highest
    scale = (
        objectives
        if certificate.proved
        else np.maximum(objectives, (highest - lowest) / _tolerance(problem))
    )
    gap = max(_relative(objectives - lowest, scale), 0.0)
    within = bool((objectives <= highest + rounding_of(problem, point)).all())
    return certificate._replace(gap=gap, proved=certificate.proved and within, converged=within)


def _worst(values: Array) -> float:
    worst = float(values.max())
    return math.inf if math.isnan(worst) else worst


def _relative(gap: Array, objectives: Array) -> float:
    return _worst(gap / (objectives - gap))
