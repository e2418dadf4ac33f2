"""A sharp bend in the loss, with few rows for each weight: primal-dual interior steps.

There, steps on a rounded kink find the rows that lie on it one at a time. These steps
move every row's slope too, between its limits, and need about 20 matrices in all. The
method is Mehrotra's predictor and corrector, and its duality gap shows when to stop.
"""

import math

import numpy as np

from .._curvature.structures import Matrix
from .._kernels.compiler import Array
from .._kernels.losses import SMOOTHING, margin_ramp
from . import trust
from .costs import FULL
from .descent import Descent, Run
from .terrain import Terrain

# Only barely separable classes with no penalty need over 50.
_MAX_STEPS = 250
# The steps that the usual descent may take first, where it is likely to be cheaper.
_PATIENCE = 50
# How a rise in a slope changes its room from the lower and from the upper limit.
_SIDES = np.array([[1.0], [-1.0]])


def suits(descent: Descent) -> bool:
    """Whether the bend is sharp beside the errors, and a slope for each row is affordable."""
    terrain, objective = descent.terrain, descent.terrain.objective
    sharp = descent.settings.loss.bounded and descent.shape[SMOOTHING] > 0
    n_slopes = objective.data.n_rows * len(objective.outputs.columns)
    fits = objective.data.block is not None and n_slopes <= max(2**20, objective.data.size / 64)
    return sharp and fits and FULL in terrain.costs.kinds


def patience(descent: Descent) -> int:
    """The steps to leave to the usual descent, which gains from samples and from a start."""
    terrain = descent.terrain
    # Rows for each weight. The usual descent finds the hinge harder than a regression's kink.
    enough = 1000 if descent.settings.loss.evaluate is margin_ramp else 100
    few = terrain.objective.targets[1] <= enough * terrain.width
    return 0 if few and not descent.warm else _PATIENCE


class _Ramps:
    """J, but for its L2 term, as the sum of share * max(u t - width u^2 / 2) over limited u.

    Each t is linear in the weights, and the iterate moves it along with them. A row has one
    or two ramps. With L1 or `positive`, each weight has one too; those come last.
    """

    def __init__(self, terrain: Terrain, columns: Array, score: float) -> None:
        self.terrain, settings, block = terrain, terrain.settings, terrain.block
        y = block.targets_of(slice(None), columns)[:, 0]
        margin, above, below, width = settings.loss.shape
        if settings.loss.evaluate is margin_ramp:
            sign, t, limits = -y[None], margin - score * y, [[0.0], [above]]
        elif margin:
            sign, t, limits = _SIDES, _SIDES * (score - y) - margin, [[0.0, 0.0], [above, below]]
        else:  # Back to back, the two ramps make one.
            sign, t, limits = _SIDES[:1], score - y, [[-below], [above]]
        shares = block.weights_of(slice(None)) / terrain.objective.targets[0]
        # Rows with no weight stay at rest, so that they never shorten a step.
        self._sign, t = sign * (shares > 0), np.where(shares > 0, t, 0.0).ravel()
        self._held = np.flatnonzero(terrain.live[:-1] & terrain.constrained)
        # No gradient is as steep as this wall, so it holds a weight at zero like a constraint.
        wall = 2 * max(above, below) * np.sqrt(terrain.variance[self._held])
        upper = np.minimum(settings.l1, wall)
        lower = -wall if settings.positive else -upper
        share, count = 1 / terrain.objective.targets[1], len(wall)
        self._gain, self._first_weight = (upper - lower) / share, len(t)
        self.t = np.append(t, np.zeros(count))
        self.shares = np.append(np.tile(shares, len(sign)), np.full(count, share))
        self.width = np.repeat([width, 0.0], [len(t), count]) if width else 0.0
        self.limits = np.hstack([np.repeat(limits, len(y), 1), [lower, upper] / (upper - lower)])

    def rise(self, step: Array) -> Array:
        """How a step in the weights changes each t."""
        of_rows = self._sign * self.terrain.row_scores(step)
        return np.append(of_rows, self._gain * step[0, self._held])

    def gradient(self, x: Array, u: Array) -> Array:
        """The gradient of J, if the ramps had these slopes."""
        of_rows, of_weights = self._split(u)
        gradient = self.terrain.row_sums((self._sign * of_rows).sum(axis=0))
        gradient[0, self._held] += self._gain * of_weights
        return gradient + self.terrain.l2 * x

    def curvature(self, bends: Array) -> Matrix:
        """The curvature of J, if the ramps had these."""
        of_rows, of_weights = self._split(bends)
        diagonal = np.zeros(self.terrain.width)
        diagonal[self._held] = self._gain**2 * of_weights
        return self.terrain.row_curvature(of_rows.sum(axis=0), diagonal)

    def zeroed(self, x: Array, resting: Array) -> Array:
        """x with exact zeros for the weights whose ramps are at rest."""
        x, held = x.copy(), x[0, self._held]
        negative = (held < 0) & self.terrain.settings.positive
        x[0, self._held[resting[self._first_weight :] | negative]] = 0.0
        return x

    def _split(self, values: Array) -> tuple[Array, Array]:
        values = self.shares * values
        return values[: self._first_weight].reshape(self._sign.shape), values[self._first_weight :]


