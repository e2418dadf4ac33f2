"""A sharp bend in the loss, with few rows for each weight: primal-dual interior steps.

There, steps on a rounded kink find the rows that lie on it one at a time. These steps
move every row's slope too, between its limits, and need about 20 matrices in all. The
method is Mehrotra's predictor and corrector.
"""

from typing import NamedTuple

import numpy as np

from .._curvature.conjugate import conjugate_gradients
from .._curvature.hessian import Hessian
from .._curvature.plans import Planner
from .._curvature.structure import Curvature
from .._kernels.compiler import Array
from .._problem.centred import Point, Problem
from .certificate import UNKNOWN, Certificate, certify, guess, target
from .method import Iterate, Method
from .row_duals import Rows

# How a rise in a slope changes its room from the lower and from the upper limit.
_SIDES = np.array([[1.0], [-1.0]])
# The share of the way to a limit that a step may go.
_BOUNDARY = 0.99
# Only barely separable classes with no penalty need over 50 steps.
_MAX_STEPS = 250
# With its own gap this far within the target, only rounding can be denying a certificate.
_EXHAUSTED = 1e-8
# The passes that the first matrix may cost.
_FIRST_BUDGET = 300
# The share of its residual that a solve may leave: for a step, and to balance the slopes.
_STEP_RESIDUAL, _BALANCE_RESIDUAL = 1e-7, 1e-7


class Terms(NamedTuple):
    """J, but for its L2 term, as the sum of share * max(u t - width u^2 / 2) over limited u.

    Each t is linear in the weights. A row has one or two terms. With L1 or `positive`,
    each `held` weight has one too; those come last.
    """

    rows: Rows
    # What a unit of a row's score adds to each of its terms' t, and of a weight to its own.
    sign: Array
    held: Array
    gain: Array
    shares: Array
    width: Array | float
    limits: Array

    def rise(self, step: Array) -> Array:
        """How a step in the weights changes each t."""
        return np.append(
            self.sign * self.rows.design.row_scores(step), self.gain * step[0, self.held]
        )

    def split(self, values: Array) -> tuple[Array, Array]:
        """Some values of the terms: those of the rows, and the weights' times their share."""
        count = self.sign.size
        return values[:count].reshape(self.sign.shape), self.shares[count:] * values[count:]

    def slopes(self, u: Array) -> Array:
        """Each row's slope in its score."""
        return (self.sign * self.split(u)[0]).sum(axis=0)

    def gradient(self, u: Array) -> Array:
        """The gradient of the terms, if they had these slopes."""
        gradient = self.rows.gradient(self.slopes(u))
        gradient[0, self.held] += self.gain * self.split(u)[1]
        return gradient


class State(NamedTuple):
    """`room` and `price` have a row for each limit of u: the distance, and its multiplier."""

    terms: Terms
    x: Array
    t: Array
    room: Array
    price: Array
    best: Point
    # What the next matrix may cost.
    budget: float
    # Whether to measure the weak directions: they mattered at the last step, or may have.
    resolve: bool = True
    steps: int = 0

    @property
    def u(self) -> Array:
        return self.room[0] + self.terms.limits[0]


class _Newton:
    """The linear system of one step. Slopes `give` so much for each unit that t rises."""

    def __init__(self, problem: Problem, state: State) -> None:
        terms, room, price = state.terms, state.room, state.price
        self.give = 1 / (terms.width + price[0] / room[0] + price[1] / room[1])
        of_rows, of_weights = terms.split(self.give)
        ridge = problem.penalty.l2.copy()
        ridge[terms.held] += terms.gain**2 * of_weights
        planner = Planner(problem, ridge)
        self._hessian = Hessian.of_rows(
            problem._replace(resolve=state.resolve), terms.rows.shares * of_rows.sum(axis=0)
        )
        self.curvature = self._hessian.curvature(planner.exact(state.budget), ridge)
        self._pass_cost, self.spent = planner.step_cost, 0.0

    def solve(self, gradient: Array, residual: float) -> Array:
        if self.curvature.whole:
            return self.curvature.solve(gradient)
        step, passes = conjugate_gradients(self._hessian, self.curvature, gradient, residual)
        self.spent += passes * self._pass_cost
        return step


