"""What a descent knows of its problem: coordinates, curvature and what each costs."""

import copy
from typing import Any

import numpy as np

from .._data import gram, tasks
from .._kernels.compiler import Array
from .._objective import Objective
from .curvature import Diagonal, Matrix

# The kinds of curvature, from cheap to rich. Only FULL can vouch for convergence.
DIAGONAL, BLOCKS, FULL = range(3)

# Costs are counted in multiply-adds at BLAS speed, never timed, so fits are repeatable.
_ITERATION_OVERHEAD = 3e6
_MAX_ENTRIES = 2**24
_DAMPING = 1e-7


class Terrain:
    """An objective in centred coordinates, where the intercept is the score at the mean."""

    def __init__(self, objective: Objective, seed: int) -> None:
        self.objective, self.seed = objective, seed
        self.settings = settings = objective.settings
        self.centre, self.variance = objective.moments
        self.group, self.width = objective.outputs.group, len(self.centre) + 1
        self.constrained = settings.l1 > 0 or settings.positive
        # Weights of constant columns, and an unwanted intercept, stay at zero.
        self.spread = np.append(self.variance, float(settings.fit_intercept))
        self.live = self.spread > 0
        self._dead = 1.0 - self.live
        self._all_live = self.live.all()
        self._precision = (self.live / (self.spread + self._dead))[:-1]
        self.magnitude = np.sqrt(self.spread + np.append(self.centre, 0.0) ** 2)
        self.penalised = np.ones((self.group, self.width))
        self.penalised[:, -1] = 0.0
        self.l1, self.l2 = settings.l1 * self.penalised, settings.l2 * self.penalised
        self.signed = settings.positive * self.penalised
        k = len(objective.outputs.columns)
        # The length of the L-BFGS memory.
        self.n_pairs = 10 if k * self.width <= 2**23 else 3

        data = objective.data
        per_entry = (6 + 2 * self.group) * (1 if data.size == data.n_rows * data.n_features else 3)
        self._pass_cost = data.size * per_entry + 60 * data.n_rows * self.group
        self.kinds = [DIAGONAL]
        if self.group > 1 and not self.constrained and self.group * self.width**2 <= _MAX_ENTRIES:
            self.kinds.append(BLOCKS)
        # The curvature of a quadratic is the same at every point, and for every output.
        self._shared: dict[tuple[Any, ...], Matrix] = {}
        one_for_all = settings.loss.quadratic and not self.constrained
        size, copies = self.group * self.width, 1 if one_for_all else k // self.group
        if size**2 <= _MAX_ENTRIES and copies * size**2 <= 4 * _MAX_ENTRIES:
            self.kinds.append(FULL)

    def iteration_cost(self, every: int) -> float:
        return self._pass_cost / every + 400 * self.group * self.width + _ITERATION_OVERHEAD

    def _row_cost(self, kind: int) -> float:
        size = self.group * self.width if kind == FULL else self.width
        return self.group * self.width * (size / 2 + 15)

    def sample_rate(self, kind: int, every: int) -> float:
        """The share of the rows from which to estimate a matrix."""
        rows = self.objective.targets[1] / every
        passes = 6 if self.settings.loss.quadratic else 1
        affordable = passes * self.iteration_cost(every) / self._row_cost(kind)
        wanted = max(2000, (8 if kind == FULL else 4) * self.width, affordable)
        return 1.0 if 2 * wanted >= rows else wanted / rows

    def refresh_cost(self, kind: int, every: int) -> float:
        if kind == DIAGONAL:
            return 2 * self.iteration_cost(every)
        rows = self.sample_rate(kind, every) * self.objective.targets[1] / every
        factorising = self._row_cost(kind) * (self.group if kind == FULL else 1) * self.width / 2
        # Each class's block is sampled on its own, in each piece of the rows.
        calls = (kind == BLOCKS) * self.group**2 * self.objective.data.n_rows / every / 2**19
        return 1e6 * calls + self._pass_cost / every + rows * self._row_cost(kind) + factorising

    def first_kind(self) -> int:
        budget = max(40 * self.iteration_cost(1), 5e8)
        return max(kind for kind in self.kinds if not kind or self.refresh_cost(kind, 1) <= budget)

    def resolution(self) -> float:
        """The least curvature, as a share of the diagonal, that rounding lets us see."""
        offset = self.magnitude**2 / np.where(self.live, self.spread, np.inf)
        return 1e-21 * max(float(offset.max()), 1.0)

    def _stiffen_common_shift(self, matrix: Array) -> None:
        """Give curvature to moving all classes alike, which the softmax cannot feel.

        Steps never go that way, and it would otherwise pass for bad conditioning.
        """
        k, width = self.group, self.width
        first = width - 1 if self.constrained else 0
        level = matrix.diagonal().reshape(k, width).sum(axis=0)[first:] / k**2
        np.einsum("ajbj->abj", matrix.reshape(k, width, k, width))[:, :, first:] += level

    def curvature(
        self, probe: tasks.Probe, kind: int, every: int, weight: float,
        exact: bool = False, basis: Array | None = None,
    ) -> Diagonal | Matrix:  # fmt: skip
        """Measure the curvature at a probe. `weight` is that of the rows visited."""
        data, settings = self.objective.data, self.settings
        size, share = self.group * self.width, 1 / weight
        if kind == DIAGONAL:
            mass, powers = data.total(
                tasks.diagonal_sums, probe, every=every, seed=self.seed,
                effort=self.group + 2, result_size=2 * size,
            )  # fmt: skip
            return Diagonal(
                mass * share, powers * share, self.centre, self.variance, settings.l2,
                settings.fit_intercept,
            )  # fmt: skip

        key = every, exact, basis is None
        matrix = self._shared.get(key) or self._matrix(probe, kind, every, share, exact, basis)
        if not settings.loss.quadratic:
            return matrix
        self._shared[key] = matrix
        # Constrained steps update their matrix, so each output needs its own.
        return copy.deepcopy(matrix) if self.constrained else matrix

    def _matrix(
        self, probe: tasks.Probe, kind: int, every: int, share: float, exact: bool,
        basis: Array | None,
    ) -> Matrix:  # fmt: skip
        rate = 1.0 if exact else self.sample_rate(kind, every)
        blocks = np.multiply(self._gram(probe, kind, every, rate, basis), share, dtype=np.float64)
        if kind == FULL and self.group > 1:
            self._stiffen_common_shift(blocks[0])
        level = 0.0
        if basis is None:
            if not self._all_live:
                live = np.resize(self.live, blocks.shape[1])
                blocks *= np.outer(live, live)
            diagonal = blocks.diagonal(axis1=1, axis2=2).reshape(self.group, -1)
            level = float((diagonal / (self.spread + self._dead)).max())
        # A sample can miss a direction; one row's worth of damping bounds the step there.
        damping = 1e-14 if exact else _DAMPING + (rate < 1) * every / self.objective.data.n_rows
        floor = (1e-9 * damping * level + 1e-200) * self.spread + self._dead
        return Matrix(blocks, self.l2 + floor, damping, basis)

    def _gram(
        self, probe: tasks.Probe, kind: int, every: int, rate: float, basis: Array | None
    ) -> Array:
        data, size = self.objective.data, self.group * self.width
        rough = kind == BLOCKS and rate < 1
        rough = rough and self.spread[self.live].min() > 1e-12 and self.spread.max() < 1e12
        coupled, dtype = kind == FULL and self.group > 1, np.float32 if rough else np.float64
        plan = gram.GramPlan(self.centre, self._precision, rate, coupled, basis, dtype)
        row_effort = rate * self._row_cost(kind) * data.n_rows / (data.size + 8 * data.n_rows)
        return data.total(
            gram.gram_sums, probe, plan, every=every, seed=self.seed, effort=2 + row_effort / 8,
            result_size=size * (size if coupled else self.width),
        )[0]  # fmt: skip
