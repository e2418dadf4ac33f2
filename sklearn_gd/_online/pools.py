"""The mean and the covariance of each class, which no order of the rows can change."""

import functools
from typing import NamedTuple

import numpy as np

from .._data import Block
from .._kernels import class_sums
from .._kernels.compiler import Array
from .._kernels.losses import logistic, margin_ramp, softmax
from .quadratics import spread

# The losses of classifiers whose quadratic depends on the model at which it is taken.
MARGIN_LOSSES = logistic, softmax, margin_ramp
# The entries of the covariance matrices (67 MB); and the widest one that all classes share.
_MAX_ENTRIES, _SHARED_COLUMNS = 2**23, 2048
# Up to so many entries and classes, there are tiers, which multiply the cost of a rebuild.
_TIERED_ENTRIES, _TIERED_CLASSES = 2**17, 32
# After so many rows, no pool of too few keeps its own moments.
_FIRST_ROWS = 100


def _has_tiers(n_classes: int, d: int) -> bool:
    return n_classes <= _TIERED_CLASSES and n_classes * d * d <= _TIERED_ENTRIES


class Scatters(NamedTuple):
    """Each pool's mean, and lower triangles of the scatter: one for each pool, or for all."""

    mean: Array
    scatter: Array


class Powers(NamedTuple):
    """Each class's sums of each column and of its square, where matrices would be too large."""

    sums: Array
    squares: Array