def _terms(problem: Problem) -> tuple[Terms, Array]:
    """The terms, and their t at the intercept-only model."""
    design, penalty, rows = problem.design, problem.penalty, Rows.of(problem)
    ramps, n = rows.ramps, len(rows.shares)
    residuals, lower, upper = problem.baseline[0, -1] - ramps.knot, ramps.lower, ramps.upper
    # A slope with no limit is still bounded, as no row's loss exceeds the baseline's J.
    steepest = np.full(n, np.inf)
    if np.isinf(design.settings.loss.shape).any():
        shares = np.where(rows.shares > 0, rows.shares, 1.0)
        steepest = np.sqrt(2 * problem.baseline_loss[0] / (ramps.width * shares))
    lower, upper = np.maximum(lower, -steepest), np.minimum(upper, steepest)
    if ramps.margin:
        sign, limits = _SIDES, np.array([np.zeros(2 * n), np.append(upper, -lower)])
    else:  # Back to back, the two ramps make one.
        sign, limits = _SIDES[:1], np.array([lower, upper])
    # Rows with no weight stay at rest, so that they never shorten a step.
    t = np.where(rows.shares > 0, sign * residuals - ramps.margin, 0.0).ravel()
    held = np.flatnonzero(design.live & (penalty.l1 + penalty.signed > 0))
    # No gradient is as steep as this wall, so it holds a weight at zero like a constraint.
    wall = 2 * np.abs(limits).max() * np.sqrt(design.variance[held])
    most = np.minimum(penalty.l1[held], wall)
    least, share = np.where(penalty.signed[held], -wall, -most), 1 / design.n_rows
    terms = Terms(
        rows,
        sign * (rows.shares > 0),
        held,
        (most - least) / share,
        np.append(np.tile(rows.shares, len(sign)), np.full(len(held), share)),
        np.repeat([ramps.width, 0.0], [len(t), len(held)]) if ramps.width else 0.0,
        np.hstack([limits, [least, most] / (most - least)]),
    )
    return terms, np.append(t, np.zeros(len(held)))


def start(problem: Problem, x: Array | None) -> Iterate:
    """The steps start from the intercept-only model; `x` is only the point to beat."""
    terms, t = _terms(problem)
    room = np.tile((terms.limits[1] - terms.limits[0]) / 2, (2, 1))
    excess = t - terms.width * (room[0] + terms.limits[0])
    scale = np.abs(excess) @ terms.shares / terms.shares.sum()
    price = np.maximum(-_SIDES * excess, 0.0) + scale
    budget = _FIRST_BUDGET * Planner(problem).step_cost
    state = State(terms, problem.baseline, t, room, price, problem.evaluate_start(x), budget)
    return _iterate(state, UNKNOWN, 0.0, None)


def step(problem: Problem, state: State) -> Iterate | None:
    allowed = target(problem, state.best)
    if state.steps == _MAX_STEPS or not _complementarity(state) > _EXHAUSTED * allowed:
        return None
    newton, before = _Newton(problem, state), state
    state, length = _advanced(problem, state, newton)
    point = problem.evaluate(_with_zeros(problem, before, state))
    best = min(state.best, point, key=lambda candidate: candidate.objective)
    gap, allowed = _complementarity(state), target(problem, best)
    certificate = guess(best, gap, allowed)
    resolve = newton.curvature.factors[0].has_resolved
    if gap <= 2 * allowed or best.objective <= allowed + 1e-6 * problem.baseline_loss[0]:
        found = _certified(problem, state, newton, best)
        certificate, resolve = found if found.converged else certificate, True
    state = state._replace(
        best=best, budget=max(state.budget, newton.spent), resolve=resolve, steps=state.steps + 1
    )
    return _iterate(state, certificate, length, newton.curvature)


