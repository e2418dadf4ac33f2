"""Preconditioned L-BFGS steps; with a fresh matrix they are Newton's.

With L1 or bounds they are proximal Newton steps on a working set, or orthant-wise steps
where that set is too large for a matrix. A fit may pass through easier *stages* first: a
sample of the rows, or a kink rounded off.
"""

import math
from typing import NamedTuple

import numpy as np

from .._curvature.hessian import Hessian
from .._curvature.plans import HEAVIEST, Plan, Planner
from .._kernels.compiler import Array
from .._problem.centred import Point, Problem
from . import directions, preconditioning, stages
from .certificate import UNKNOWN, Certificate, balance, foresee, guess, rounding_of, target
from .method import Iterate, Method
from .preconditioning import Preconditioner
from .search import Step, first_order_change, line_search

# The pairs that L-BFGS keeps; fewer beyond so many weights, for the memory's sake.
_PAIRS, _FEW_PAIRS, _MANY_WEIGHTS = 10, 3, 2**23
# The tail damps steps on ramps, and adapts by this factor as in Levenberg-Marquardt.
_FIRST_TAIL, _LEAST_TAIL, _TAIL_AFTER_FAILURE, _TAIL_FACTOR = 0.1, 1e-9, 1e-3, 3
# A step is far from the optimum if it predicts this share of the value.
_FAR = 0.02
# The predicted decrease falls by about this factor from within the target to a certificate.
_CERTIFICATE_MARGIN = 30
# Steps have stalled after so many in a row that neither lower the value nor the prediction.
_PATIENCE = 20
# Steps on a cheap matrix that have not arrived after so many may be blind to a direction.
_NEWTON_STEPS = 30
# One more step after convergence is almost free below this cost.
_CHEAP_STEP = 1e7
# Without a penalty, a block of all the columns certifies sparse rows up to this width.
SPARSE_WHOLE = 1024


class Progress(NamedTuple):
    """What the steps of one stage have shown."""

    pairs: tuple[directions.Pair, ...] = ()
    decreases: tuple[float, ...] = ()
    # The step length to try first while the optimum is far.
    stride: float = 1.0
    futile_steps: int = 0
    # A certificate is tried again once the predicted decrease is below this.
    retry_below: float = math.inf
    lowest: float = math.inf


class State(NamedTuple):
    planner: Planner
    point: Point
    preconditioner: Preconditioner
    tail: float
    progress: Progress = Progress()
    direction: Array = np.empty(0)
    certificate: Certificate = UNKNOWN

    @property
    def stage(self) -> Problem:
        return self.planner.problem

    @property
    def orthant_wise(self) -> bool:
        return self.stage.penalty.constrained and not self.preconditioner.proximal


def start(problem: Problem, x: Array | None) -> Iterate:
    stage = stages.first(problem, warm=x is not None)
    planner, point = Planner(stage), stage.evaluate_start(x)
    preconditioner = preconditioning.measured(planner, point, _FIRST_TAIL)
    state = _prepared(State(planner, point, preconditioner, _FIRST_TAIL))
    return _iterate(state, stage, 0.0, last=False)


def step(problem: Problem, state: State) -> Iterate | None:
    """The next iterate; None if even the best curvature finds no way down."""
    found = _search(state)
    if state.certificate.converged:
        # The certificate covers any lower point. This step sets the zeros of L1.
        if found is None or found.end.objective > state.point.objective * (1 + 1e-14):
            return _iterate(state, state.stage, 0.0, last=True)
        return _iterate(state._replace(point=found.end), state.stage, found.length, last=True)
    creeping = len(state.progress.decreases) == _NEWTON_STEPS and not state.stage.resolve
    if found is None or (creeping and state.preconditioner.curvature.plan.cost < _CHEAP_STEP):
        state = _prepared(_afresh(state))
        if state.certificate.converged:
            return _iterate(state, state.stage, 0.0, last=True)
        if (found := _search(state)) is None:
            return None
    return _iterate(_prepared(_moved(state, found), renew=True), state.stage, found.length, False)


METHOD = Method(start, step)


def _iterate(state: State, stage: Problem, step_size: float, last: bool) -> Iterate:
    constrained, certificate = stage.penalty.constrained, state.certificate
    polish = constrained or state.planner.step_cost < _CHEAP_STEP
    polish = polish and state.progress.decreases[-1] > 1e-20 * state.point.value
    return Iterate(
        "owl-qn" if state.orthant_wise else "proximal-newton" if constrained else "lbfgs",
        state.point,
        certificate,
        step_size,
        stage.design.n_rows // stage.every,
        last or (certificate.converged and not polish),
        state.preconditioner.curvature,
        state,
    )


