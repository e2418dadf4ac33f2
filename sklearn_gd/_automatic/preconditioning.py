"""When to measure curvature, and how much of it.

One rule decides: buy a better preconditioner once the steps have cost about as much as it
does, if the steps still to come would cost more. It is better if it is richer, or if the
old one has gone stale.
"""

import math
from typing import NamedTuple

import numpy as np

from .._curvature.hessian import Hessian
from .._curvature.plans import Plan, Planner
from .._curvature.structure import Curvature
from .._kernels.compiler import Array
from .._problem.centred import Point

# The steps that a matrix of all the columns is taken to save, and a cost that is never felt.
_WORTH_STEPS, _UNFELT_COST = 40, 5e8
# A working set is measured again and again. Sparse columns hardly interact, so gain less.
_SET_STEPS, _SPARSE_SET_STEPS = 20, 0.5
# A sample may cost so many steps; a quadratic's, which is never measured again, more.
_SAMPLE_STEPS, _QUADRATIC_SAMPLE_STEPS = 1, 6
# A matrix that costs no more than so many steps is measured whenever it has gone stale.
_CHEAP_STEPS = 1.5
# "About as much" is this share.
_RENT = 1 / 3
# Curvature is stale once the value has fallen by this share; a cheap one, far sooner.
_STALE_DROP, _CHEAP_STALE_DROP = 0.05, 1e-4
# Or once the best step is this many times longer than it predicts.
_STALE_LENGTH = 1.25
# With L1, up to so many columns are all worked on. Otherwise a working set has those with a
# weight, this share more, and so many more again.
_NARROW, _ENTRANTS, _FEWEST_ENTRANTS = 128, 0.4, 64
# Slow steps justify a border that costs this share of those to come, up to so many.
_BORDER_SHARE, _BORDER_STEPS = 1 / 4, 12


class Preconditioner(NamedTuple):
    """A curvature, with the point and the ramps' tail at which it was measured."""

    curvature: Curvature
    point: Point
    tail: float
    # What the fit has cost: in all, and since then.
    spent: float = 0.0
    spent_since: float = 0.0

    @property
    def proximal(self) -> bool:
        """Whether it can hold weights at zero, in place of steps that stop at zero."""
        return not self.curvature.plan.bordered


def working_set(planner: Planner, point: Point, entrants: float = _ENTRANTS) -> Array:
    """The columns with a weight, and those that are pulled hardest to have one.

    `entrants` is the number of those, as a share of the first kind.
    """
    penalty, design = planner.problem.penalty, planner.design
    used = (point.x[:, :-1] != 0).any(axis=0) | (penalty.l1 + penalty.signed == 0)[:-1]
    count = int(used.sum() * (1 + entrants)) + _FEWEST_ENTRANTS
    if design.width <= _NARROW or design.summary or count >= design.width - 1:
        return planner.everything
    pull = np.where(penalty.signed, -point.gradient, np.abs(point.gradient)).max(axis=0)
    urgency = ((pull - penalty.l1) / np.sqrt(design.variance))[:-1]
    urgency[~design.live[:-1]], urgency[used] = -np.inf, np.inf
    return np.sort(np.argpartition(-urgency, count)[:count])


