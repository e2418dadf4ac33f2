"""The automatic descent of one output, or of all the classes of a softmax.

A descent is a generator. It yields a point and is sent the sums there, so that one
pass over the rows can serve many outputs, each with its own steps and its own end.
"""

import collections
import math
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from .._curvature.structures import Diagonal, Matrix
from .._kernels.compiler import Array
from .._kernels.losses import SMOOTHING, TAIL, WIDTH
from . import directions, trust
from .costs import DIAGONAL, FULL
from .search import Point, Reading, first_order_change, line_search
from .terrain import Terrain

Run = Generator[Array, Reading, None]


@dataclass
class _Since:
    """How the curvature was measured, and what the steps have done since."""

    every: int
    tail: float
    sampled: bool
    steps: int = 0
    drop: float = 0.0
    backtracked: bool = False
    fell_short: bool = False


class Descent:
    """Preconditioned quasi-Newton steps with a line search."""

    every: int
    here: Point
    curvature: Diagonal | Matrix
    since: _Since

    def __init__(self, terrain: Terrain, columns: Array, baseline: Array, start: Array) -> None:
        self.terrain, self.columns, self.baseline, self.x = terrain, columns, baseline, start
        self.settings, self.warm = terrain.settings, start is not baseline
        self.shape = terrain.objective.shape.copy()
        self.baseline_loss = math.inf
        self.n_steps, self.step_size, self.converged = 0, 0.0, False

        self.kind, self.exact = terrain.costs.first_kind, False
        self._basis: Array | None = None
        self._unwhitened: Diagonal | Matrix | None = None
        self._pairs: collections.deque[directions.Pair] = collections.deque(maxlen=terrain.n_pairs)
        # Since the function last changed: its values, the gains promised and the cost.
        self.values: list[float] = []
        self.gains: list[float] = []
        self._spent = 0.0
        self._stride, self.stepped_with_tail = 1.0, 0.0

    def calibrate(self, loss: float, squared_slope: float) -> None:
        """Take the scale of the problem from the intercept-only model."""
        self.baseline_loss = loss
        if self.settings.loss.piecewise and squared_slope > 0:
            self.shape[SMOOTHING] = max(loss / squared_slope - self.shape[WIDTH], 0.0)
            self.shape[TAIL] = 0.1 if self.kind == FULL else 1.0

    def run(self, every: int, max_steps: float = math.inf) -> Run:
        """Descend on one tile of rows in `every`, as far as that many rows can tell."""
        self.every, last_step = every, self.n_steps + max_steps
        self.here = yield from self._evaluate(self.x)
        if self.x is not self.baseline and not self.here.reading.loss <= 2 * self.baseline_loss:
            self.here, self.gains = (yield from self._evaluate(self.baseline)), []
        # The last sample's curvature will do, until the steps say otherwise.
        self._restart(refresh=not (self.gains and self.kind != DIAGONAL))
        while self.n_steps < last_step:
            direction, gain = self._direction()
            self.gains.append(gain)
            target, bias = trust.target(self), self.here.bias
            too_smooth = self.shape[SMOOTHING] and bias > target / 2
            if too_smooth and trust.roughly_within(self, gain, bias):
                self.shape[SMOOTHING] /= 4
                self.here = yield from self._evaluate(self.here.x)
                self._restart()
                continue
            if every > 1 and (gain + bias <= target or len(self.values) > 30):
                self._hand_on()
                return
            near = every == 1 and gain <= target / 4 and bias <= target / 2
            if self._sharpen(gain, target) if near else self._undamp(direction, gain):
                self.gains.pop()
                if self.exact and self.terrain.summary:  # Its rounding would now show.
                    self.here = yield from self._evaluate(self.here.x)
                self._refresh()
            elif near and trust.vouched(self, gain, target):
                # A last step is almost free on small data, and sets the zeros of L1.
                cheap = self.terrain.costs.iteration(1) < 1e7
                if (cheap or self.terrain.constrained) and gain > 1e-20 * self.here.value:
                    yield from self._step(direction, gain, tries=1)
                self.converged = True
                return
            elif (yield from self._step(direction, gain, tries=30)):
                if self._wants_refresh():
                    self._refresh()
            elif (near and self._go_full()) or len(self.values) > 1 or self.since.steps:
                self._restart()
            else:  # Even fresh curvature finds no way down.
                self.converged = every == 1 and gain + bias <= 10 * target
                return

    def offer(self, x: Array) -> Generator[Array, Reading, Point]:
        """Evaluate another method's point on all the rows, and step there if J is lower."""
        self.every = 1
        point = yield from self._evaluate(x)
        if x is self.x:
            self.here = point
        elif point.objective < self.here.objective:
            self.here, self.x, self.step_size = point, x, 1.0
            self.n_steps += 1
        return point

    def slope(self) -> Array:
        """The gradient here, with L1 and the bounds counted."""
        here, terrain = self.here, self.terrain
        if not terrain.constrained:
            return here.gradient
        return directions.least_subgradient(here.gradient, here.x, terrain.l1, terrain.signed)

    def final_curvature(self) -> Diagonal | Matrix:
        """The latest curvature in plain coordinates, for a stream to carry on from."""
        if self._unwhitened is None:
            if self.kind == FULL:  # Another method finished; round the kink as steps would have.
                self.shape[SMOOTHING] /= 256
            self._refresh()
        return self._unwhitened or self.curvature

    def _evaluate(self, x: Array) -> Generator[Array, Reading, Point]:
        reading = yield x
        gradient = self.terrain.l2 * x
        penalty = 0.5 * float(np.vdot(gradient, x))
        if self.settings.l1:
            penalty += float(np.vdot(self.terrain.l1, np.abs(x)))
        gradient += reading.gradient
        bias = reading.loss - reading.smoothed_loss
        bias -= 0.5 * self.shape.item(SMOOTHING) * reading.squared_slope
        objective, value = reading.loss + penalty, reading.smoothed_loss + penalty
        return Point(x, objective, value, gradient, bias, reading)

    def _solve(self, flat: Array) -> Array:
        step = self.curvature.solve(flat.reshape(self.x.shape))
        if self.terrain.group > 1:
            # Adding one vector to every class leaves the softmax loss as it is.
            shared = step[:, -1:] if self.terrain.constrained else step
            shared -= np.add.reduce(shared) / len(shared)
        return step.ravel()

    def _direction(self) -> tuple[Array, float]:
        """The next step, and the decrease that it promises."""
        x, gradient, terrain = self.here.x, self.here.gradient, self.terrain
        if terrain.constrained and isinstance(self.curvature, Matrix):
            step = self.curvature.sparse_step(gradient, x, terrain.l1, terrain.signed)
            if terrain.group > 1:
                step[:, -1] -= step[:, -1].mean()
            return step, -0.5 * first_order_change(gradient, x, step, terrain.l1)
        slope = self.slope().ravel()
        if terrain.constrained:
            step = directions.orthant_wise(slope, x.ravel(), self._pairs, self._solve)
        else:
            step = directions.quasi_newton(slope, self._pairs, self._solve)
        return step.reshape(x.shape), -0.5 * float(np.vdot(slope, step))

    def _step(self, direction: Array, gain: float, tries: int) -> Generator[Array, Reading, bool]:
        """Move along a direction, if a line search can. Says whether it did."""
        here, terrain, piecewise = self.here, self.terrain, self.settings.loss.piecewise

        def move(length: float) -> Generator[Array, Reading, Point]:
            x = here.x + length * direction
            if terrain.constrained and self.kind != FULL:
                x[(x * here.x < 0) & (terrain.penalised > 0)] = 0.0
            return self._evaluate(x)

        # Far from the optimum of an exponential tail, Newton steps keep falling short.
        far = gain > 0.02 * here.value and not (terrain.constrained or piecewise or self._pairs)
        l1, length = terrain.l1 if self.settings.l1 else None, self._stride if far else 1.0
        step = yield from line_search(
            here, move, length, l1, not terrain.constrained, tries * (gain > 0)
        )
        if step is None:
            return False

        moved, change = (step.end.x - here.x).ravel(), (step.end.gradient - here.gradient).ravel()
        if terrain.constrained and isinstance(self.curvature, Matrix):
            self.curvature.learn(moved, change)
        elif (product := float(np.vdot(moved, change))) > 0:
            self._pairs.append((moved, change, product))
        if piecewise and self.kind == FULL:
            # The tail damps the steps, and adapts as in Levenberg-Marquardt.
            tail = self.shape[TAIL]
            tail = tail / 3 if step.length >= 1 else max(3 * tail, 1e-3)
            self.shape[TAIL] = min(max(tail, trust.NO_TAIL), 1.0)
        self._stride, self.stepped_with_tail = (
            min(max(1.2 * step.best_length, 1), 2),
            self.since.tail,
        )
        self.since.steps += 1
        self.since.fell_short = step.best_length > 1.2
        self.since.drop += here.value - step.end.value
        self.since.backtracked |= step.length < 1
        self.here, self.x, self.step_size = step.end, step.end.x, step.length
        self.values.append(step.end.value)
        self.n_steps += 1
        return True

    def _restart(self, refresh: bool = True) -> None:
        """Forget the past: the function has changed, or the steps have failed."""
        self._pairs.clear()
        self.gains, self.values = [], [self.here.value]
        self.x, self._spent = self.here.x, 0.0
        if refresh:
            self._refresh()

    def _hand_on(self) -> None:
        """Measure curvature for the next sample, on this one, where passes are cheaper."""
        if self.kind == FULL and not self.settings.loss.quadratic and self.since.drop:
            self._refresh(passes=2)

    def _refresh(self, passes: float = 1) -> None:
        terrain, weight = self.terrain, self.here.reading.weight or 1.0
        probe = terrain.objective.probe(self.here.x, self.columns, self.shape[None], terrain.centre)
        self.curvature = terrain.curvature(
            probe, self.kind, self.every, weight, self.exact, self._basis, passes, self._unwhitened
        )
        sampled = self.kind != DIAGONAL and terrain.costs.sample_rate(self.kind, self.every) < 1
        self.since = _Since(self.every, self.shape[TAIL], sampled)
        if self._basis is None:
            self._unwhitened = self.curvature
        if self.kind == FULL:
            self._pairs.clear()

    def _wants_refresh(self) -> bool:
        """Buy new curvature, or a richer kind, once steps have cost about as much."""
        terrain, every, since = self.terrain, self.every, self.since
        quadratic, cost = self.settings.loss.quadratic, terrain.costs.iteration(every)
        self._spent += cost
        richer = [kind for kind in terrain.costs.kinds if kind > self.kind]
        if richer and self._spent >= terrain.costs.refresh(richer[0], every) / 2:
            self.kind = richer[0]
            return True
        if self.kind == DIAGONAL:
            return not quadratic and since.steps >= max(3, len(self.values) // 2)
        slow = len(self.gains) > 1 and self.gains[-1] >= 0.1 * self.gains[-2]
        if quadratic:
            return slow and since.every > every
        if terrain.costs.sample_rate(self.kind, every) < 1:
            # Old curvature makes steps fall short. Other errors are the sample's noise, which
            # the pairs correct for less than a new sample costs.
            slow = slow and since.fell_short
        far = self.step_size < 1 or since.drop > 0.05 * self.here.value
        price = terrain.costs.refresh(self.kind, every)
        # The step after one this small is likely to be the last.
        moved = since.drop > 1e-4 * self.here.value or self.settings.loss.piecewise
        return (price <= cost and (moved or slow)) or (
            since.steps * cost >= price / 3 and (far or slow)
        )

    def _sharpen(self, gain: float, target: float) -> bool:
        """The gain is small: ask for better curvature if this one could be hiding more."""
        terrain, curvature = self.terrain, self.curvature
        if trust.bounded(self, target):
            return False
        if self.kind != FULL:
            # More steps may let the penalty prove it; `_wants_refresh` limits their cost.
            penalised = self.settings.l1 or self.settings.l2
            hopeful = penalised and self.n_steps < self.settings.max_iter / 3
            return not hopeful and self._go_full()
        if trust.stale(self, gain, target):
            self.shape[TAIL] = trust.NO_TAIL
            # One more step may be cheaper, and shrink the gain until this curvature will do.
            next_gain = gain * gain / max(self.gains[-2:][0], 1e-300)
            dear = terrain.costs.refresh(FULL, 1) > 1.5 * terrain.costs.iteration(1)
            return not dear or trust.stale(self, next_gain, target)
        assert isinstance(curvature, Matrix)
        if self.exact or not curvature.hides(self.slope(), terrain.resolution(), target):
            return False
        self._go_exact(curvature)
        return True

    def _undamp(self, direction: Array, gain: float) -> bool:
        """Ask for exact curvature if the damping is what limits the steps."""
        if self.exact or self.kind != FULL or self.every > 1 or len(self.values) < 4:
            return False
        assert isinstance(self.curvature, Matrix)
        damped = np.vdot(self.curvature.extra.ravel() * direction.ravel(), direction)
        if damped <= gain or self.step_size < 1:
            return False
        self._go_exact(self.curvature)
        return True

    def _go_full(self) -> bool:
        """Change to one matrix, if that is allowed and new. Says whether it did."""
        allowed = self.kind != FULL and FULL in self.terrain.costs.kinds
        self.kind = FULL if allowed else self.kind
        return allowed

    def _go_exact(self, curvature: Matrix) -> None:
        """From now on, measure curvature on all rows and in whitened coordinates."""
        if self.since.every > 1:
            return  # The directions may just be missing from the old sample.
        if self.since.sampled and self.terrain.costs.sparse_matrix:
            self.terrain.costs.all_rows = True  # Cheap, whereas whitened rows are dense.
            return
        self.exact = True
        if not self.terrain.constrained:
            self._basis = curvature.whitening(self.terrain.live)