def _search(state: State) -> Step | None:
    stage, point, progress = state.stage, state.point, state.progress
    if not progress.decreases[-1] > 0 or progress.futile_steps >= _PATIENCE:
        return None
    # Far from the optimum of an exponential tail, Newton steps keep falling short.
    plain = not (
        stage.penalty.constrained or stage.design.settings.loss.piecewise or progress.pairs
    )
    length = progress.stride if plain and progress.decreases[-1] > _FAR * point.value else 1.0
    return line_search(stage, point, state.direction, length, state.orthant_wise)


def _moved(state: State, found: Step) -> State:
    """The state at the end of a step."""
    here, end, progress = state.point, found.end, state.progress
    moved, change = (end.x - here.x).ravel(), (end.gradient - here.gradient).ravel()
    pairs, product = progress.pairs, float(np.vdot(moved, change))
    if product > 0:
        kept = _PAIRS if moved.size <= _MANY_WEIGHTS else _FEW_PAIRS
        pairs = (*pairs, directions.Pair(moved, change, product))[-kept:]
    lowest = min(progress.lowest, here.value)
    futile = end.value > lowest - sum(rounding_of(state.stage, end).tolist()) and (
        2 * progress.decreases[-1] > min(progress.decreases[:-1], default=math.inf)
    )
    tail = state.tail / _TAIL_FACTOR
    if found.length < 1:
        tail = max(state.tail * _TAIL_FACTOR, _TAIL_AFTER_FAILURE)
    progress = Progress(
        pairs,
        progress.decreases,
        min(max(1.2 * found.best_length, 1), 2),
        progress.futile_steps + 1 if futile else 0,
        progress.retry_below,
        lowest,
    )
    return state._replace(point=end, tail=min(max(tail, _LEAST_TAIL), 1.0), progress=progress)


def _afresh(state: State) -> State:
    """After a failed step: the next stage, or else the most exact curvature of this one."""
    stage = state.stage
    if stage.every > 1:
        return _on_stage(state, stages.larger(stage))
    planner = Planner(stage._replace(resolve=True))
    point, old = planner.problem.evaluate(state.point.x), state.preconditioner
    whole = old.curvature.whole and planner.allows(len(planner.everything))
    plan = planner.plan(planner.everything, 1, coupled=True) if whole else None
    preconditioner = preconditioning.measured(planner, point, state.tail, old, plan)
    exhausted = stage.resolve and state.progress.futile_steps >= _PATIENCE
    return State(
        planner, point, preconditioner, state.tail, Progress(futile_steps=exhausted * _PATIENCE)
    )


def _on_stage(state: State, stage: Problem) -> State:
    planner, old = Planner(stage), state.preconditioner
    point = stage.evaluate_start(state.point.x)
    # A smaller sample's matrix will do, until the steps say otherwise.
    known = old.curvature
    if (
        stage.smoothing != state.stage.smoothing
        or not known.whole
        or known.plan.cost < planner.step_cost / 8
    ):
        old = preconditioning.measured(planner, point, state.tail, old)
    return State(planner, point, old, state.tail)


def _direction(state: State) -> tuple[Array, float]:
    """The next step, and the decrease that it predicts."""
    stage, x, gradient = state.stage, state.point.x, state.point.gradient
    penalty, curvature, pairs = stage.penalty, state.preconditioner.curvature, state.progress.pairs

    def level(step: Array) -> Array:
        if stage.group > 1:  # Adding one vector to every class leaves the loss as it is.
            shared = step[:, -1:] if penalty.constrained else step
            shared -= np.add.reduce(shared) / len(shared)
        return step

    def solve(flat: Array, moving: Array | None = None) -> Array:
        mask = None if moving is None else moving.reshape(x.shape)
        return level(curvature.solve(flat.reshape(x.shape), mask)).ravel()

    if penalty.constrained and not state.orthant_wise:
        step = curvature.step(gradient, x, penalty)
        if stage.resolve:
            step = Hessian.at(stage, state.point, state.preconditioner.tail).refined(
                curvature, state.point, step
            )
        step = level(step)
        return step, -0.5 * first_order_change(stage, gradient, x, step)
    slope = penalty.least_subgradient(gradient, x).ravel()
    if penalty.constrained:
        step = directions.orthant_wise(slope, x.ravel(), pairs, solve)
    else:
        step = directions.quasi_newton(slope, pairs, solve)
    return step.reshape(x.shape), -0.5 * float(np.vdot(slope, step))


def _with(state: State, preconditioner: Preconditioner) -> State:
    """The state with a preconditioner. A fresh matrix knows more than the pairs."""
    curvature, progress = preconditioner.curvature, state.progress
    if (
        curvature is not state.preconditioner.curvature
        and (curvature.plan.coupled or len(curvature.measured.blocks) == 1)
        and not curvature.plan.bordered
    ):
        progress = progress._replace(pairs=())
    return state._replace(preconditioner=preconditioner, progress=progress)


