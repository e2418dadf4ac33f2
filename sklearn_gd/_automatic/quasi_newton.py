"""Preconditioned L-BFGS steps; with a fresh matrix they are Newton's.

With L1 or bounds they are proximal Newton steps on a working set, or orthant-wise steps
where that set is too large for a matrix. A fit may pass through easier *stages* first: a
sample of the rows, or a kink rounded off.
"""

import math
from typing import NamedTuple

import numpy as np

from .._curvature.hessian import Hessian
from .._curvature.plans import Plan, Planner
from .._curvature.structure import Curvature
from .._kernels.compiler import Array
from .._problem.centred import Point, Problem
from . import directions, preconditioning, stages
from .balancing import balance, prospect
from .certificate import (
    UNKNOWN,
    VANISHED,
    Certificate,
    Dual,
    carried,
    certify,
    guess,
    rounding_of,
    target,
)
from .directions import Pair
from .method import Iterate, Method
from .preconditioning import Outlook, Preconditioner
from .search import Step, first_order_change, line_search

# The pairs that L-BFGS keeps; fewer beyond so many weights, for the memory's sake.
_PAIRS, _FEW_PAIRS, _MANY_WEIGHTS = 10, 3, 2**23
# The tail damps steps on ramps, and adapts by this factor as in Levenberg-Marquardt.
_FIRST_TAIL, _LEAST_TAIL, _TAIL_AFTER_FAILURE, _TAIL_FACTOR = 0.1, 1e-9, 1e-3, 3
# A step is far from the optimum if it predicts this share of the value. There, on an
# exponential tail, Newton steps keep falling short, so the next may start this much longer.
_FAR, _LONGEST_START, _OVERSHOOT = 0.02, 2.0, 1.2
# The predicted decrease falls by about this factor from within the target to a certificate.
_CERTIFICATE_MARGIN = 30
# After a failure, a certificate is tried again once it has fallen by this factor.
_RETRY = 4
# Steps have stalled after so many in a row that neither lower the value nor the prediction,
# if those are also this share of all the steps.
_PATIENCE, _PATIENT_SHARE = 20, 1 / 4
# Steps on a cheap matrix that have not arrived after so many may be blind to a direction.
_NEWTON_STEPS = 30
# A step or a matrix below this cost is almost free. So is then one more step after the
# certificate, unless it predicts no more than this share of the value.
_CHEAP, _NOTHING_LEFT = 1e7, 1e-20
# A smaller sample's matrix will do for the next, unless a new one costs this share of a step.
_FREE_MATRIX = 1 / 8


class Progress(NamedTuple):
    """What the steps of one stage have shown."""

    pairs: tuple[Pair, ...] = ()
    decreases: tuple[float, ...] = ()
    best_length: float = 1.0
    lowest_value: float = math.inf
    futile_steps: int = 0
    # A certificate is tried again once the predicted decrease is below this.
    retry_below: float = math.inf

    @property
    def stalled(self) -> bool:
        return self.futile_steps >= max(_PATIENCE, _PATIENT_SHARE * len(self.decreases))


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
    state = State(
        planner, point, preconditioning.measured(planner, point, _FIRST_TAIL), _FIRST_TAIL
    )
    return _iterate(_prepared(state), stage, 0.0)


def step(problem: Problem, state: State) -> Iterate | None:
    """The next iterate; None if even the best curvature finds no way down."""
    found = _search(state)
    if state.certificate.converged:
        return _last_step(state, found)
    creeping = len(state.progress.decreases) == _NEWTON_STEPS and not state.stage.resolve
    if found is None or (creeping and state.preconditioner.curvature.plan.cost < _CHEAP):
        state = _prepared(_afresh(state))
        if state.certificate.converged:
            return _iterate(state, state.stage, 0.0)
        if (found := _search(state)) is None:
            return None
    return _iterate(_prepared(_moved(state, found)), state.stage, found.length)


def _last_step(state: State, found: Step | None) -> Iterate:
    """One more step after the certificate, if that covers it. It sets the zeros of L1."""
    if found and (certificate := carried(state.certificate, state.stage, found.end)).converged:
        state = state._replace(point=found.end, certificate=certificate)
        return _iterate(state, state.stage, found.length)._replace(finished=True)
    return _iterate(state, state.stage, 0.0)._replace(finished=True)


