"""The second derivative of the loss at a point: to multiply by, or to measure."""

from typing import NamedTuple

import numpy as np

from .._data import Dataset, gram, tasks
from .._data.block import NO_MATRIX, NO_VECTOR
from .._kernels.compiler import Array
from .._kernels.losses import squared
from .._problem.centred import Point, Problem
from .factor import RESOLUTION
from .plans import Plan
from .structure import Curvature, Measurement
from .sums import Request, coupled_matrix, curvature_sums, product_sums

# The least curvature of a column, as a share of what its variance suggests.
_FLOOR = 1e-30
# The same for a light column, which has no block to keep its steps short.
_LIGHT_FLOOR = 1e-9
# A sample that finds less than this share has missed the rows that use the column.
_MISSED = 0.01
# Below this share of its mean square, an offset has cancelled a column's digits.
_CANCELLED = 1e-10
# float32 can sum the squares of columns whose variances lie within this factor of 1.
_SINGLE_RANGE = 1e12
_ROW_WEIGHTS = tasks.Probe(squared, NO_MATRIX, NO_VECTOR, np.zeros(1, np.int64), NO_MATRIX)


class Hessian(NamedTuple):
    """The curvature that `probe` gives each row of `data`; `share` makes sums into means."""

    problem: Problem
    data: Dataset
    probe: tasks.Probe
    share: float

    @classmethod
    def at(cls, problem: Problem, point: Point, tail: float = 0.0) -> "Hessian":
        """A `tail` lends curvature to the straight parts of a piecewise loss."""
        design = problem.design
        if design.settings.loss.quadratic:
            return cls.of_columns(problem)
        probe = design.objective.probe(
            point.x, problem.columns, problem.shapes(tail), design.centre
        )
        return cls(problem, design.data, probe, 1 / (problem.every * (point.sums.weight or 1.0)))

    @classmethod
    def of_columns(cls, problem: Problem) -> "Hessian":
        """That of squared error: the covariance of the columns."""
        design = problem.design
        return cls(problem, design.data, _ROW_WEIGHTS, 1 / design.objective.targets[0])

    @classmethod
    def of_rows(cls, problem: Problem, curvatures: Array) -> "Hessian":
        """That of rows with these curvatures."""
        return cls(problem, problem.design.data.reweighted(curvatures), _ROW_WEIGHTS, 1.0)

    @property
    def _constant(self) -> bool:
        return self.probe is _ROW_WEIGHTS and self.data is self.problem.design.data

    def multiply(self, steps: Array) -> Array:
        """The product with each step, from the rows."""
        return self._products(steps, 1, within_limits=False)[0]

    def shift(self, steps: Array, stride: int) -> tuple[Array, Array]:
        """Move the slopes of one tile of rows in `stride` along steps, as far as they can go.

        Returns the change of the gradient, and the slack that this adds for each output.
        """
        summary = self.problem.design.summary
        if summary and not self.problem.resolve:
            change = steps @ summary.curvature * self.problem.design.live
            return change, np.abs(np.vecdot(change, steps))
        return self._products(stride * steps, stride, within_limits=True)

    def _products(self, steps: Array, stride: int, within_limits: bool) -> tuple[Array, Array]:
        design = self.problem.design
        products, totals, slack = self.data.total(
            product_sums,
            self.probe,
            design.scorer(steps),
            design.settings.loss if within_limits else None,
            every=stride,
            seed=design.seed,
            effort=2 + len(steps) / 2,
            result_size=steps.size,
        )
        return design.centred_gradient(products, totals) * self.share, slack * self.share

    def curvature(self, plan: Plan, ridge: Array, damped: bool = False) -> Curvature:
        """Measure it. A `damped` sample is safe to step by, though it has missed some rows."""
        design = self.problem.design
        damped = damped and (plan.stride > self.problem.every or plan.rate < 1)
        # One row's worth of damping bounds the step in any direction.
        damping = damped * plan.stride / design.n_rows
        key = plan.heavy.tobytes(), plan.stride, plan.bordered, damped
        curvature = design.cache.get(key) if self._constant else None
        if curvature is None or curvature.ridge is not ridge:
            measured = curvature.measured if curvature else self._measure(plan, damped)
            curvature = Curvature(measured, ridge, damping)
            if self._constant:
                design.cache = {key: curvature}
        if self.problem.resolve and not (curvature.resolved or damped):
            self._resolve(curvature)
        return curvature

    def _measure(self, plan: Plan, damped: bool) -> Measurement:
        design = self.problem.design
        places = np.append(plan.heavy, design.width - 1)
        if design.summary and self._constant and not plan.bordered:
            whole, blocks = len(places) == design.width, design.summary.curvature
            blocks = blocks.copy() if whole else blocks[places][:, places]
            blocks, border, diagonal = blocks[None], None, None
        else:
            blocks, border, diagonal = self._sum(plan, damped)
        size, variance = len(places), design.variance[places]
        own = np.einsum("mii->mi", blocks).reshape(len(blocks), -1, size)
        mass = own[:, :, -1:] + _FLOOR * self.problem.stiffness
        if damped:
            np.copyto(own, mass * variance, where=own < _MISSED * mass * variance)
        if plan.coupled:
            self._stiffen_common_shift(blocks[0], size)
        np.maximum(own, _FLOOR * mass * variance, out=own)
        if not design.all_live:
            dead = np.flatnonzero(np.resize(variance == 0, blocks.shape[1]))
            blocks[:, dead] = blocks[:, :, dead] = 0.0
            blocks[:, dead, dead] = 1.0
        if border is not None and diagonal is not None:
            border *= design.live * design.live[places, None]
            diagonal = np.where(
                design.live, diagonal + _LIGHT_FLOOR * mass[:, 0] * design.variance, 1
            )
        return Measurement(plan, blocks, border, diagonal)

    def _sum(self, plan: Plan, damped: bool) -> tuple[Array, Array | None, Array | None]:
        design, k, size = self.problem.design, len(self.probe.columns), len(plan.heavy) + 1
        centre, variance = design.centre, design.variance[:-1]
        products = None
        if plan.scattered and size > 1:
            products = gram.SparseProducts(centre, plan.heavy, centre**2 > variance, plan.bordered)
        rough = damped and size > gram.NARROW and not (products or plan.coupled)
        rough = rough and np.abs(np.log(variance[variance > 0])).max() < np.log(_SINGLE_RANGE)
        request = Request(plan, centre, products, np.float32 if rough else np.float64)
        blocks, border, powers = self.data.total(
            curvature_sums,
            self.probe,
            request,
            every=plan.stride,
            seed=design.seed,
            effort=plan.cost * plan.stride / (8 * self.data.size + 64 * self.data.n_rows),
            result_size=k
            * size
            * (design.width if plan.bordered else size * (1 + plan.coupled * k)),
        )
        share = self.share * plan.stride
        if products:
            blocks, border = map(np.array, zip(*map(products.centred, blocks), strict=True))
        blocks = np.multiply(
            coupled_matrix(blocks, k) if plan.coupled else blocks, share, dtype=float
        )
        if not plan.bordered:
            return blocks, None, None
        mass, (first, second) = blocks[:, -1, -1:], powers * share
        padded, diagonal = np.zeros((k, size, design.width)), np.zeros((k, design.width))
        spread = second - centre * (2 * first - mass * centre)
        lost = spread < _CANCELLED * second
        diagonal[:, :-1] = np.where(lost, mass * variance, spread)
        if size > 1:
            np.multiply(border, share, out=padded[:, :, :-1])
        else:
            padded[:, 0, :-1] = first - mass * centre
        return blocks, padded, diagonal

    def _stiffen_common_shift(self, matrix: Array, size: int) -> None:
        """Give curvature to moving all classes alike, which the softmax cannot feel.

        Steps never go that way, and it would otherwise pass for bad conditioning.
        """
        k = self.problem.group
        first = size - 1 if self.problem.penalty.constrained else 0
        level = np.add.reduce(matrix.diagonal().reshape(k, size))[first:] / k**2
        np.einsum("ajbj->abj", matrix.reshape(k, size, k, size))[:, :, first:] += level

    def _resolve(self, curvature: Curvature) -> None:
        design, places = self.problem.design, curvature.places
        curvature.resolved = True
        if len(curvature.factors) > 1:
            return

        def multiply(directions: Array) -> Array:
            steps = np.zeros((len(directions) * len(self.probe.columns), design.width))
            steps[:, places] = directions.reshape(len(steps), -1)
            return (self.multiply(steps) + curvature.ridge * steps)[:, places].reshape(
                directions.shape
            )

        diagonal = curvature.measured.blocks[0].diagonal()
        offset = design.magnitude**2 / np.where(design.live, design.variance, np.inf)
        curvature.factors[0].resolve(
            multiply,
            RESOLUTION * diagonal * np.resize(np.maximum(offset[places], 1), len(diagonal)),
        )
