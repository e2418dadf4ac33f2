"""The piecewise losses row by row, for methods that keep a slope for each row."""

from typing import NamedTuple

import numpy as np

from .._kernels.compiler import Array
from .._kernels.losses import Loss, margin_ramp

# A row's loss counts for at most this many times the upper quartile of the rows' losses.
_OUTLIER = 10.0


class Ramps(NamedTuple):
    """Each row's loss is the largest u (z - knot) - margin |u| - width u^2 / 2.

    Its slope u lies between `lower` and `upper`.
    """

    knot: Array
    lower: Array | float
    upper: Array | float
    margin: float
    width: float

    @classmethod
    def of(cls, loss: Loss, targets: Array) -> "Ramps":
        margin, above, below, width = loss.shape
        if loss.evaluate is not margin_ramp:
            return cls(targets, -below, above, margin, width)
        lower, upper = np.where(targets > 0, -above, 0.0), np.where(targets > 0, 0.0, above)
        return cls(margin * targets, lower, upper, 0.0, width)

    def limits(self, slopes: Array) -> tuple[Array | float, Array | float]:
        """The range in which each slope can move without crossing a margin."""
        if not self.margin:
            return self.lower, self.upper
        return np.where(slopes < 0, self.lower, 0.0), np.where(slopes > 0, self.upper, 0.0)

    def slopes(self, scores: Array) -> Array:
        residuals = scores - self.knot
        beyond = residuals - np.clip(residuals, -self.margin, self.margin)
        return np.clip(beyond / (self.width or np.finfo(float).tiny), self.lower, self.upper)

    def losses(self, scores: Array) -> Array:
        return self.slack(scores, np.zeros(1))

    def slack(self, scores: Array, slopes: Array) -> Array:
        """How far each row's loss lies above the line that a slope gives."""
        exact = self.slopes(scores)
        linear = (exact - slopes) * (scores - self.knot - 0.5 * self.width * (exact + slopes))
        return linear - self.margin * (np.abs(exact) - np.abs(slopes))

    def typical_loss(self, scores: Array, weights: Array) -> float:
        """The mean loss, with that of outliers cut down."""
        losses = self.losses(scores)
        positive = losses[(losses > 0) & (weights > 0)]
        if not len(positive):
            return 0.0
        quartile = np.partition(positive, rank := 3 * (len(positive) - 1) // 4)[rank]
        return float(weights @ np.minimum(losses, _OUTLIER * quartile) / weights.sum())