def _renewed(state: State, goal: float) -> State:
    """After a step: the state with a new preconditioner, if that pays."""
    decreases = state.progress.decreases
    shortfall = state.certificate.shortfall if state.stage.every == 1 else decreases[-1] / goal
    left = preconditioning.steps_left(decreases, shortfall) - 1
    if state.stage.resolve:  # The predictions have been wrong once.
        left = math.inf
    old = state.preconditioner
    return _with(state, preconditioning.renewed(state.planner, state.point, state.tail, old, left))


def _prepared(state: State, renew: bool = False) -> State:
    """The state with its next direction and its certificate, on the stage that now applies."""
    while True:
        stage, point = state.stage, state.point
        allowed, slack = sum(target(stage, point).tolist()), stage.slack(point)
        goal = stages.goal(stage, point, allowed)
        if renew:
            state = _renewed(state, goal)
        direction, decrease = _direction(state)
        following = stages.following(stage, decrease, slack, goal, len(state.progress.decreases))
        if following is None:
            break
        state, renew = _on_stage(state, following), False
    progress = state.progress._replace(decreases=(*state.progress.decreases, decrease))
    estimate = guess(point, max(decrease, 0.0) + slack, allowed)
    estimate = estimate._replace(shortfall=_CERTIFICATE_MARGIN * estimate.shortfall)
    state = state._replace(direction=direction, progress=progress, certificate=estimate)
    near = 2 * decrease + slack <= allowed or point.objective <= 1e-6 * stage.baseline_loss.max()
    if stage.every == 1 and near and decrease < progress.retry_below:
        return _certified(state, decrease, slack)
    return state


def _blocks(state: State) -> list[Plan]:
    """The blocks on which the slopes could be balanced, cheapest first."""
    planner, known, stage = state.planner, state.preconditioner.curvature.plan, state.stage
    design, free = stage.design, np.flatnonzero((stage.penalty.free & stage.design.live)[:-1])
    budget, d = planner.step_cost, len(planner.everything)
    required = (
        free
        if planner.allows(len(free)) and (design.data.dense or len(free) <= SPARSE_WHOLE)
        else None
    )
    if len(free) == np.count_nonzero(design.live[:-1]) and required is not None:
        required = planner.everything
    elif required is None:
        required = planner.heaviest(HEAVIEST if planner.allows(HEAVIEST) else 0)
    heavy = planner.everything if len(known.heavy) == d else np.union1d(required, known.heavy)
    if known.cost <= 2 * budget and not known.bordered and planner.allows(len(heavy)):
        choices = [heavy]
    else:
        choices = [required, heavy][
            : 1 + (len(heavy) > len(required) and planner.allows(len(heavy)))
        ]
    if stage.resolve:
        return [planner.plan(own, 1, coupled=True) for own in choices]
    return [planner.sampled(own, budget / 2) for own in choices]


def _certified(state: State, decrease: float, slack: float) -> State:
    """Try for a certificate, if one is in sight. A failure asks for more exact curvature."""
    stage, point, old = state.stage, state.point, state.preconditioner
    shortfall = math.inf
    for plan in _blocks(state):
        whole = len(plan.heavy) + 1 == stage.design.width
        places = slice(None) if whole else np.append(plan.heavy, -1)
        if whole and plan.stride == 1:
            break
        share = len(plan.heavy) > 0
        shortfall = min(
            shortfall,
            foresee(stage, point, slack + 2 * decrease * (plan.stride if share else 1), places),
        )
        if shortfall <= 0.5:
            break
    else:
        return state._replace(certificate=state.certificate._replace(shortfall=2 * shortfall))
    hessian, known = Hessian.at(stage, point), old.curvature
    fresh = stage.design.settings.loss.quadratic or (
        old.point is point and not stage.design.settings.loss.piecewise and not known.damping
    )
    if not (
        fresh
        and known.whole
        and whole
        and (known.plan.coupled or stage.group == 1)
        and (known.resolved or not stage.resolve)
    ):
        known = hessian.curvature(plan, stage.penalty.l2)
    certificate = balance(hessian, point, known)
    if certificate.converged:
        if (
            known.whole
            and known.plan.stride <= old.curvature.plan.stride
            and known is not old.curvature
        ):
            state = _with(state, old._replace(curvature=known, point=point))
            state = state._replace(direction=_direction(state)[0])
        return state._replace(certificate=certificate)
    if not stage.resolve:
        return _prepared(_afresh(state._replace(tail=_LEAST_TAIL)))
    progress = state.progress._replace(retry_below=decrease / 4)
    return state._replace(progress=progress, tail=_LEAST_TAIL)