def _richest(planner: Planner, point: Point, spent: float, to_come: float = 0.0) -> Plan:
    """The best plan that the steps so far would justify."""
    design, penalty, step = planner.design, planner.problem.penalty, planner.step_cost
    steps = _QUADRATIC_SAMPLE_STEPS if design.settings.loss.quadratic else _SAMPLE_STEPS
    budget, sample_budget = (
        max(2 * spent, _WORTH_STEPS * step, _UNFELT_COST),
        max(steps * step, spent / 8),
    )
    if not penalty.constrained:
        return planner.whole(budget, sample_budget) or planner.bordered(
            max(spent / 2, min(_BORDER_SHARE * to_come, _BORDER_STEPS * step))
        )
    heavy = working_set(planner, point)
    if len(heavy) < len(planner.everything):
        worth = _SET_STEPS if design.data.dense else _SPARSE_SET_STEPS
        budget, sample_budget = max(spent / 4, worth * step, _UNFELT_COST / 8), math.inf
    if (
        planner.allows(len(heavy))
        and (plan := planner.sampled(heavy, sample_budget)).cost <= budget
    ):
        return plan
    # As an L2 term would, the L1 term holds small weights more firmly, and zeros most.
    size = np.abs(point.x).min(axis=0)
    held = np.where(size > 0, penalty.l1 / size, np.inf)
    ridge = penalty.l2 + np.where(penalty.l1 + penalty.signed > 0, held, 0.0)
    return Planner(planner.problem, ridge).bordered(spent / 8)


def measured(
    planner: Planner, point: Point, tail: float, spent: float = 0.0, plan: Plan | None = None
) -> Preconditioner:
    """A new preconditioner: by default, the richest that the steps so far justify."""
    problem, plan = planner.problem, plan or _richest(planner, point, spent)
    curvature = Hessian.at(problem, point, tail).curvature(plan, problem.penalty.l2, damped=True)
    return Preconditioner(curvature, point, tail, spent + _RENT * plan.cost)


def lacks_columns(planner: Planner, point: Point, old: Preconditioner) -> bool:
    """Whether weights outside a working set would leave zero."""
    penalty = planner.problem.penalty
    if not penalty.constrained or not old.proximal or old.curvature.whole:
        return False
    outside = penalty.excess(point.gradient) != 0
    outside[:, old.curvature.places] = False
    return bool(outside.any())


class Outlook(NamedTuple):
    """What the last step says of those to come."""

    steps_left: float
    best_length: float


def renewed(
    planner: Planner, point: Point, tail: float, old: Preconditioner, outlook: Outlook
) -> Preconditioner:
    """After a step: a new preconditioner if that pays, and otherwise the old one."""
    problem, step, known = planner.problem, planner.step_cost, old.curvature.plan
    loss, spent, spent_since = (
        problem.design.settings.loss,
        old.spent + step,
        old.spent_since + step,
    )
    if lacks_columns(planner, point, old):
        return measured(planner, point, tail, spent)
    cheap = known.cost <= _CHEAP_STEPS * step and not known.bordered
    drop = old.point.value - point.value
    stale = not loss.quadratic and (
        loss.piecewise
        or problem.resolve
        or drop > (_CHEAP_STALE_DROP if cheap else _STALE_DROP) * point.value
        or known.bordered
        or outlook.best_length > _STALE_LENGTH
    )
    exact = old.curvature.whole and known.stride == problem.every and known.rate == 1
    if cheap and stale and (outlook.steps_left > 1 or (exact and known.stride == 1)):
        return measured(planner, point, tail, spent, known if exact else None)
    to_come = outlook.steps_left * step
    if to_come > known.cost and spent_since >= _RENT * max(known.cost, spent * known.bordered):
        plan = _richest(planner, point, spent, to_come)
        richer = plan.cost > 2 * known.cost or len(plan.heavy) > 2 * len(known.heavy)
        # A richer one may save most of the steps to come, and a fresher one only some.
        if (richer and _RENT * plan.cost < min(spent, to_come * _RENT)) or (
            stale and _RENT * plan.cost < min(spent_since, to_come * _RENT**2)
        ):
            return measured(planner, point, tail, spent, plan)
    return Preconditioner(old.curvature, old.point, old.tail, spent, spent_since)


def steps_left(decreases: tuple[float, ...], shortfall: float) -> float:
    """How many more steps the last few predicted decreases suggest."""
    recent = decreases[-max(2, len(decreases) // 2) :]
    if len(recent) < 2 or not 0 < recent[-1] < recent[0]:
        return math.inf
    return math.log(max(shortfall, 1.0)) * (len(recent) - 1) / math.log(recent[0] / recent[-1])
