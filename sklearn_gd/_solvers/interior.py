"""A sharp bend in the loss, with few rows for each weight: primal-dual interior steps.

There, steps on a rounded kink find the rows that lie on it one at a time. These steps
move every row's slope too, between its limits, and need about 20 matrices in all. The
method is Mehrotra's predictor and corrector, and its duality gap shows when to stop.
"""

import math

import numpy as np

from .._kernels.compiler import Array
from .._kernels.losses import SMOOTHING, margin_ramp
from . import trust
from .costs import FULL
from .curvature import Matrix
from .descent import Descent, Run
from .terrain import Terrain

# Only barely separable classes with no penalty need over 50.
_MAX_STEPS = 250
# The steps that the usual descent may take first, where it is likely to be cheaper.
_PATIENCE = 50
# How a rise in a slope changes its room from the lower and from the upper limit.
_SIDES = np.array([1.0, -1.0])[:, None, None]


def suits(descent: Descent) -> bool:
    """Whether the bend is sharp beside the errors, and a slope for each row is affordable."""
    terrain, objective = descent.terrain, descent.terrain.objective
    sharp = descent.settings.loss.bounded and descent.shape[SMOOTHING] > 0
    n_slopes = objective.data.n_rows * len(objective.outputs.columns)
    fits = objective.data.block is not None and n_slopes <= max(2**20, objective.data.size / 64)
    return sharp and fits and FULL in terrain.costs.kinds and not terrain.constrained


def patience(descent: Descent) -> int:
    """The steps to leave to the usual descent, which gains from samples and from a start."""
    terrain = descent.terrain
    # Rows for each weight. The usual descent finds the hinge harder than a regression's kink.
    enough = 1000 if descent.settings.loss.evaluate is margin_ramp else 100
    few = terrain.objective.targets[1] <= enough * terrain.width
    return 0 if few and not descent.warm else _PATIENCE


class _Slopes:
    """The loss of a row as the maximum of u t - width u^2 / 2, summed over its ramps.

    Arrays are by ramp and row. `room` and `price` have a first axis for the two limits
    of u: the distance from each, and its Lagrange multiplier.
    """

    def __init__(self, terrain: Terrain, column: int, score: float) -> None:
        block, loss = terrain.objective.data.block, terrain.settings.loss
        assert block is not None
        y = np.where(block.y[:, 0] == column, 1.0, -1.0) if block.labelled else block.y[:, column]
        margin, above, below, self.width = loss.shape
        self.lowest, spans = 0.0, [above]
        if loss.evaluate is margin_ramp:
            self.sign, self.t = -y[None], margin - score * y[None]
        elif margin:
            self.sign, spans = _SIDES[:, 0], [above, below]
            self.t = self.sign * (score - y) - margin
        else:  # Back to back, the two ramps make one.
            self.sign, self.t = _SIDES[0], score - y[None]
            self.lowest, spans = -below, [below + above]
        self.terrain = terrain
        self.shares = block.weights_of(slice(None)) / terrain.objective.targets[0]
        # Rows with no weight stay at rest, so that they never shorten a step.
        self.sign, self.t = self.sign * (self.shares > 0), np.where(self.shares > 0, self.t, 0.0)
        self.room = np.multiply.outer([0.5, 0.5], spans)[:, :, None] * np.ones(len(y))
        excess = self.t - self.width * self.u
        self.price = np.maximum(-_SIDES * excess, 0.0) + self.mean(np.abs(excess))

    @property
    def u(self) -> Array:
        return self.room[0] + self.lowest

    def mean(self, values: Array) -> float:
        return float((values @ self.shares).mean())

    def loss_bound(self) -> float:
        """What these slopes make of the mean loss; never more than it is."""
        u = self.u
        return len(u) * self.mean(u * (self.t - 0.5 * self.width * u))

    def gradient(self, x: Array, u: Array) -> Array:
        """The gradient of J, if the rows had these slopes."""
        return (
            self.terrain.row_sums(self.shares * (self.sign * u).sum(axis=0)) + self.terrain.l2 * x
        )

    def advance(self, x: Array) -> tuple[Array, Matrix]:
        """Move the slopes. Returns the weights that go with them, and the matrix used."""
        room, price, u = self.room, self.price, self.u
        excess = self.t - self.width * u
        give = 1 / (self.width + price[0] / room[0] + price[1] / room[1])
        matrix = self.terrain.row_curvature(self.shares * give.sum(axis=0))

        def newton(pull: Array) -> tuple[Array, Array, Array]:
            """The changes of x and t, and the relative one of `room`, if the slopes feel a pull."""
            change = give * pull
            step = -matrix.solve(self.gradient(x, u + change))
            rise = self.sign * self.terrain.row_scores(step)
            return step, rise, _SIDES * (change + give * rise) / room

        # The predictor aims at room * price = 0, so a price changes by -(1 + growth).
        products, growth = room * price, newton(excess)[2]
        length = 1 / max(-growth.min(), 1 + growth.max(), 1.0)
        error, now = products * growth * (1 + growth), self.mean(products)
        share = 1 - length - length**2 * self.mean(error) / now
        aim = (now * min(share, 1.0) ** 3 + error) / room
        step, rise, growth = newton(excess + aim[0] - aim[1])
        markup = aim / price - 1 - growth
        length = 0.99 / max(-growth.min(), -markup.min(), 0.99)
        room *= 1 + length * growth
        price *= 1 + length * markup
        self.t += length * rise
        return x + length * step, matrix


def approach(descent: Descent) -> Run:
    """Interior steps from the intercept-only model. They give up if rounding defeats them."""
    terrain, x = descent.terrain, descent.baseline
    slopes, first = _Slopes(terrain, descent.columns[0], x[0, -1]), None
    yield from descent.offer(descent.x)
    for _ in range(_MAX_STEPS):
        x, matrix = slopes.advance(x)
        first = first or matrix
        point = yield from descent.offer(x)
        gap, target = point.reading.loss - slopes.loss_bound(), trust.target(descent)
        if descent.here.objective <= target:
            descent.converged = True
        elif gap <= target:
            # The bound holds if the slopes balance; allow for what they leave over.
            left, moved = slopes.gradient(x, slopes.u), x - descent.baseline
            distance = np.vdot(moved @ first.damped[0], moved) + descent.baseline_loss
            doubt = math.sqrt(abs(np.vdot(left, first.solve(left)) * distance))
            hidden = first.hides(left, terrain.resolution(), target)
            descent.converged = gap + doubt <= target and not hidden
        if descent.converged or not gap > 1e-4 * target:
            return
