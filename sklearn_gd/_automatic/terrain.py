"""What a descent knows of its problem: coordinates, sums and curvature."""

import copy
from typing import Any

import numpy as np

from .._curvature.structures import Diagonal, Matrix
from .._data import Block, Dataset, InMemory, gram, tasks
from .._data.block import NO_MATRIX, NO_VECTOR
from .._kernels.compiler import Array
from .._kernels.losses import squared
from .._problem.objective import Objective, Sums
from .costs import BLOCKS, DIAGONAL, FULL, Costs
from .summary import Summary

_DAMPING = 1e-7


class Terrain:
    """An objective in centred coordinates, where the intercept is the score at the mean."""

    def __init__(self, objective: Objective, seed: int) -> None:
        self.objective, self.seed = objective, seed
        self.settings = settings = objective.settings
        self.costs = Costs(objective)
        self.summary = Summary(objective) if Summary.suits(objective, self.costs) else None
        moments: tuple[Array, Array] = self.summary.moments if self.summary else objective.moments
        self.centre, self.variance = moments
        self.group, self.width = objective.outputs.group, len(self.centre) + 1
        self.constrained = settings.constrained
        # Weights of constant columns, and an unwanted intercept, stay at zero.
        self.spread = np.concatenate([self.variance, [float(settings.fit_intercept)]])
        self.live = self.spread > 0
        self._dead = 1.0 - self.live
        self._masked = np.flatnonzero(np.concatenate([self._dead] * self.group))
        self._precision = self.live / (self.spread + self._dead)
        self.magnitude = np.sqrt(self.spread + np.concatenate([self.centre, [0.0]]) ** 2)
        self.penalised = np.ones((self.group, self.width))
        self.penalised[:, -1] = 0.0
        self.l1, self.l2 = settings.l1 * self.penalised, settings.l2 * self.penalised
        self.signed = settings.positive * self.penalised
        ridge = settings.l2 and not self.constrained
        rank = objective.targets[1] if ridge else np.inf
        self._for_diagonal = self.variance, settings.l2, settings.fit_intercept, rank
        # The length of the L-BFGS memory.
        self.n_pairs = 10 if len(objective.outputs.columns) * self.width <= 2**23 else 3
        # The curvature of a quadratic is the same at every point, and for every output.
        self._phase = 0.5
        self._shared: dict[tuple[Any, ...], Matrix] = {}

    def sums(self, model: Array, columns: Array, shapes: Array, every: int, exact: bool) -> Sums:
        """`Objective.sums` in centred coordinates. `exact` insists on a pass over the rows."""
        sums = self.summary.sums(model, columns) if self.summary and not exact else None
        if sums is None:
            probe = self.objective.probe(model, columns, shapes, self.centre)
            sums = self.objective.sums(probe, True, every, self.seed)
            sums.gradient[:, :-1] -= sums.gradient[:, -1:] * self.centre
        if len(self._masked):
            np.multiply(sums.gradient, self.live, out=sums.gradient)
        return sums

    def resolution(self) -> float:
        """The least curvature, as a share of the diagonal, that rounding lets us see."""
        return 1e-21 * max(float((self.magnitude**2 * self._precision).max()), 1.0)

    def _stiffen_common_shift(self, matrix: Array) -> None:
        """Give curvature to moving all classes alike, which the softmax cannot feel.

        Steps never go that way, and it would otherwise pass for bad conditioning.
        """
        k, width = self.group, self.width
        first = width - 1 if self.constrained else 0
        level = np.add.reduce(matrix.diagonal().reshape(k, width))[first:] / k**2
        np.einsum("ajbj->abj", matrix.reshape(k, width, k, width))[:, :, first:] += level

    def curvature(
        self, probe: tasks.Probe, kind: int, every: int, weight: float,
        exact: bool = False, basis: Array | None = None, passes: float = 1,
        previous: Diagonal | Matrix | None = None,
    ) -> Diagonal | Matrix:  # fmt: skip
        """Measure the curvature at a probe, for the cost of about so many passes.

        `weight` is that of the rows visited.
        """
        data, settings, share = self.objective.data, self.settings, 1 / weight
        if kind == DIAGONAL and (settings.loss.quadratic or not probe.coef.any()):
            # Rows have about the same curvature, so the columns' moments say all.
            flat = tasks.Probe(
                probe.evaluate,
                np.empty((self.group, 0)),
                probe.intercept,
                probe.columns,
                probe.shapes,
            )
            (mass,) = data.targets_only().total(
                tasks.curvature_sums, flat, every=every, seed=self.seed, effort=0
            )
            mass = np.maximum(mass * share, 1e-300)[:, None]
            return Diagonal(mass, mass * self.variance, None, *self._for_diagonal)
        if kind == DIAGONAL:
            mass, powers = data.total(
                tasks.diagonal_sums, probe, every=every, seed=self.seed,
                effort=self.group + 2, result_size=2 * self.group * self.width,
            )  # fmt: skip
            return Diagonal.from_powers(
                mass * share, powers * share, self.centre, *self._for_diagonal
            )

        rate = 1.0 if exact else self.costs.sample_rate(kind, every, passes)
        key = every, exact, basis is None, rate == 1
        matrix = self._shared.get(key)
        if matrix is None:
            if self.summary and not exact:
                blocks = self.summary.curvature[None].copy()
            else:
                blocks = np.multiply(
                    self._gram(data, probe, kind, every, rate, basis, previous), share, dtype=float
                )
            # A sample can miss a direction; one row's worth of damping bounds the step there.
            damping = 1e-14 if exact else _DAMPING + (rate < 1) * every / data.n_rows
            matrix = self._matrix(blocks, kind, damping, basis)
        if not settings.loss.quadratic:
            return matrix
        self._shared[key] = matrix
        # Constrained steps update their matrix, so each output needs its own.
        return copy.deepcopy(matrix) if self.constrained else matrix

    def row_scores(self, model: Array) -> Array:
        """Each row's score. This and the next two are for one output, and rows in memory."""
        coef, block = model[:, :-1], self.block
        intercept = model[:, -1] - coef @ self.centre
        return tasks.scores(block.X, coef, intercept, self.settings.n_jobs)[0][:, 0]

    def row_sums(self, factors: Array) -> Array:
        """The sum of the rows, each times its factor, shaped like a gradient."""
        (sums,) = self._weighted(factors).total(tasks.column_sums, 1, result_size=self.width)
        total = factors.sum()
        return np.append(sums[0] - total * self.centre, total)[None] * self.live

    def row_curvature(self, factors: Array, diagonal: Array) -> Matrix:
        """The matrix of rows that have these curvatures, plus a diagonal."""
        unit = tasks.Probe(squared, NO_MATRIX, NO_VECTOR, np.zeros(1), NO_MATRIX)
        # An offset adds to the rounding of `row_sums`, which collinear columns would magnify.
        damping = 1e-14 * np.maximum(self.magnitude * np.sqrt(self._precision), 1.0)
        blocks = self._gram(self._weighted(factors), unit)
        return self._matrix(blocks, FULL, damping, None, diagonal)

    @property
    def block(self) -> Block:
        """The rows, which must be in memory."""
        assert self.objective.data.block is not None
        return self.objective.data.block

    def _weighted(self, factors: Array) -> InMemory:
        return InMemory(self.block.replace(weights=factors), self.settings.n_jobs)

    def _matrix(
        self, blocks: Array, kind: int, damping: Array | float, basis: Array | None,
        extra: Array | float = 0.0,
    ) -> Matrix:  # fmt: skip
        if kind == FULL and self.group > 1:
            self._stiffen_common_shift(blocks[0])
        level = 0.0
        if basis is None:
            if len(self._masked):
                masked = self._masked[self._masked < blocks.shape[1]]
                blocks[:, masked] = blocks[:, :, masked] = 0.0
            diagonal = blocks.diagonal(0, 1, 2).reshape(self.group, -1)
            level = float(np.maximum.reduce(diagonal * self._precision, None))
        floor = (1e-9 * damping * level + 1e-200) * self.spread + self._dead
        return Matrix(blocks, self.l2 + floor + extra, damping, basis)

    def _gram(
        self, data: Dataset, probe: tasks.Probe, kind: int = FULL, every: int = 1, rate: float = 1,
        basis: Array | None = None, previous: Diagonal | Matrix | None = None,
    ) -> Array:  # fmt: skip
        size = self.group * self.width
        # A sample's damping covers float32's rounding, unless it comes from very many rows.
        covered = kind == BLOCKS or (self.group == 1 and data.n_rows <= 1e5 * every)
        rough = covered and rate < 1 and self.width > gram.NARROW
        rough = rough and self.spread[self.live].min() > 1e-12 and self.spread.max() < 1e12
        coupled, dtype = kind == FULL and self.group > 1, np.float32 if rough else np.float64
        precision = self._precision
        if rate < 1 and previous:
            # Rows matter most where the curvature has worn thin, unless the penalty covers it.
            diagonal = np.add.reduce(previous.diagonal(self.width) + self.l2)
            thinnest = 1e-3 * diagonal[-1] * self.spread + self._dead
            precision = self.live * diagonal[-1] / (diagonal + thinnest + 1e-300)
        plan = gram.GramPlan(self.centre, precision[:-1], rate, coupled, basis, dtype, self._phase)
        # The same sample would repeat its errors, and the steps could swing to and fro.
        self._phase = (self._phase + 0.618) % 1
        row_effort = rate * self.costs.row[kind] * data.n_rows / (data.size + 8 * data.n_rows)
        if self.costs.sparse_matrix and basis is None:
            row_effort = min(row_effort, 800.0)  # Each further piece would fill a dense matrix.
        (sums,) = data.total(
            gram.gram_sums, probe, plan, every=every, seed=self.seed, effort=1 + row_effort / 8,
            result_size=size * (size // 2 if coupled else self.width),
        )  # fmt: skip
        return gram.coupled_matrix(sums, self.group) if coupled else sums
