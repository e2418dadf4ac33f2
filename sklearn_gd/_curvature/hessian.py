"""The second derivative of the loss at a point: to multiply by, or to measure."""

import math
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
from .sums import Request, RoomyProbe, coupled_matrix, curvature_sums, product_sums

# The least curvature of a column, as a share of what its variance suggests.
_FLOOR = 1e-30
# The same for a light column, which has no block to keep its steps short.
_LIGHT_FLOOR = 1e-14
# A sample that finds less than this share has missed the rows that use the column.
_MISSED = 0.01
# Below this share of its mean square, an offset has cancelled a column's digits.
_CANCELLED = 1e-10
# float32 can sum the squares of columns whose variances lie within this factor of 1.
_SINGLE_RANGE = 1e12
# A penalty keeps the steps short along directions too weak for the rows to vouch for.
_PENALISED_RESOLUTION = 1e-27
# A ramp's slope moves freely with this share of a typical one between it and its limits.
_ROOM = 0.2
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
        # With no weights, the rows' curvatures need no pass over X.
        x, centre = (
            (point.x[:, -1:], None) if point.x is problem.baseline else (point.x, design.centre)
        )
        probe = design.objective.probe(x, problem.columns, problem.shapes(tail), centre)
        return cls(problem, design.data, probe, 1 / (problem.every * (point.sums.weight or 1.0)))

    @classmethod
    def within_limits(cls, problem: Problem, point: Point) -> "Hessian":
        """The one to `shift` slopes by."""
        hessian, loss = cls.at(problem, point), problem.design.settings.loss
        if not loss.piecewise:
            return hessian
        room = _ROOM * math.sqrt(point.sums.squared_slope[0]) or 1.0
        return hessian._replace(probe=RoomyProbe(hessian.probe, loss, room))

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
        return self._products(steps, 1, limited=False)[0]

    def shift(self, steps: Array, stride: int) -> tuple[Array, Array]:
        """Move the slopes of one tile of rows in `stride` along steps, as far as they can go.

        Returns the change of the gradient, and the slack that this adds for each output.
        """
        summary = self.problem.design.summary
        if summary and not self.problem.resolve:
            change = steps @ summary.curvature * self.problem.design.live
            return change, np.abs(np.vecdot(change, steps))
        return self._products(stride * steps, stride, limited=True)

    def _products(self, steps: Array, stride: int, limited: bool) -> tuple[Array, Array]:
        design = self.problem.design
        products, totals, slack = self.data.total(
            product_sums,
            self.probe,
            design.scorer(steps),
            limited,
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
        known = design.cache.get(key) if self._constant else None
        curvature = self.with_ridge(
            known or Curvature(self._measure(plan, damped), ridge, damping), ridge
        )
        if self._constant:
            design.cache = {key: curvature}
        return curvature

    def with_ridge(self, curvature: Curvature, ridge: Array) -> Curvature:
        """The same measurement with this diagonal, and resolved if the problem asks for that."""
        if curvature.ridge is not ridge:
            curvature = Curvature(curvature.measured, ridge, curvature.damping)
        # Proximal steps resolve only the columns that move.
        penalty = self.problem.penalty
        return (
            curvature if penalty.constrained and ridge is penalty.l2 else self.resolved(curvature)
        )

    def _measure(self, plan: Plan, damped: bool) -> Measurement:
        design, size = self.problem.design, len(plan.heavy) + 1
        places = slice(None) if size == design.width else np.append(plan.heavy, design.width - 1)
        border = diagonal = None
        if design.summary and self._constant and not plan.bordered:
            blocks = design.summary.curvature[places][:, places][None].copy()
        elif plan.bordered and size == 1 and not self.probe.coef.size and self.data is design.data:
            # Rows have about the same curvature, so the columns' moments say all.
            blocks = self._sum(plan._replace(bordered=False), damped)[0]
            diagonal = blocks[:, 0] * design.variance
        else:
            blocks, border, diagonal = self._sum(plan, damped)
        diagonals = blocks.reshape(len(blocks), -1)[:, :: blocks.shape[1] + 1]
        mass = diagonals[:, size - 1 :: size].reshape(-1, 1) + _FLOOR * self.problem.stiffness
        expected = (mass * design.variance[places]).reshape(diagonals.shape)
        if damped and plan.stride > self.problem.every:
            np.copyto(diagonals, expected, where=diagonals < _MISSED * expected)
        if plan.coupled:
            self._stiffen_common_shift(blocks[0], size)
        diagonals += _FLOOR * expected
        if not design.all_live:
            dead = np.flatnonzero(expected[0] == 0)
            blocks[:, dead] = blocks[:, :, dead] = 0.0
            blocks[:, dead, dead] = 1.0
        if border is not None:
            border *= design.live * design.live[places, None]
        if diagonal is not None:
            diagonal = np.where(design.live, diagonal + _LIGHT_FLOOR * mass * design.variance, 1)
        return Measurement(plan, blocks, border, diagonal)

    def _request(self, plan: Plan, damped: bool) -> Request:
        design, size = self.problem.design, len(plan.heavy) + 1
        centre, variance = design.centre, design.variance[:-1]
        products = importance = None
        if plan.scattered and size > 1:
            products = gram.SparseProducts(centre, plan.heavy, centre**2 > variance, plan.bordered)
        rough = damped and size > gram.NARROW and not (products or plan.coupled)
        rough = rough and np.abs(np.log(variance[variance > 0])).max() < np.log(_SINGLE_RANGE)
        if plan.rate < 1:
            # Where the penalty outweighs a column's curvature, its rows matter little.
            covered = variance + self.problem.penalty.l2[:-1] / self.problem.stiffness
            importance = np.divide(1, covered, out=np.zeros(len(centre)), where=variance > 0)
        return Request(plan, centre, products, importance, np.float32 if rough else np.float64)

    def _sum(self, plan: Plan, damped: bool) -> tuple[Array, Array | None, Array | None]:
        design, k, size = self.problem.design, len(self.probe.columns), len(plan.heavy) + 1
        request, share = self._request(plan, damped), self.share * plan.stride
        entries = design.width if plan.bordered else size * (1 + plan.coupled * k)
        blocks, border, powers = self.data.total(
            curvature_sums,
            self.probe,
            request,
            every=plan.stride,
            seed=design.seed,
            effort=plan.cost * plan.stride / (8 * self.data.size + 64 * self.data.n_rows),
            result_size=k * size * entries,
        )
        if request.products:
            blocks, border = map(np.array, zip(*map(request.products.centred, blocks), strict=True))
        blocks = coupled_matrix(blocks, k) if plan.coupled else blocks
        blocks = np.multiply(blocks, share, dtype=float)
        if not plan.bordered:
            return blocks, None, None
        mass, (first, second), centre = blocks[:, -1, -1:], powers * share, design.centre
        padded, diagonal = np.zeros((k, size, design.width)), np.zeros((k, design.width))
        spread = second - centre * (2 * first - mass * centre)
        diagonal[:, :-1] = np.where(
            spread < _CANCELLED * second, mass * design.variance[:-1], spread
        )
        padded[:, :, :-1] = share * border if size > 1 else (first - mass * centre)[:, None]
        return blocks, padded, diagonal

    def _stiffen_common_shift(self, matrix: Array, size: int) -> None:
        """Give curvature to moving all classes alike, which the softmax cannot feel.

        Steps never go that way, and it would otherwise pass for bad conditioning.
        """
        k = self.problem.group
        first = size - 1 if self.problem.penalty.constrained else 0
        level = np.add.reduce(matrix.diagonal().reshape(k, size))[first:] / k**2
        np.einsum("ajbj->abj", matrix.reshape(k, size, k, size))[:, :, first:] += level

    def on_face(self, curvature: Curvature, x: Array) -> tuple[Curvature, Array | float]:
        """The curvature, and the L1 term's gradient, for steps that keep the signs of x."""
        penalty = self.problem.penalty
        if not penalty.constrained:
            return curvature, 0.0
        moving = (x != 0) | (penalty.l1 + penalty.signed == 0)
        return self.resolved(curvature.on_support(moving)), penalty.l1 * np.sign(x)

    def refined(self, curvature: Curvature, point: Point, step: Array) -> Array:
        """Correct a proximal step along weak directions, as far as it keeps its signs."""
        end, penalty = point.x + step, self.problem.penalty
        face, pull = self.on_face(curvature, end)
        change = -face.solve(point.gradient + self.multiply(step) + penalty.l2 * step + pull)
        opposed = (end * change < 0) & (penalty.l1 + penalty.signed > 0)
        reach = np.where(opposed, -end / change, np.inf)
        length = min(reach.min(), 1.0)
        return np.where(reach <= length, -point.x, step + length * change)

    def resolved(self, curvature: Curvature) -> Curvature:
        """Measure a curvature's weak directions, in place, if the problem asks for that."""
        design, places = self.problem.design, curvature.places
        skipped = curvature.resolved or curvature.damping or len(curvature.measured.blocks) > 1
        if skipped or not self.problem.resolve:
            return curvature

        def multiply(directions: Array) -> Array:
            steps = np.zeros((len(directions) * len(self.probe.columns), design.width))
            steps[:, places] = directions.reshape(len(steps), -1)
            products = self.multiply(steps) + curvature.ridge * steps
            return products[:, places].reshape(directions.shape) * curvature.support

        offset = np.maximum(design.magnitude**2 / np.where(design.live, design.variance, np.inf), 1)
        least = offset * np.where(curvature.ridge > 0, _PENALISED_RESOLUTION, RESOLUTION)
        diagonal = curvature.measured.blocks[0].diagonal()
        curvature.factors[0].resolve(multiply, diagonal * np.resize(least[places], len(diagonal)))
        curvature.resolved = True
        return curvature