def resume(state: object, problem: Problem) -> Iterate | None:
    """Go on under another penalty, with all that is known of the loss."""
    if not isinstance(state, State) or problem.first_smoothing:
        return None
    penalty = problem.penalty
    stage, old = state.stage._replace(penalty=penalty), state.preconditioner
    planner, point = Planner(stage), stage.point(state.point.x, state.point.sums)
    if preconditioning.lacks_columns(planner, point, old):
        preconditioner = preconditioning.measured(planner, point, state.tail, old.spent)
    else:
        measured_at = (
            point if old.point is state.point else stage.point(old.point.x, old.point.sums)
        )
        curvature = Hessian.at(stage, point, old.tail).with_ridge(old.curvature, penalty.l2)
        preconditioner = old._replace(curvature=curvature, point=measured_at)
    shift = np.tile(penalty.l2 - state.stage.penalty.l2, len(point.x))
    pairs = tuple(pair.stiffened(shift) for pair in state.progress.pairs)
    progress = Progress(pairs, best_length=state.progress.best_length)
    return _iterate(
        _prepared(State(planner, point, preconditioner, state.tail, progress)), stage, 0.0
    )


METHOD = Method(start, step, resume)


def _iterate(state: State, stage: Problem, step_size: float) -> Iterate:
    """`stage` is the one on which the step was taken."""
    constrained, certificate = stage.penalty.constrained, state.certificate
    one_more = constrained or state.planner.step_cost < _CHEAP
    one_more = one_more and state.progress.decreases[-1] > _NOTHING_LEFT * state.point.value
    return Iterate(
        "owl-qn" if state.orthant_wise else "proximal-newton" if constrained else "lbfgs",
        state.point,
        certificate,
        step_size,
        stage.design.n_rows // stage.every,
        certificate.converged and not one_more,
        state.preconditioner.curvature,
        state,
    )


def _search(state: State) -> Step | None:
    stage, point, progress = state.stage, state.point, state.progress
    if not progress.decreases[-1] > 0 or progress.stalled:
        return None
    length = 1.0
    plain = not (
        stage.penalty.constrained or stage.design.settings.loss.piecewise or progress.pairs
    )
    if plain and progress.decreases[-1] > _FAR * point.value and progress.lowest_value < math.inf:
        length = min(max(_OVERSHOOT * progress.best_length, 1), _LONGEST_START)
    elif stage.design.settings.loss.quadratic and not stage.penalty.constrained and progress.pairs:
        length = progress.best_length
    return line_search(stage, point, state.direction, length, state.orthant_wise)


def _moved(state: State, found: Step) -> State:
    """The state at the end of a step, with a new preconditioner if that pays."""
    stage, here, end, progress = state.stage, state.point, found.end, state.progress
    decreases, tail = progress.decreases, state.tail / _TAIL_FACTOR
    if found.length < 1:
        tail = max(state.tail * _TAIL_FACTOR, _TAIL_AFTER_FAILURE)
    tail = min(max(tail, _LEAST_TAIL), 1.0)
    left = preconditioning.steps_left(decreases, state.certificate.shortfall) - 1
    outlook = Outlook(math.inf if stage.resolve else left, found.best_length)
    preconditioner = preconditioning.renewed(
        state.planner, end, tail, state.preconditioner, outlook
    )

    pairs: tuple[Pair, ...] = ()
    plan = preconditioner.curvature.plan
    # A fresh matrix knows more than the pairs, and proximal steps have no use for them.
    exact = preconditioner.point is end and (stage.group == 1 or plan.coupled)
    if plan.bordered or not (exact or stage.penalty.constrained):
        pair = Pair.of(end.x - here.x, end.gradient - here.gradient)
        kept = _PAIRS if end.x.size <= _MANY_WEIGHTS else _FEW_PAIRS
        pairs = (*progress.pairs, pair)[-kept:] if pair.product > 0 else progress.pairs
    lowest = min(progress.lowest_value, here.value)
    futile = 2 * decreases[-1] > min(decreases[:-1], default=math.inf)
    futile = futile and end.value > lowest - rounding_of(stage, end).sum()
    futile_steps = progress.futile_steps + 1 if futile else 0
    progress = Progress(
        pairs, decreases, found.best_length, lowest, futile_steps, progress.retry_below
    )
    return State(state.planner, end, preconditioner, tail, progress)


