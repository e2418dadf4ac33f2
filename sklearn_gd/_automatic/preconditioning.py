"""When to measure curvature, and how much of it.

One rule decides: buy a better preconditioner once the steps have cost about as much as it
does, if the steps still to come would cost more.
"""

import math
from typing import NamedTuple

import numpy as np

from .._curvature.hessian import Hessian
from .._curvature.plans import Plan, Planner
from .._curvature.structure import Curvature
from .._problem.centred import Point

# The steps that a matrix of all the columns is taken to save, and a cost that is never felt.
_WORTH_STEPS, _UNFELT_COST = 40, 5e8
# A sample may cost so many steps; a quadratic's, which is never measured again, more.
_SAMPLE_STEPS, _QUADRATIC_SAMPLE_STEPS = 1.5, 6
# With L1: the columns up to which all are worked on, and the fewest that a step may bring in.
_NARROW, _FEWEST_ENTRANTS = 128, 32


class Preconditioner(NamedTuple):
    """A curvature, with what the steps have cost: in all, and since it was measured."""

    curvature: Curvature
    spent: float
    spent_since: float
    # The point at which it was measured, and the tail that it lent to the ramps.
    point: Point
    tail: float

    @property
    def proximal(self) -> bool:
        """Whether it can hold weights at zero, in place of steps that stop at zero."""
        return not self.curvature.plan.bordered

    def charged(self, cost: float) -> "Preconditioner":
        return self._replace(spent=self.spent + cost, spent_since=self.spent_since + cost)


def working_set(planner: Planner, point: Point) -> np.ndarray:
    """The columns with a weight, and those that most violate the optimality conditions."""
    penalty, design = planner.problem.penalty, planner.design
    if design.width <= _NARROW or design.summary:
        return planner.everything
    used = (point.x[:, :-1] != 0).any(axis=0) | (penalty.l1 + penalty.signed == 0)[:-1]
    pull = np.abs(penalty.excess(point.gradient)).max(axis=0)[:-1]
    candidates = np.flatnonzero((pull > 0) & ~used)
    count = max(_FEWEST_ENTRANTS, int(used.sum()))
    if count < len(candidates):
        urgency = pull[candidates] ** 2 / design.variance[candidates]
        candidates = candidates[np.argpartition(-urgency, count)[:count]]
    used[candidates] = True
    return np.flatnonzero(used)


def _richest(planner: Planner, point: Point, spent: float) -> Plan:
    """The best plan that the steps so far would justify."""
    settings, step = planner.design.settings, planner.step_cost
    budget = max(2 * spent, _WORTH_STEPS * step, _UNFELT_COST)
    steps = _QUADRATIC_SAMPLE_STEPS if settings.loss.quadratic else _SAMPLE_STEPS
    sample_budget = max(steps * step, spent / 4)
    if not planner.problem.penalty.constrained:
        return planner.whole(budget, sample_budget) or planner.bordered(spent)
    heavy = working_set(planner, point)
    if planner.allows(len(heavy)):
        plan = planner.sampled(heavy, sample_budget)
        # A working set is measured again at each step, so it must be worth one.
        if plan.cost <= (
            budget if len(heavy) == len(planner.everything) else max(spent / 2, budget / 4)
        ):
            return plan
    # As an L2 term would, the L1 term holds small weights more firmly, and zeros most.
    penalty, size = planner.problem.penalty, np.abs(point.x).min(axis=0)
    ridge = np.where(size > 0, penalty.l2 + penalty.l1 / size, np.inf)
    return Planner(
        planner.problem, np.where(penalty.l1 + penalty.signed > 0, ridge, penalty.l2)
    ).bordered(spent)


def measured(
    planner: Planner,
    point: Point,
    tail: float,
    old: Preconditioner | None = None,
    plan: Plan | None = None,
) -> Preconditioner:
    """A new preconditioner."""
    problem, spent = planner.problem, old.spent if old else 0.0
    plan = plan or _richest(planner, point, spent)
    curvature = Hessian.at(problem, point, tail).curvature(plan, problem.penalty.l2, damped=True)
    return Preconditioner(curvature, spent, 0.0, point, tail)


def renewed(
    planner: Planner, point: Point, tail: float, old: Preconditioner, steps_left: float
) -> Preconditioner:
    """After a step: a new preconditioner if that pays, and otherwise the old one."""
    problem, step, known = planner.problem, planner.step_cost, old.curvature.plan
    old, quadratic = old.charged(step), problem.design.settings.loss.quadratic
    restricted = problem.penalty.constrained and old.proximal and not old.curvature.whole
    if restricted:
        outside = problem.penalty.excess(point.gradient) != 0
        outside[:, old.curvature.places] = False
        if outside.any():
            return measured(planner, point, tail, old)
    if known.cost <= _SAMPLE_STEPS * step and not (quadratic or known.bordered):
        return measured(planner, point, tail, old) if steps_left > 1 or known.stride == 1 else old
    if not steps_left * step > known.cost or 3 * old.spent_since < known.cost:
        return old
    plan = _richest(planner, point, old.spent)
    richer = (
        plan.cost > 2 * known.cost
        or plan.stride < known.stride
        or len(plan.heavy) > 2 * len(known.heavy)
    )
    pays = steps_left * step > plan.cost and 3 * old.spent_since >= plan.cost
    # Without a matrix, only the pairs know how the columns interact; they need time to learn.
    settled = not plan.bordered or old.spent_since >= old.spent / 3
    if pays and settled and (richer or not quadratic):
        return measured(planner, point, tail, old, plan)
    return old


def steps_left(decreases: tuple[float, ...], shortfall: float) -> float:
    """How many more steps the last few predicted decreases suggest."""
    recent = decreases[-max(2, len(decreases) // 2) :]
    if len(recent) < 2 or not 0 < recent[-1] < recent[0]:
        return math.inf
    return math.log(max(shortfall, 1.0)) * (len(recent) - 1) / math.log(recent[0] / recent[-1])
