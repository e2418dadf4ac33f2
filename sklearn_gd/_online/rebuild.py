"""Making the quadratic afresh from the classes' moments.

A quadratic holds near the model at which it was taken. It says nothing of rows that were
classified with confidence there, as all are while only one class is in sight. So when the
classes' shares have moved, earlier rows count as Gaussian within each class instead. The
loss sees a row only through its scores: a few stand-in rows span those, and in all other
directions the expected loss is a quadratic that the covariance gives.
"""

import functools
from typing import NamedTuple

import numpy as np

from .._kernels.class_sums import LARGEST
from .._kernels.compiler import Array
from .._kernels.stream import profile_of
from .absorb import absorb
from .chunk import Chunk
from .pools import Pools
from .quadratics import Bordered, Whole

# The stand-ins of a pool: the nodes of a quadrature for one score, or draws for several.
_NODES, _FEWEST_DRAWS = 24, 128
# The entries of all the stand-ins (134 MB).
_MAX_ENTRIES = 2**24
# Rounds end with one that gains less than this share of the objective, or after so many.
_GAIN, _MAX_ROUNDS, _MAX_HALVINGS = 3e-3, 12, 8
# A score varies by rounding alone below this share of the largest variance.
_FLAT = 1e-10


def _count(k: int) -> int:
    return _NODES if k == 1 else max(_FEWEST_DRAWS, 4 * k)


def affordable(k: int, d: int) -> bool:
    """Whether the stand-ins for k outputs fit in memory."""
    return max(k, 2) * _count(k) * max(d, k) <= _MAX_ENTRIES


def has_outlier(profile: Array, typical: Array) -> bool:
    """Whether some column's spread is that of cells which the pools would cut."""
    columns = profile_of(profile)
    return bool((columns.scatter > columns.used * (LARGEST * typical) ** 2).any())