class _Iterate:
    """The weights, and each ramp's slope u.

    `room` and `price` have a row for each limit of u: the distance, and its multiplier.
    """

    def __init__(self, ramps: _Ramps, x: Array) -> None:
        self.ramps, self.x = ramps, x
        self.room = np.tile((ramps.limits[1] - ramps.limits[0]) / 2, (2, 1))
        excess = ramps.t - ramps.width * self.u
        self._scale = np.abs(excess) @ ramps.shares / ramps.shares.sum()
        self.price = np.maximum(-_SIDES * excess, 0.0) + self._scale

    @property
    def u(self) -> Array:
        return self.room[0] + self.ramps.limits[0]

    def bound(self) -> float:
        """What these slopes make of J. If their gradient is zero, no J is lower."""
        ramps, u = self.ramps, self.u
        ridge = 0.5 * np.vdot(ramps.terrain.l2 * self.x, self.x)
        return float(ridge + ramps.shares @ (u * (ramps.t - 0.5 * ramps.width * u)))

    def model(self) -> Array:
        """In the limit, either a ramp's t is zero or its slope has no room."""
        if not self.ramps.terrain.constrained:
            return self.x
        return self.ramps.zeroed(self.x, np.abs(self.ramps.t) < self._scale * self.room.min(axis=0))

    def _aim(self, growth: Array) -> Array:
        """What room * price should become, given the growth of `room` on the way to zero.

        On that way a price changes by -(1 + growth). The further it leads, the lower the aim.
        """
        shares, products = self.ramps.shares, self.room * self.price
        length = 1 / max(-growth.min(), 1 + growth.max(), 1.0)
        error, now = products * growth * (1 + growth), (products @ shares).sum()
        left = min(1 - length - length**2 * (error @ shares).sum() / now, 1.0)
        return left**3 * now / (2 * shares.sum()) + error

    def advance(self) -> Matrix:
        """Take a step; return the matrix that it used."""
        ramps, room, price = self.ramps, self.room, self.price
        excess = ramps.t - ramps.width * self.u
        give = 1 / (ramps.width + price[0] / room[0] + price[1] / room[1])
        matrix = ramps.curvature(give)

        def newton(pull: Array) -> tuple[Array, Array, Array]:
            """The changes of x and t, and the relative one of `room`, if the slopes feel a pull."""
            change = give * pull
            step = -matrix.solve(ramps.gradient(self.x, self.u + change))
            rise = ramps.rise(step)
            return step, rise, _SIDES * (change + give * rise) / room

        aim = self._aim(newton(excess)[2]) / room
        step, rise, growth = newton(excess + aim[0] - aim[1])
        markup = aim / price - 1 - growth
        length = 0.99 / max(-growth.min(), -markup.min(), 0.99)
        room *= 1 + length * growth
        price *= 1 + length * markup
        ramps.t += length * rise
        self.x = self.x + length * step
        return matrix


def approach(descent: Descent) -> Run:
    """Interior steps from the intercept-only model. They give up if rounding defeats them."""
    terrain, origin = descent.terrain, descent.baseline
    ramps = _Ramps(terrain, descent.columns, origin[0, -1])
    iterate, first = _Iterate(ramps, origin), None
    yield from descent.offer(descent.x)
    for _ in range(_MAX_STEPS):
        matrix = iterate.advance()
        first = first or matrix
        point = yield from descent.offer(iterate.model())
        gap, target = point.objective - iterate.bound(), trust.target(descent)
        if descent.here.objective <= target:
            descent.converged = True
        elif gap <= target:
            # The bound holds if the slopes balance; allow for what they leave over.
            left, moved = ramps.gradient(iterate.x, iterate.u), iterate.x - origin
            distance = np.vdot(moved @ first.damped[0], moved) + descent.baseline_loss
            doubt = math.sqrt(abs(np.vdot(left, first.solve(left)) * distance))
            hidden = first.hides(left, terrain.resolution(), target)
            descent.converged = gap + doubt <= target and not hidden
        if descent.converged or not gap > 1e-4 * target:
            return
