"""Certificates for the methods that keep a slope for each row."""

from typing import NamedTuple

import numpy as np

from .._data import tasks
from .._kernels.compiler import Array
from .._problem.centred import Problem
from .._problem.design import Design
from .._problem.ramps import Ramps
from .certificate import Dual


class Rows(NamedTuple):
    """The rows of one output with a piecewise loss. X itself stays where it lies."""

    design: Design
    ramps: Ramps
    # Of the total weight.
    shares: Array

    @classmethod
    def of(cls, problem: Problem) -> "Rows":
        targets, shares = problem.design.row_targets(problem.columns)
        return cls(problem.design, Ramps.of(problem.design.settings.loss, targets), shares)

    def gradient(self, slopes: Array) -> Array:
        """That of the loss, if the rows had these slopes."""
        design, factors = self.design, self.shares * slopes
        (sums,) = design.data.reweighted(factors).total(
            tasks.column_sums, 1, result_size=design.width
        )
        return design.centred_gradient(sums, factors.sum(keepdims=True))

    def dual(self, scores: Array, slopes: Array, balanced: Array | slice) -> Dual:
        """What some slopes, cut to their limits, say of the model with these scores."""
        slopes = np.clip(slopes, self.ramps.lower, self.ramps.upper)
        slack = np.where(self.shares > 0, self.ramps.slack(scores, slopes), 0.0)
        return Dual(float(self.shares @ slack), self.gradient(slopes), balanced)