@functools.lru_cache(4)
def _standard_points(k: int) -> tuple[Array, Array]:
    """Points with a mean of zero and a covariance of one in k dimensions, and their shares."""
    if k == 1:
        nodes, shares = np.polynomial.hermite_e.hermegauss(_NODES)
        return nodes[:, None], shares / shares.sum()
    # NumPy promises that this generator's numbers never change.
    draws = np.random.RandomState(0).standard_normal((_count(k) // 2, k))
    half = np.linalg.qr(draws)[0] * np.sqrt(len(draws))
    return np.vstack([half, -half]), np.full(2 * len(half), 0.5 / len(half))


class _Pool(NamedTuple):
    label: int
    weight: float
    mean: Array
    covariance: Array

    @classmethod
    def of(cls, pools: Pools, p: int, typical: Array) -> "_Pool":
        """An outlier among a column's first cells could not be told from its usual size then."""
        mean, covariance = pools.mean(p), pools.covariance(p)
        size = np.sqrt(mean**2 + (covariance.diagonal() if covariance.ndim == 2 else covariance))
        if (wild := size > LARGEST * typical).any():
            shrink = np.where(wild, typical / size, 1.0)
            mean = mean * shrink
            covariance = covariance * shrink * (shrink[:, None] if covariance.ndim == 2 else shrink)
        return cls(p // pools.tiers, pools.weight[p], mean, covariance)

    def directions(self, coef: Array) -> Array:
        """How a row changes with each of its standardised scores."""
        covariance = self.covariance
        moved = coef @ covariance if covariance.ndim == 2 else coef * covariance
        values, vectors = np.linalg.eigh(moved @ coef.T)
        live = values > max(_FLAT * values[-1], 1e-280)
        # The symmetric root, so that the stand-ins change smoothly with the weights.
        return (vectors[:, live] / np.sqrt(values[live])) @ vectors[:, live].T @ moved


class _Surrogate:
    """The stand-ins at one model, and the objective there."""

    def __init__(self, pools: list[_Pool], chunk: Chunk, model: Array) -> None:
        self.pools, self.model, coef = pools, model, model[:, :-1]
        points, shares = _standard_points(len(model))
        self.directions = [pool.directions(coef) for pool in pools]
        X = [pool.mean + points @ each for pool, each in zip(pools, self.directions, strict=True)]
        labels = np.repeat([pool.label for pool in pools], len(points))
        outputs = np.arange(len(model))[:, None] if len(model) > 1 else np.ones((1, 1))
        weights = np.concatenate([pool.weight * shares for pool in pools])
        self.rows = chunk.with_rows(np.vstack(X), np.where(labels == outputs, 1.0, -1.0), weights)
        self.value, terms = 0.0, []
        for part in chunk, self.rows:
            scores = (part.block.X @ coef.T + model[:, -1]).T
            terms = [part.loss_at(scores[group], group) for group in chunk.groups]
            self.value += sum(term[0] for term in terms)
        bare = model * (np.arange(model.shape[1]) < coef.shape[1])
        self.value += sum(chunk.penalty(group).values(bare[group]).sum() for group in chunk.groups)
        self.slopes, self.bends = (np.vstack([term[i] for term in terms]) for i in (1, 2))

    def _remainders(self, places: Array) -> Array:
        """Some rows of each pool's covariance, without the part that the stand-ins span."""
        d = len(self.pools[0].mean)
        out = np.zeros((len(self.pools), len(places) + 1, d + 1))
        for rows, pool, directions in zip(out, self.pools, self.directions, strict=True):
            if pool.covariance.ndim == 2:
                rows[:-1, :-1] = pool.covariance[places] - directions[:, places].T @ directions
            else:
                rows[np.arange(len(places)), places] = pool.covariance[places]
        return out

    def quadratic(self, like: Whole | Bordered) -> Whole | Bordered:
        """The expected loss in the directions that leave the scores alone, in some form."""
        (k, width), count = self.model.shape, len(self.pools)
        bends, gradient = self.bends.reshape(k, count, -1).sum(axis=2), np.zeros((k, width))
        heavy = like.heavy if isinstance(like, Bordered) else np.arange(width - 1)
        remainders = self._remainders(heavy)
        if isinstance(like, Bordered):
            variances = np.zeros((count, width))
            for row, pool, directions in zip(variances, self.pools, self.directions, strict=True):
                full = pool.covariance.ndim == 2
                row[:-1] = (
                    pool.covariance.diagonal() - (directions**2).sum(0) if full else pool.covariance
                )
            rows = np.tensordot(bends, remainders, 1)
            return Bordered(like.centre, gradient, heavy, rows, bends @ variances.clip(min=0))
        if like.hessian.shape[1] == width:
            return Whole(like.centre, gradient, np.tensordot(bends, remainders, 1))
        shares = self.rows.shares(self.slopes).reshape(k, count, -1).swapaxes(0, 1)
        coupling = -(shares * self.rows.weights.reshape(count, 1, -1)) @ shares.mT
        np.einsum("caa->ac", coupling)[:] = bends
        hessian = np.tensordot(coupling, remainders, (0, 0)).swapaxes(1, 2)
        return Whole(like.centre, gradient, hessian.reshape(like.hessian.shape))


def rebuilt(chunk: Chunk, model: Array, pools: Pools, like: Whole | Bordered) -> Whole | Bordered:
    """Learn from a chunk and from the pools of all earlier rows, overwriting `model`."""
    typical = chunk.terms.typical[:-1]
    parts = [_Pool.of(pools, p, typical) for p in np.flatnonzero(pools.weight > 0).tolist()]
    chunk = chunk._replace(rule=chunk.rule._replace(decay=1.0, fresh=1.0, margins=False))
    # A model that is sure of the wrong thing leaves no curvature to go by.
    starts = _Surrogate(parts, chunk, model.copy()), _Surrogate(parts, chunk, 0 * model)
    current = min(starts, key=lambda start: start.value)
    for _ in range(_MAX_ROUNDS):
        before, target = current, current.model.copy()
        quadratic = absorb(chunk.joined(current.rows), target, current.quadratic(like))
        for _ in range(_MAX_HALVINGS):
            trial = _Surrogate(parts, chunk, target)
            if trial.value < before.value:
                current = trial
                break
            target = (target + before.model) / 2
        if before.value - current.value <= _GAIN * current.value:
            break
    model[:] = current.model
    assert isinstance(quadratic, Whole | Bordered)
    return quadratic