class Pools(NamedTuple):
    """One for each class, or for each of its tiers: see `class_sums`."""

    # The weight of each pool, and its number of rows.
    totals: Array
    # Each class's mean share of the weight at the times when the quadratic took in the rows.
    anchor: Array
    moments: Scatters | Powers

    @classmethod
    def empty(cls, n_classes: int, d: int, covering: bool) -> "Pools":
        anchor, entries = np.zeros(n_classes), n_classes * d * d
        if not covering or d > _SHARED_COLUMNS:
            return cls(np.zeros((2, n_classes)), anchor, Powers(*np.zeros((2, n_classes, d))))
        count = n_classes * (class_sums.TIERS if _has_tiers(n_classes, d) else 1)
        scatter = np.zeros((count if entries <= _MAX_ENTRIES else 1, d, d))
        return cls(np.zeros((2, count)), anchor, Scatters(np.zeros((count, d)), scatter))

    @property
    def weight(self) -> Array:
        return self.totals[0]

    @property
    def tiers(self) -> int:
        return self.totals.shape[1] // len(self.anchor)

    def by_class(self) -> Array:
        """The `totals` of each class."""
        return self.totals.reshape(2, len(self.anchor), -1).sum(axis=2)

    def anchored(self) -> "Pools":
        """For a quadratic that was made at the present shares."""
        return self._replace(anchor=self.by_class()[0] / self.weight.sum())

    def differ_from(self, other: "Pools") -> bool:
        """Whether the quadratic was made at shares of the classes far from the other's."""
        return class_sums.shares_differ()(other.totals, self.totals[1].sum(), self.anchor.copy())

    def mean(self, p: int) -> Array:
        moments = self.moments
        return (
            moments.mean[p] if isinstance(moments, Scatters) else moments.sums[p] / self.weight[p]
        )

    def covariance(self, p: int) -> Array:
        """A matrix, or else its diagonal."""
        moments = self.moments
        if isinstance(moments, Powers):
            return (moments.squares[p] / self.weight[p] - self.mean(p) ** 2).clip(min=0)
        shared = len(moments.scatter) == 1
        lower = (
            moments.scatter[0] / self.weight.sum()
            if shared
            else moments.scatter[p] / self.weight[p]
        )
        matrix = lower + lower.T
        np.fill_diagonal(matrix, lower.diagonal())
        return matrix

    def aged(self, decay: float) -> "Pools":
        first, second = self.moments
        first = decay * first if isinstance(self.moments, Powers) else first
        moments = type(self.moments)(first, decay * second)
        return Pools(self.totals * [[decay], [1.0]], self.anchor, moments)

    def added(
        self, block: Block, weights: Array, typical: Array, count: float, seen: float
    ) -> tuple["Pools", bool]:
        """The pools with a block in them, and whether the classes' shares have moved.

        `count` is the number of rows remembered, and `seen` of all; both include the block's.
        """
        totals, anchor, moments = self
        first, second = moments[0].copy(), moments[1].copy()
        totals, anchor = totals.copy(), anchor.copy()
        arguments = block.y, weights, typical, count, totals, anchor, first, second
        if isinstance(moments, Powers):
            moved, exposed = class_sums.add_class_powers(block.layout)(block.rows, *arguments)
        else:
            X = block.X if block.layout == "C_float64" else block.dense()
            spare = np.empty((block.n_rows + 1) * (block.n_features + 2) + 8)
            moved, exposed = class_sums.add_class_scatter()(X, *arguments, spare)
        pools = Pools(totals, anchor, type(moments)(first, second))
        if seen >= _FIRST_ROWS and (exposed or seen - block.n_rows < _FIRST_ROWS):
            pools = pools.without_rows()
        return pools, moved

    def without_rows(self) -> "Pools":
        """A pool of too few rows gets the average moments of its class, or else of all classes."""
        weight, rows = self.totals
        rare = np.flatnonzero((rows > 0) & (rows < class_sums.FEWEST_ROWS))
        if not len(rare):
            return self
        donors = (rows >= class_sums.FEWEST_ROWS) & (weight > 0)
        donors = donors if donors.any() else weight > 0
        related = donors & (rare[:, None] // self.tiers == np.arange(len(rows)) // self.tiers)
        chosen = np.where(related.any(axis=1, keepdims=True), related, donors)
        shares = chosen / (chosen @ weight)[:, None]
        first, second = (part.copy() for part in self.moments)
        of_sums = shares * weight[rare, None]
        first[rare] = (of_sums if isinstance(self.moments, Powers) else shares * weight) @ first
        if len(second) > 1:
            second[rare] = np.tensordot(of_sums, second, 1)
        return self._replace(moments=type(self.moments)(first, second))

    def widened(self, places: Array, d: int) -> "Pools":
        """With columns that have been zero so far; the present ones go to `places`."""
        first, second = (spread(part, places, d) for part in self.moments)
        if isinstance(self.moments, Powers):
            return self._replace(moments=Powers(first, second))
        return self._replace(moments=Scatters(first, spread(second.mT, places, d).mT.copy()))

    def regrouped(self, old: Array) -> "Pools":
        """For more classes; `old` has their former positions, or -1."""
        if self.tiers > 1 and not _has_tiers(len(old), self.moments[0].shape[1]):
            return self._untiered().regrouped(old)
        sources = np.add.outer(old * self.tiers, np.arange(self.tiers)).ravel()
        known, (first, second) = sources >= 0, self.moments
        first = first[sources] * known[:, None]
        if isinstance(self.moments, Powers):
            moments: Scatters | Powers = Powers(first, second[sources] * known[:, None])
        elif len(second) == 1 or len(sources) * second[0].size > _MAX_ENTRIES:
            moments = Scatters(first, second.sum(axis=0, keepdims=True))
        else:
            moments = Scatters(first, second[sources] * known[:, None, None])
        totals = self.totals.take(sources, axis=1) * known
        return Pools(totals, self.anchor[old] * (old >= 0), moments)

    def _tier(self, tier: int) -> "Pools":
        members, (first, second) = slice(tier, None, self.tiers), self.moments
        if len(second) == 1:
            second = second * (tier == 0)
        moments = Scatters(
            first[members].copy(), second[members].copy() if len(second) > 1 else second
        )
        return Pools(self.totals[:, members].copy(), self.anchor, moments)

    def _untiered(self) -> "Pools":
        if self.tiers == 1:
            return self
        return functools.reduce(Pools.joined, map(self._tier, range(self.tiers)))

    def powers(self) -> "Pools":
        """Without tiers, and without the covariances between columns."""
        if isinstance(self.moments, Powers):
            return self
        totals, anchor, (mean, scatter) = self._untiered()
        weight, diagonal = totals[0, :, None], scatter.diagonal(axis1=1, axis2=2)
        within = diagonal if len(scatter) > 1 else diagonal * weight / weight.sum()
        return Pools(totals, anchor, Powers(weight * mean, within + weight * mean**2))

    def joined(self, other: "Pools") -> "Pools":
        """With the pools of other rows, for the same classes and columns."""
        if isinstance(self.moments, Powers) or isinstance(other.moments, Powers):
            one, two = self.powers(), other.powers()
            sums = Powers(*map(np.add, one.moments, two.moments))
            return Pools(one.totals + two.totals, self.anchor, sums)
        if self.tiers != other.tiers:
            return self._untiered().joined(other._untiered())
        totals, ours, theirs = self.totals + other.totals, self.moments, other.moments
        share = other.weight / np.where(totals[0] > 0, totals[0], 1.0)
        step = theirs.mean - ours.mean
        rooted = step * np.sqrt(self.weight * share)[:, None]
        if min(len(ours.scatter), len(theirs.scatter)) == 1:
            between = np.tril(rooted.T @ rooted)
            scatter = (ours.scatter.sum(axis=0) + theirs.scatter.sum(axis=0) + between)[None]
        else:
            scatter = ours.scatter + theirs.scatter + np.tril(rooted[:, :, None] * rooted[:, None])
        return Pools(totals, self.anchor, Scatters(ours.mean + share[:, None] * step, scatter))
