"""The penalty and the sign constraints, column by column."""

from typing import NamedTuple

import numpy as np

from .._kernels.compiler import Array
from .settings import Settings


class Penalty(NamedTuple):
    """sum(l1 |x| + l2 x^2 / 2), with x >= 0 where `signed` is 1. The intercept comes last."""

    l1: Array
    l2: Array
    signed: Array
    # The steepest rise that holds a weight at zero: l1, or infinity where it is signed.
    upper: Array
    # Whether some weights may come to rest at exactly zero.
    constrained: bool

    @classmethod
    def of(cls, settings: Settings, n_features: int) -> "Penalty":
        l1, l2, signed = np.zeros((3, n_features + 1))
        scale = 1.0 if settings.penalty_scale is None else settings.penalty_scale
        if settings.l1:
            l1[:-1] = settings.l1 * scale
        if settings.l2:
            l2[:-1] = settings.l2 * scale**2
        if settings.positive:
            signed[:-1] = 1.0
        return cls(
            l1,
            l2,
            signed,
            np.where(signed, np.inf, l1) if settings.positive else l1,
            settings.constrained,
        )

    @property
    def free(self) -> Array:
        """Which weights have no penalty."""
        return self.l1 + self.l2 == 0

    def of_columns(self, columns: Array) -> "Penalty":
        l1, l2, signed, upper = (part[columns] for part in self[:4])
        return Penalty(l1, l2, signed, upper, self.constrained)

    def values(self, x: Array) -> Array:
        """The penalty of each output."""
        values = 0.5 * (x * x).dot(self.l2)
        return values + np.abs(x).dot(self.l1) if self.constrained else values

    def least_subgradient(self, gradient: Array, x: Array) -> Array:
        """From the gradient of the smooth terms, that of J; zero at an optimum."""
        if not self.constrained:
            return gradient
        return np.where(x == 0, self.excess(gradient), gradient + self.l1 * np.sign(x))

    def excess(self, gradient: Array) -> Array:
        """The part of a gradient that the L1 term and the bounds cannot hold at zero."""
        return gradient - np.minimum(np.maximum(gradient, -self.l1), self.upper)

    def decrease(self, gradient: Array, x: Array, curvature: Array) -> Array:
        """The most that each weight can gain, if the loss has this gradient and curvature."""
        total = np.maximum(self.l2 + curvature, np.finfo(float).tiny)
        if not self.constrained:
            return (gradient + self.l2 * x) ** 2 / (2 * total)
        best = -self.excess(gradient - curvature * x) / total
        step = best - x
        change = step * (gradient + self.l2 * x + 0.5 * total * step)
        return np.maximum(self.l1 * (np.abs(x) - np.abs(best)) - change, 0.0)
