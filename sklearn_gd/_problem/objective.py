"""The one function that every solver minimises.

    J(W, b) = sum_i s_i loss(y_i, x_i W + b) / sum_i s_i + l1 |V|_1 + l2 |V|^2 / 2

where V = penalty_scale * W.

A *model* is an array with one row per output: its weights, then its intercept.
"""

import copy
import functools
from typing import NamedTuple

import numpy as np

from .._data import Dataset, tasks
from .._kernels.compiler import Array, Function
from .._kernels.losses import logistic, softmax
from .settings import Settings


class NotFiniteError(ArithmeticError):
    """A pass met a NaN or an infinity. The estimator finds out where, and says so."""


def loss_shape(settings: Settings) -> Array:
    """The numbers that kernels pass to the loss, with no smoothing."""
    return np.array([*settings.loss.shape, 0.0, 0.0])


def useful_variance(mean: Array, variance: Array) -> Array:
    """Zero for the columns that vary by rounding errors alone."""
    return np.where(variance > 1e-30 * mean * mean, variance, 0.0)


class Outputs(NamedTuple):
    """What the rows of a model predict."""

    evaluate: Function
    # The target column, or the class, of each output.
    columns: Array
    # How many outputs share one loss term: 1, or all the classes of a softmax.
    group: int

    @classmethod
    def of(cls, settings: Settings, n_columns: int, labelled: bool) -> "Outputs":
        """Two classes need one output; more turn the logistic loss into softmax."""
        evaluate = settings.loss.evaluate
        if labelled and n_columns <= 2:
            return cls(evaluate, np.ones(1, np.int64), 1)
        columns = np.arange(n_columns, dtype=np.int64)
        if labelled and evaluate is logistic:
            return cls(softmax, columns, n_columns)
        return cls(evaluate, columns, 1)


class Sums(NamedTuple):
    """Weighted means over the rows. The first three have one entry per group."""

    loss: Array
    smoothed_loss: Array
    squared_slope: Array
    # Of the smoothed loss, without the penalty; shaped like the model.
    gradient: Array
    weight: float


class Objective:
    """J on one data set."""

    def __init__(self, data: Dataset, settings: Settings, outputs: Outputs) -> None:
        self.data, self.settings, self.outputs = data, settings, outputs
        self.shape = loss_shape(settings)

    def with_settings(self, settings: Settings) -> "Objective":
        """The same loss under another penalty, with all that is known of the rows."""
        other = copy.copy(self)
        other.settings = settings
        return other

    def probe(
        self, model: Array, columns: Array, shapes: Array, centre: Array | None = None
    ) -> tasks.Probe:
        """Prepare a model for a pass. With `centre`, its intercept is the score there."""
        coef, intercept = np.ascontiguousarray(model[:, :-1]), model[:, -1].copy()
        if centre is not None:
            intercept -= coef.dot(centre)
        return tasks.Probe(self.outputs.evaluate, coef, intercept, columns, shapes)

    def sums(
        self, probe: tasks.Probe, with_gradient: bool = True, every: int = 1, seed: int = 0
    ) -> Sums:
        """One pass over the rows, or over one tile of them in `every`.

        A probe may have no weights, only intercepts.
        """
        k, d = probe.coef.shape
        weight, totals, products = self.data.total(
            tasks.loss_sums, probe, with_gradient, every=every, seed=seed,
            effort=(k + 3) / 4 * (d + 8) / (self.data.n_features + 8),
            result_size=k * d * with_gradient,
        )  # fmt: skip
        share = 1 / weight if weight else 0.0
        totals *= share
        gradient = np.empty((k, d + 1) if with_gradient else 0)
        if with_gradient:
            np.multiply(products, share, out=gradient[:, :-1])
            gradient[:, -1] = totals[3] if self.settings.fit_intercept else 0.0
        step = self.outputs.group
        return Sums(totals[0, ::step], totals[1, ::step], totals[2, ::step], gradient, weight)

    def sums_at(self, models: Array, with_gradient: bool = False) -> Sums:
        """`sums` of a stack of whole models, with the loss unsmoothed."""
        count, k, width = models.shape
        columns = np.concatenate([self.outputs.columns] * count)
        shapes = self.shape[None].repeat(count * k // self.outputs.group, axis=0)
        return self.sums(self.probe(models.reshape(-1, width), columns, shapes), with_gradient)

    def losses(self, models: Array) -> Array:
        """The mean loss of each model in a stack, from one pass."""
        return self.sums_at(models).loss.reshape(len(models), -1).sum(axis=1)

    def penalties(self, models: Array) -> Array:
        """The penalty of each model in a stack."""
        l1, l2, coef = self.settings.l1, self.settings.l2, models[:, :, :-1]
        if self.settings.penalty_scale is not None:
            coef = coef * self.settings.penalty_scale
        values = 0.5 * l2 * np.einsum("mij,mij->m", coef, coef) if l2 else np.zeros(len(models))
        return values + l1 * np.abs(coef).sum(axis=(1, 2)) if l1 else values

    def values(self, models: Array) -> list[float]:
        """J of each model in a stack, from one pass."""
        return (self.losses(models) + self.penalties(models)).tolist()

    @functools.cached_property
    def targets(self) -> tuple[float, int, Array]:
        """The total weight, the number of rows that have any, and each mean target."""
        columns = self.outputs.columns
        weight, count, sums = self.data.total(tasks.target_sums, columns[-1] + 1, effort=0)
        return weight, count, sums[columns] / (weight or 1.0)

    @functools.cached_property
    def effective_rows(self) -> float:
        """Whole weights count as repeated rows, and weights that sum to 1 still count each row."""
        weight, (squares,) = self.targets[0], self.data.total(tasks.squared_weights, effort=0)
        return float(max(weight, weight * (weight / squares) if squares else self.targets[1]))

    def baseline(self) -> Array:
        """The intercept-only model that predicts the mean target."""
        model = np.zeros((len(self.outputs.columns), self.data.n_features + 1))
        if not self.settings.fit_intercept:
            return model
        mean, evaluate = self.targets[2], self.outputs.evaluate
        if evaluate is softmax or evaluate is logistic:
            share = np.clip((1 + mean) / 2, 1e-15, 1 - 1e-15)
            rest = np.log(share).mean() if evaluate is softmax else np.log1p(-share)
            mean = np.log(share) - rest
        elif self.settings.loss.domain:
            mean = np.log(np.where(mean > 0, mean, 1e-15))
        model[:, -1] = mean
        return model

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        """Each column's centre and its mean square about it, which is 0 if it is useless.

        The centre is the mean, or zero if there is no intercept to absorb it.
        """
        weight = self.targets[0]
        (sums,) = self.data.total(tasks.column_sums, result_size=2 * self.data.n_features)
        if not np.isfinite(sums).all():
            raise NotFiniteError
        mean, square = sums / weight
        if not self.settings.fit_intercept:
            return np.zeros_like(mean), square
        variance = square - mean * mean
        offset = np.flatnonzero(variance < 1e-7 * square)
        if len(offset):
            (sums,) = self.data.total(tasks.shifted_sums, offset, mean[offset])
            error, rest = sums / weight
            mean[offset] += error
            rest -= error * error
            variance[offset] = useful_variance(mean[offset], rest)
        return mean, variance