def _afresh(state: State) -> State:
    """After a failure: the next stage, or else the most exact curvature of this one."""
    stage, old = state.stage, state.preconditioner
    if stage.every > 1:
        return _on_stage(state, stages.larger(stage))
    planner = Planner(stage._replace(resolve=True))
    # A summary of the rows cannot resolve what they can.
    point = planner.problem.evaluate(state.point.x) if stage.design.summary else state.point
    whole = old.curvature.whole and planner.allows(len(planner.everything))
    plan = planner.plan(planner.everything, 1, coupled=True) if whole else None
    preconditioner = preconditioning.measured(planner, point, state.tail, old.spent, plan)
    exhausted = stage.resolve and state.progress.stalled
    return State(
        planner, point, preconditioner, state.tail, Progress(futile_steps=exhausted * _PATIENCE)
    )


def _on_stage(state: State, stage: Problem) -> State:
    planner, old = Planner(stage), state.preconditioner
    point, known = stage.evaluate_start(state.point.x), old.curvature
    kept = known.whole and known.plan.cost > _FREE_MATRIX * planner.step_cost
    if kept and stage.smoothing == state.stage.smoothing:
        # The value that it has seen fall is that of the old sample.
        seen = point._replace(value=point.value + old.point.value - state.point.value)
        return State(planner, point, old._replace(point=seen), state.tail)
    return State(
        planner, point, preconditioning.measured(planner, point, state.tail, old.spent), state.tail
    )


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
            hessian = Hessian.at(stage, state.point, state.preconditioner.tail)
            step = hessian.refined(curvature, state.point, step)
        return level(step), -0.5 * first_order_change(stage, gradient, x, step)
    slope = penalty.least_subgradient(gradient, x).ravel()
    if penalty.constrained:
        step = directions.orthant_wise(slope, x.ravel(), pairs, solve)
    else:
        # A quadratic's line search is exact, which makes the scale immaterial.
        step = directions.quasi_newton(
            slope, pairs, solve, not stage.design.settings.loss.quadratic
        )
    return step.reshape(x.shape), -0.5 * float(np.vdot(slope, step))


def _prepared(state: State) -> State:
    """The state with its next direction and its certificate, on the stage that now applies."""
    planner, point, preconditioner, tail, progress, *_ = state
    stage, (direction, decrease) = planner.problem, _direction(state)
    goal, slack = stages.goal(stage, point, target(stage, point)), stage.slack(point)
    if following := stages.following(stage, decrease, slack, goal, len(progress.decreases)):
        return _prepared(_on_stage(state, following))
    margin = _CERTIFICATE_MARGIN if stage.every == 1 else 1
    certificate = guess(point, max(decrease, 0.0) + slack, goal, margin)
    progress = Progress(progress.pairs, (*progress.decreases, decrease), *progress[2:])
    state = State(planner, point, preconditioner, tail, progress, direction, certificate)
    vanishing = point.objective <= VANISHED * stage.baseline_loss[0] and stage.penalty.free.all()
    near = 2 * decrease + slack <= goal or vanishing
    if stage.every == 1 and near and decrease < progress.retry_below:
        return _certified(state, 0.0 if vanishing else decrease, goal)
    return state


def _certified(state: State, decrease: float, allowed: float) -> State:
    """Try for a certificate, if one is in sight. A failure asks for more exact curvature."""
    stage, point, old = state.stage, state.point, state.preconditioner
    block, expected = prospect(state.planner, point, old, decrease, allowed)
    if block is None:
        return state._replace(certificate=state.certificate._replace(shortfall=2 * expected))
    if isinstance(block, Curvature) and decrease <= _NOTHING_LEFT * point.value:
        # Exact steps have left the slopes in balance.
        unbalanced = certify(
            stage, point, Dual(stage.slack(point), point.sums.gradient, block.places)
        )
        if unbalanced.converged:
            return state._replace(certificate=unbalanced)
    hessian = Hessian.within_limits(stage, point)
    if isinstance(block, Plan):
        block = hessian.curvature(block, stage.penalty.l2)
    certificate = balance(hessian, point, block)
    if certificate.converged:
        return state._replace(certificate=certificate)
    # A sample's few rows may only have been asked to move too far, which one more step cures.
    first_sample = block.plan.stride > 1 and state.progress.retry_below == math.inf
    if not (stage.resolve or first_sample):
        return _prepared(_afresh(state))
    retry_below = state.progress.decreases[-1] / _RETRY
    return state._replace(progress=state.progress._replace(retry_below=retry_below))
