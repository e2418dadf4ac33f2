"""Certifying a point by its own slopes, moved by Newton steps on a block of its curvature.

The block must hold the weights that have no penalty. Other heavy columns are worth holding
too, since their penalty alone would ask for a needlessly small gradient.
"""

import math

import numpy as np

from .._curvature.hessian import Hessian
from .._curvature.plans import HEAVIEST, Plan, Planner
from .._curvature.structure import Curvature
from .._kernels.compiler import Array
from .._problem.centred import Point
from .certificate import UNKNOWN, Certificate, Dual, certify
from .preconditioning import Preconditioner, working_set

# A block holds this many sparse columns with no penalty; dense ones, as many as fit.
_SPARSE_WHOLE = 1024
# The share of the allowed gap that a certificate must be expected to need, to be tried.
_HOPEFUL = 0.7
# A sample that costs this share of a step is small enough; a smaller would miss rare columns.
_SAMPLE_STEPS = 0.4
# A step on a working set may bring in other columns, so it must predict this much less.
_SET_CAUTION = 10
# Moving the slopes takes about so many passes.
_PASSES = 3
# Newton steps on the slopes go on for so long, while each shrinks the gap by this factor.
_STEPS, _RATE = 6, 0.25


def _required(planner: Planner) -> Array:
    """The columns that no penalty vouches for; if they are too many, the heaviest."""
    design = planner.design
    free = np.flatnonzero((planner.problem.penalty.free & design.live)[:-1])
    if not planner.allows(len(free)) or (len(free) > _SPARSE_WHOLE and not design.data.dense):
        return planner.heaviest(HEAVIEST if planner.allows(HEAVIEST) else 0)
    return planner.everything if len(free) == design.live[:-1].sum() else free


def _expected(planner: Planner, point: Point, heavy: Array, slack: float) -> float:
    """The shortfall if balancing some columns leaves this slack; it takes no pass."""
    problem, places = planner.problem, np.append(heavy, -1)
    gradient = point.sums.gradient.copy()
    gradient[:, places] -= problem.penalty.least_subgradient(point.gradient, point.x)[:, places]
    return certify(problem, point, Dual(slack, gradient, places)).shortfall


def _plan(planner: Planner, heavy: Array, headroom: float) -> Plan | None:
    """A block from a sample, whose slopes must move further, if they have that `headroom`.

    None if another step would cost less than the larger sample that is needed now.
    """
    problem = planner.problem
    sparsest = 1 if problem.smoothing else planner.sparsest_stride(len(heavy))
    whole = planner.plan(heavy, 1, coupled=True).cost + _PASSES * planner.pass_cost
    sparsest = min(sparsest, math.ceil(whole / (_SAMPLE_STEPS * planner.step_cost)))
    plans = [
        planner.plan(heavy, stride, coupled=True)
        for stride in (sparsest, int(min(max(headroom, 1), sparsest)))
    ]
    least, cost = (plan.cost + _PASSES * planner.pass_cost / plan.stride for plan in plans)
    return plans[1] if cost <= least + planner.step_cost else None


def prospect(
    planner: Planner, point: Point, known: Preconditioner, decrease: float, allowed: float
) -> tuple[Curvature | Plan | None, float]:
    """The block to balance on, if a certificate is in sight; and the shortfall to expect."""
    problem, curvature = planner.problem, known.curvature
    loss, plan, slack = problem.design.settings.loss, curvature.plan, problem.slack(point)
    fresh = loss.quadratic or (known.point is point and not loss.piecewise and plan.rate == 1)
    if problem.penalty.constrained and not curvature.whole:
        decrease *= _SET_CAUTION
    if fresh and not plan.bordered and len(curvature.measured.blocks) == 1:
        shortfall = (slack + 2 * decrease * plan.stride) / allowed
        if not curvature.whole and shortfall <= 1:
            shortfall = _expected(planner, point, plan.heavy, shortfall * allowed)
        return (curvature if shortfall <= 1 else None), shortfall

    required, shortfall = _required(planner), math.inf
    heavy = plan.heavy if curvature.whole else np.union1d(required, plan.heavy)
    if problem.penalty.constrained and plan.bordered:
        heavy = working_set(planner, point, entrants=0.0)
    elif problem.resolve and len(heavy) < HEAVIEST and planner.allows(HEAVIEST):
        heavy = np.union1d(heavy, planner.heaviest(HEAVIEST))
    choices = [required, heavy][: 1 + (len(heavy) > len(required) and planner.allows(len(heavy)))]
    cheap = plan.cost <= 2 * planner.step_cost and planner.step_cost > 2 * planner.pass_cost
    for choice in choices[-1:] if cheap or problem.resolve else choices:
        headroom = (
            (_HOPEFUL * allowed - slack) / (2 * decrease + 1e-300) if len(choice) else math.inf
        )
        block = _plan(planner, choice, headroom)
        if block and len(choice) == len(planner.everything):
            return block, 1.0
        if block:
            added = 2 * decrease * (block.stride if len(choice) else 1)
            shortfall = min(shortfall, _expected(planner, point, choice, slack + added))
            if shortfall <= 1:
                return block, shortfall
    return None, shortfall if shortfall < math.inf else 1 / _RATE


def balance(hessian: Hessian, point: Point, curvature: Curvature) -> Certificate:
    problem, x, penalty = hessian.problem, point.x, hessian.problem.penalty
    step, best = curvature.step(point.gradient, x, penalty), UNKNOWN
    for attempt in range(_STEPS):
        change, added = hessian.shift(step, curvature.plan.stride)
        gradient, slack = point.sums.gradient + change, problem.by_term(added)
        found = certify(
            problem, point, Dual(problem.slack(point) + slack, gradient, curvature.places)
        )
        if found.converged or not found.shortfall < _RATE * best.shortfall:
            return found
        if not attempt:  # The first step has settled the zeros.
            curvature, pull = hessian.on_face(curvature, x + step)
        step, best = step - curvature.solve(gradient + penalty.l2 * (x + step) + pull), found
    return best