METHOD = Method(start, step)


def _iterate(
    state: State, certificate: Certificate, step_size: float, curvature: Curvature | None
) -> Iterate:
    rows, finished = state.terms.rows.design.n_rows, certificate.converged
    return Iterate(
        "interior-point", state.best, certificate, step_size, rows, finished, curvature, state
    )


def _complementarity(state: State) -> float:
    """The duality gap, once the slopes balance."""
    return float((state.room * state.price).sum(axis=0) @ state.terms.shares)


def _aim(state: State, growth: Array) -> Array:
    """What room * price should become, given the growth of `room` on the way to zero.

    On that way a price changes by -(1 + growth). The further it leads, the lower the aim.
    """
    shares, products = state.terms.shares, state.room * state.price
    length = 1 / max(-growth.min(), 1 + growth.max(), 1.0)
    error, now = products * growth * (1 + growth), _complementarity(state)
    left = min(1 - length - length**2 * (error @ shares).sum() / now, 1.0)
    return left**3 * now / (2 * shares.sum()) + error


def _advanced(problem: Problem, state: State, newton: _Newton) -> tuple[State, float]:
    terms, room, price, u = state.terms, state.room, state.price, state.u
    excess = state.t - terms.width * u

    def direction(pull: Array) -> tuple[Array, Array, Array]:
        """The changes of x and t, and the relative one of `room`, if the slopes feel a pull."""
        change = newton.give * pull
        step = -newton.solve(
            terms.gradient(u + change) + problem.penalty.l2 * state.x, _STEP_RESIDUAL
        )
        rise = terms.rise(step)
        return step, rise, _SIDES * (change + newton.give * rise) / room

    aim = _aim(state, direction(excess)[2]) / room
    step, rise, growth = direction(excess + aim[0] - aim[1])
    markup = aim / price - 1 - growth
    length = _BOUNDARY / max(-growth.min(), -markup.min(), _BOUNDARY)
    moved = state._replace(
        x=state.x + length * step,
        t=state.t + length * rise,
        room=room * (1 + length * growth),
        price=price * (1 + length * markup),
    )
    return moved, length


def _with_zeros(problem: Problem, before: State, state: State) -> Array:
    """In the limit, either a weight is zero or the slope of its term has no room.

    Whichever of the two shrinks faster tells which it will be (Tapia's indicators).
    """
    terms, x, weight_terms = state.terms, state.x.copy(), slice(state.terms.sign.size, None)
    size = state.price[:, weight_terms].sum(axis=0) / before.price[:, weight_terms].sum(axis=0)
    resting = size < state.room[:, weight_terms].min(axis=0) / before.room[:, weight_terms].min(
        axis=0
    )
    x[0, terms.held[resting]] = 0.0
    return np.where((x < 0) & (problem.penalty.signed > 0), 0.0, x)


def _certified(problem: Problem, state: State, newton: _Newton, point: Point) -> Certificate:
    """Balance the slopes by Newton steps that leave the weights where they are, and certify."""
    terms, u, x = state.terms, state.u, state.x
    # Each corrects the errors of the one before. The last is exact in the heavy columns, even
    # where conjugate gradients have run out of steps.
    for last in (False, True) if newton.curvature.whole else (False, False, True):
        gradient = terms.gradient(u) + problem.penalty.l2 * x
        step = (
            newton.curvature.solve(gradient) if last else newton.solve(gradient, _BALANCE_RESIDUAL)
        )
        u, x = u - newton.give * terms.rise(step), x - step
    dual = terms.rows.dual(
        problem.design.row_scores(point.x), terms.slopes(u), newton.curvature.places
    )
    return certify(problem._replace(resolve=True), point, dual)
