"""The automatic descent of one output, or of all the classes of a softmax.

A descent is a generator. It yields a point and is sent the sums there, so that one
pass over the rows can serve many outputs, each with its own steps and its own end.
"""

import collections
import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from .._data.tasks import Probe
from .._kernels.compiler import Array
from .._kernels.losses import SMOOTHING, TAIL
from . import directions
from .curvature import Diagonal, Matrix
from .terrain import DIAGONAL, FULL, Terrain

_MEMORY = 10
# A tail this small hides nothing, yet keeps steps finite when no row is on a curved piece.
_NO_TAIL = 1e-12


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


Steps = Generator[Array, Reading, "Point | None"]


class Descent:
    """Preconditioned quasi-Newton steps with a line search."""

    def __init__(self, terrain: Terrain, columns: Array, baseline: Array, start: Array) -> None:
        self.terrain, self.columns, self.baseline, self.x = terrain, columns, baseline, start
        self.settings = settings = terrain.settings
        self.shape = terrain.objective.shape.copy()
        self.l1 = settings.l1 * terrain.penalised
        self.signed = settings.positive * terrain.penalised
        self.kind, self.exact = terrain.first_kind(), False
        self.basis: Array | None = None
        self.pairs: collections.deque[directions.Pair] = collections.deque(maxlen=_MEMORY)
        self.n_steps, self.step_size, self.converged = 0, 0.0, False
        self.baseline_loss, self.reach = math.inf, 1.0
        self.gains: list[float] = []
        self.curvature: Diagonal | Matrix
        self.measured: Diagonal | Matrix | None = None
        self.here: Point

    def calibrate(self, loss: float, squared_slope: float) -> None:
        """Take the scale of the problem from the intercept-only model."""
        self.baseline_loss = loss
        if self.settings.loss.piecewise and squared_slope > 0:
            self.shape[SMOOTHING] = max(loss / squared_slope - self.shape[3], 0.0)
            self.shape[TAIL] = 0.1 if self.kind == FULL else 1.0

    def run(self, every: int) -> Steps:
        """Descend on one tile of rows in `every`, as far as that many rows can tell."""
        self.every = every
        self.here = yield from self._evaluate(self.x)
        if self.x is not self.baseline and not self.here.reading.loss <= 2 * self.baseline_loss:
            self.here, self.gains = (yield from self._evaluate(self.baseline)), []
        # The last sample's curvature will do, until the steps say otherwise.
        self._restart(refresh=not (self.gains and self.kind != DIAGONAL))
        while True:
            direction, gain = self._direction()
            self.gains.append(gain)
            target, bias = self._target(), self.here.bias
            if self.shape[SMOOTHING] and bias > target / 2 and self._within(gain, bias):
                # Solved as well as this smoothing deserves.
                self.shape[SMOOTHING] /= 4
                self.here = yield from self._evaluate(self.here.x)
                self._restart()
                continue
            if every > 1 and (gain + bias <= target or len(self.values) > 30):
                return None
            near = every == 1 and gain <= target / 4 and bias <= target / 2
            if self._sharpen(gain, target) if near else self._held_back(direction, gain):
                self.gains.pop()
                self._refresh()
                continue
            if near and self._vouched(gain, target):
                # A last step is almost free on small data, and sets the zeros of L1.
                cheap = self.terrain.iteration_cost(1) < 1e7
                if (cheap or self.terrain.constrained) and gain > 1e-20 * self.here.value:
                    self._accept((yield from self._search(direction, gain, tries=1)))
                self.converged = True
                return None
            if not self._accept((yield from self._search(direction, gain))):
                if (
                    len(self.values) == 1 and not self.age
                ):  # Even fresh curvature finds no way down.
                    self.converged = every == 1 and gain + bias <= 10 * target
                    return None
                self._restart()
            elif self._wants_refresh():
                self._refresh()

    def final_curvature(self) -> Diagonal | Matrix:
        """The latest curvature that is not whitened, for a stream to carry on from."""
        if self.measured is None:
            self._refresh()
        assert self.measured is not None
        return self.measured

    def _evaluate(self, x: Array) -> Generator[Array, Reading, Point]:
        reading = yield x
        pull = self.terrain.l2 * x
        penalty = 0.5 * np.vdot(pull, x)
        if self.settings.l1:
            penalty += np.vdot(self.l1, np.abs(x))
        pull += reading.gradient
        bias = reading.loss - reading.smoothed_loss
        bias -= 0.5 * self.shape[SMOOTHING] * reading.squared_slope
        return Point(
            x, reading.loss + penalty, reading.smoothed_loss + penalty, pull, bias, reading
        )

    def _target(self) -> float:
        """The gap in J that is good enough."""
        here, terrain, loss = self.here, self.terrain, self.settings.loss
        if self.every > 1:
            rows = terrain.objective.targets[1] / self.every
            return here.objective * here.x.size / rows
        tol = max(self.settings.tol or 0.0, 1e-15) * (100 if loss.kinked else 1)
        # J cannot be measured more finely than the rounding of the scores allows.
        noise = 2e-16 * float((np.abs(here.x) @ terrain.magnitude).max())
        floor = noise * (math.sqrt(here.reading.squared_slope) + 30 * noise)
        # A J that tends to zero, as on separable classes, has no relative gap.
        zero = 1e-26 if loss.quadratic and self.kind == FULL else 1e-6 * tol
        return tol * abs(here.objective) + floor + zero * abs(self.baseline_loss)

    def _probe(self) -> Probe:
        terrain = self.terrain
        return terrain.objective.probe(self.here.x, self.columns, self.shape[None], terrain.centre)

    def _restart(self, refresh: bool = True) -> None:
        """Forget the past: the function has changed, or the steps have failed."""
        self.pairs.clear()
        self.gains, self.values = [], [self.here.value]
        self.x, self.spent = self.here.x, 0.0
        if refresh:
            self._refresh()

    def _refresh(self) -> None:
        self.curvature = self.terrain.curvature(
            self._probe(), self.kind, self.every, self.here.reading.weight or 1.0,
            self.exact, self.basis,
        )  # fmt: skip
        if self.basis is None:
            self.measured = self.curvature
        if self.kind == FULL:
            self.pairs.clear()
        self.measured_on = self.every
        self.doubtful = False
        # What has happened since: the steps taken, and how far they lowered J.
        self.measured_tail, self.age, self.drop = self.shape[TAIL], 0, 0.0

    def _wants_refresh(self) -> bool:
        """Buy new curvature, or a richer kind, once steps have cost about as much."""
        terrain, every = self.terrain, self.every
        cost = terrain.iteration_cost(every)
        self.spent += cost
        self.age += 1
        richer = [kind for kind in terrain.kinds if kind > self.kind]
        if richer and self.spent >= terrain.refresh_cost(richer[0], every) / 2:
            self.kind = richer[0]
            return True
        if self.kind == DIAGONAL:
            return not self.settings.loss.quadratic and self.age >= max(3, len(self.values) // 2)
        price = terrain.refresh_cost(self.kind, every)
        fast = len(self.gains) < 2 or self.gains[-1] < 0.1 * self.gains[-2]
        if self.settings.loss.quadratic:
            return not fast and self.measured_on > every
        far = self.step_size < 1 or self.drop > 0.05 * self.here.value
        return price <= cost or (self.age * cost >= price / 3 and (far or not fast))

    def _solve(self, flat: Array) -> Array:
        step = self.curvature.solve(flat.reshape(self.x.shape))
        if self.terrain.group > 1:
            # Adding one vector to every class leaves the softmax loss as it is.
            shared = step[:, -1:] if self.terrain.constrained else step
            shared -= np.add.reduce(shared) / len(shared)
        return step.ravel()

    def _slope(self, point: Point) -> Array:
        if not self.terrain.constrained:
            return point.gradient
        return directions.least_subgradient(point.gradient, point.x, self.l1, self.signed)

    def _change(self, gradient: Array, x: Array, step: Array) -> float:
        """The first-order change of the smooth part along a step, plus that of L1."""
        change = np.vdot(gradient, step)
        if self.settings.l1:
            change += np.vdot(self.l1, np.abs(x + step) - np.abs(x))
        return float(change)

    def _direction(self) -> tuple[Array, float]:
        """The next step, and the decrease that it promises."""
        x, gradient = self.here.x, self.here.gradient
        if self.terrain.constrained and isinstance(self.curvature, Matrix):
            step = self.curvature.sparse_step(gradient, x, self.l1, self.signed)
            if self.terrain.group > 1:
                step[:, -1] -= step[:, -1].mean()
            return step, -0.5 * self._change(gradient, x, step)
        slope = self._slope(self.here).ravel()
        if self.terrain.constrained:
            step = directions.orthant_wise(slope, x.ravel(), self.pairs, self._solve)
        else:
            step = directions.quasi_newton(slope, self.pairs, self._solve)
        return step.reshape(x.shape), -0.5 * float(np.vdot(slope, step))

    def _search(self, direction: Array, gain: float, tries: int = 30) -> Steps:
        """Find a point along a direction that is lower by a fair share of the promise."""
        here, constrained = self.here, self.terrain.constrained
        # Far from the optimum of an exponential tail, Newton steps keep falling short.
        far = gain > 0.02 * here.value and not (
            constrained or self.settings.loss.piecewise or self.pairs
        )
        length, best = self.reach if far else 1.0, None
        for attempt in range(tries if gain > 0 else 0):
            x = here.x + length * direction
            if constrained and self.kind != FULL:
                x[(x * here.x < 0) & (self.terrain.penalised > 0)] = 0.0
            trial = yield from self._evaluate(x)
            step = x - here.x
            promised = self._change(here.gradient, here.x, step)
            left = self._change(trial.gradient, here.x, step)
            rise = trial.value - here.value
            # By convexity a slope that is still falling proves a decrease, even when
            # the values are too close to compare.
            if math.isfinite(rise) and promised < 0 and (rise <= 1e-4 * promised or left <= 0):
                best, self.step_size = trial, length
                self.reach = min(
                    max(1.2 * length * promised / min(promised - left, -1e-300), 1.0), 2.0
                )
                if constrained or left > 0.7 * promised or length < 1 or attempt > 8:
                    break
                length *= 4
            elif best is not None:
                break
            elif math.isfinite(rise + left) and left > promised and rise > promised:
                # The minimum of a parabola, or the crossing of the tangents at a kink.
                parabola = promised / (2 * (promised - rise))
                kink = (left - rise) / (left - promised)
                length *= min(max(parabola, 0.1), max(kink, 1e-3), 0.5)
            else:
                length *= 0.01
        return best

    def _accept(self, point: Point | None) -> bool:
        if point is None:
            return False
        step, change = (
            (point.x - self.here.x).ravel(),
            (point.gradient - self.here.gradient).ravel(),
        )
        product = float(np.vdot(step, change))
        if self.terrain.constrained and isinstance(self.curvature, Matrix):
            self.curvature.learn(step, change)
        elif product > 0:
            self.pairs.append((step, change, product))
        self.previous_tail = self.measured_tail
        if self.settings.loss.piecewise and self.kind == FULL:
            tail = self.shape[TAIL]
            self.shape[TAIL] = (
                max(tail / 3, _NO_TAIL) if self.step_size >= 1 else min(max(3 * tail, 1e-3), 1.0)
            )
        self.doubtful |= self.step_size < 1 or self.age > 6
        self.drop += self.here.value - point.value
        self.here, self.x = point, point.x
        self.values.append(point.value)
        self.n_steps += 1
        return True

    def _bounded(self, amount: float) -> bool:
        """Whether J >= 0, or the L2 term's own curvature, proves the gap about that small."""
        if self.here.value <= amount:
            return True
        slope = self._slope(self.here)
        if self.kind == FULL or not np.vdot(slope, slope) <= 8 * self.settings.l2 * amount:
            return False
        # The intercepts have no L2 term, only the curvature of the loss.
        mass = self.curvature.diagonal(self.terrain.width)[:, -1]
        return bool((slope[:, -1] ** 2 / (mass + 1e-300)).sum() <= amount / 10)

    def _stagnant(self, amount: float, patience: int) -> bool:
        """Whether the last stretch of steps, which grows with their number, gained little."""
        window = max(patience, len(self.values) // (2 if self.settings.loss.piecewise else 4))
        return len(self.values) > window and self.values[-window - 1] - self.values[-1] <= amount

    def _within(self, gain: float, amount: float) -> bool:
        """Whether the smoothed problem is probably solved to within `amount`."""
        if self.kind == FULL:
            return 3 * gain < amount
        return self._bounded(amount) or self._stagnant(amount / 3, self.settings.n_iter_no_change)

    def _go_exact(self) -> bool:
        """From now on, measure curvature on all rows and in whitened coordinates."""
        terrain = self.terrain
        assert isinstance(self.curvature, Matrix)
        if self.measured_on > 1:
            return True  # The directions may just be missing from the old sample.
        self.exact = True
        if not terrain.constrained:
            self.basis = self.curvature.whitening(terrain.width) * terrain.live[:, None]
        return True

    def _held_back(self, direction: Array, gain: float) -> bool:
        """Drop the damping if it, and not the curvature, is what limits the steps."""
        if self.exact or self.kind != FULL or self.every > 1 or len(self.values) < 4:
            return False
        assert isinstance(self.curvature, Matrix)
        damped = np.vdot(self.curvature.extra.ravel() * direction.ravel(), direction)
        return bool(damped > gain and self.step_size >= 1) and self._go_exact()

    def _sharpen(self, gain: float, target: float) -> bool:
        """The promise is small: ask for better curvature if this one could be hiding more."""
        terrain, loss = self.terrain, self.settings.loss
        if self._bounded(target):
            return False
        if self.kind != FULL:
            self.kind = FULL if FULL in terrain.kinds else self.kind
            return self.kind == FULL
        if loss.piecewise and (self.measured_tail > _NO_TAIL or self.age):
            self.shape[TAIL] = _NO_TAIL
            return True
        # Curvature can fall as fast as J does, so an old one understates the gap.
        if (
            not loss.quadratic
            and self.age
            and (self.doubtful or gain * self.drop > (3 * target) ** 2)
        ):
            return True
        assert isinstance(self.curvature, Matrix)
        slope = self._slope(self.here)
        return (
            not self.exact
            and self.curvature.hides(slope, terrain.resolution(), target)
            and self._go_exact()
        )

    def _vouched(self, gain: float, target: float) -> bool:
        """Whether a small promise can be believed."""
        loss = self.settings.loss
        if self._bounded(target):
            return True
        if self.kind != FULL:
            return self._stagnant(
                target / (10 if loss.kinked else 1), 2 * self.settings.n_iter_no_change
            )
        # Near an optimum, promises collapse. Those that shrink only steadily come from
        # the curvature of a few rows, which the steps are wearing away.
        sudden = self.step_size <= 1 and len(self.gains) > 1 and gain < 0.1 * self.gains[-2]
        if loss.piecewise:
            # One row can hide the way on until a step has pushed it off its curved piece.
            return (
                len(self.gains) > 1
                and self.gains[-2] <= target
                and self.previous_tail <= _NO_TAIL
                and (sudden or gain <= 1e-4 * target)
            )
        return loss.quadratic or sudden or gain <= 1e-4 * target
