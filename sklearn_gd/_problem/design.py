"""What is known of the columns. Every output and every penalty shares it."""

import functools
from typing import Any

import numpy as np

from .._data import tasks
from .._kernels.compiler import Array
from .objective import Objective
from .summary import Summary

# The rows from which the share of non-zeros in each column is judged.
_COUNTED_ROWS = 2048


class Design:
    """The columns in centred coordinates, where the intercept is the score at their mean.

    Arrays of a model's width have the intercept last.
    """

    def __init__(self, objective: Objective, seed: int, summary: Summary | None = None) -> None:
        self.objective, self.seed, self.summary = objective, seed, summary
        self.data, self.settings = objective.data, objective.settings
        self.n_rows = objective.targets[1]
        moments: tuple[Array, Array] = summary.moments if summary else objective.moments
        self.centre, variance = moments
        self.width = len(self.centre) + 1
        self.everything = np.arange(self.width - 1)
        self.variance = np.append(variance, float(self.settings.fit_intercept))
        # Weights of constant columns, and an unwanted intercept, stay at zero.
        self.live = self.variance > 0
        self.all_live = bool(self.live.all())
        # The root mean square about zero, which sets the size of rounding errors.
        self.magnitude = np.sqrt(self.variance + np.append(self.centre, 0.0) ** 2)
        # The last curvature, by plan, if it holds at every point as a quadratic loss's does.
        self.cache: dict[Any, Any] = {}

    @functools.cached_property
    def density(self) -> Array:
        """About what share of each column of X is not zero."""
        every = max(self.data.n_rows // _COUNTED_ROWS, 1)
        rows, weight, counts = self.data.total(tasks.entry_counts, every=every, effort=0)
        return np.where(counts > 0, counts / (weight or 1.0), 0.5 / rows)

    @functools.cached_property
    def indicators(self) -> Array:
        """Which columns have the mean square of one that holds only 0 and 1."""
        return np.append(np.abs(self.magnitude[:-1] ** 2 - self.centre) < 1e-9 * self.centre, False)

    def centred(self, model: Array) -> Array:
        """A model in these coordinates."""
        x = model.copy()
        x[:, -1] += x[:, :-1] @ self.centre
        return x * self.live

    def uncentred(self, x: Array) -> Array:
        """The model that a point stands for."""
        model = x.copy()
        model[:, -1] -= x[:, :-1] @ self.centre
        return model

    def centred_gradient(self, products: Array, totals: Array) -> Array:
        """From slopes @ X and the sums of the slopes, the gradient in these coordinates."""
        gradient = np.empty((len(totals), self.width))
        gradient[:, :-1], gradient[:, -1] = products - totals[:, None] * self.centre, totals
        return gradient if self.all_live else gradient * self.live

    def scorer(self, x: Array) -> tasks.Probe:
        coef = np.ascontiguousarray(x[:, :-1])
        return tasks.Probe.linear(coef, x[:, -1] - coef.dot(self.centre))

    def row_scores(self, x: Array, every: int = 1) -> Array:
        """Each row's score under one output."""
        (parts,) = self.data.total(tasks.row_scores, self.scorer(x), every=every, seed=self.seed)
        return np.concatenate(parts)[:, 0]

    def row_targets(self, columns: Array, every: int = 1) -> tuple[Array, Array]:
        """Each row's target for one output, and its share of the total weight."""
        targets, weights = self.data.total(tasks.row_targets, columns, every=every, seed=self.seed)
        return np.concatenate(targets)[:, 0], np.concatenate(weights) / self.objective.targets[0]
