"""The sums that solvers ask of rows. Each runs alike on a thread or on a Dask worker."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._kernels import passes
from .._kernels.compiler import Array, Function
from .._kernels.losses import squared
from .block import NO_MATRIX, NO_STACK, Block, dense_layout
from .dataset import split_rows
from .threads import thread_map


class Probe:
    """Weights in the units of X, with the loss to evaluate at them.

    Output c predicts `columns[c]` of the targets. Each row of `shapes` belongs to a
    group of outputs: one output, or all the classes of a softmax.
    """

    def __init__(
        self, evaluate: Function, coef: Array, intercept: Array, columns: Array, shapes: Array
    ) -> None:
        self.evaluate, self.columns, self.shapes = evaluate, columns, shapes
        self.coef, self.intercept = coef, intercept

    @functools.cached_property
    def transposed(self) -> Array:
        return np.ascontiguousarray(self.coef.T)

    def run(
        self, block: Block, tiles: range, with_gradient: bool, kept: Array = NO_STACK
    ) -> tuple[float, Array, Array]:
        """The weight of the rows, the kernel's table of totals, and slopes @ X."""
        k, d = len(self.columns), block.n_features
        lane, totals = block.lane(k), np.zeros((4, k))
        flip = len(lane) > 0
        gradient = np.zeros((d, k) if flip else (k, d)) if with_gradient else NO_MATRIX
        weight = passes.loss_pass(block.layout, self.evaluate)(
            block.rows, block.y, block.weights, block.labelled,
            tiles.start, tiles.stop, tiles.step,
            self.transposed if flip else self.coef, self.intercept, self.columns,
            self.shapes, totals, gradient, kept, block.work(3 * k + 3), lane,
        )  # fmt: skip
        return weight, totals, gradient.T if flip else gradient

    def row_terms(self, block: Block, tiles: range) -> Iterator[tuple[range, Array, Array]]:
        """Yield tiles, their rows and the rows' slopes and curvatures, in bounded pieces."""
        k = len(self.columns)
        length = max(2**19 // (k * block.tile), 1) * tiles.step
        for start in range(tiles.start, tiles.stop, length):
            piece = range(start, min(start + length, tiles.stop), tiles.step)
            rows = block.indices(piece)
            kept = np.empty((2, k, len(rows)))
            if self.evaluate is squared:  # Only curvatures are asked for, and they need no X.
                kept[1] = block.weights_of(rows)
            else:
                self.run(block, piece, False, kept)
            yield piece, rows, kept


def loss_sums(block: Block, tiles: range, probe: Probe, with_gradient: bool) -> tuple[Any, ...]:
    """See `Probe.run`."""
    return probe.run(block, tiles, with_gradient)


def _power_sums(block: Block, tiles: range, factors: Array, powers: int = 2) -> Array:
    k, d = max(len(factors), 1), block.n_features
    lane = block.lane(k)
    out = np.zeros((powers, d, k) if len(lane) else (powers, k, d))
    passes.moment_pass(block.layout)(
        block.rows, tiles.start, tiles.stop, tiles.step, factors, out, block.work(k), lane
    )
    return out.transpose(0, 2, 1) if len(lane) else out


def column_sums(block: Block, tiles: range, powers: int = 2) -> tuple[Any, ...]:
    """The weighted sums of each column and, with two powers, of its square."""
    weights = block.weights[None, tiles.start : tiles.stop]
    return (_power_sums(block, tiles, weights, powers)[:, 0],)


def shifted_sums(block: Block, tiles: range, columns: Array, shift: Array) -> tuple[Any, ...]:
    """`column_sums` of X[:, columns] - shift, which keeps the digits that an offset takes."""
    total = np.zeros((2, len(columns)))
    length = max(2**18 // len(columns), 1)
    for start in range(tiles.start, tiles.stop, length):
        rows = slice(start, min(start + length, tiles.stop))
        part = block.X[rows][:, columns]
        part = (part.toarray() if block.sparse else part) - shift
        weighted = part * block.weights_of(rows)[:, None]
        total += weighted.sum(axis=0), np.einsum("ij,ij->j", weighted, part)
    return (total,)


def target_sums(block: Block, tiles: range, n_columns: int) -> tuple[Any, ...]:
    """The total weight, the number of rows with any, and each target's weighted sum."""
    rows = slice(tiles.start, tiles.stop)
    y, weights = block.y[rows], block.weights[rows]
    weighted = len(weights) > 0
    weight = weights.sum() if weighted else float(len(y))
    count = np.count_nonzero(weights) if weighted else len(y)
    if block.labelled:
        if n_columns == 2:
            second = np.einsum("i,ij->", weights, y) if weighted else y.sum()
            per_class = np.array([weight - second, second])
        else:
            per_class = np.bincount(
                y[:, 0].astype(np.intp), weights if weighted else None, n_columns
            )
        return weight, count, 2.0 * per_class - weight
    return weight, count, np.einsum("i,ij->j", weights, y) if weighted else y.sum(axis=0)


def curvature_sums(block: Block, tiles: range, probe: Probe) -> tuple[Any, ...]:
    """For each output, the sum of the rows' curvatures."""
    return (sum(kept[1].sum(axis=1) for _, _, kept in probe.row_terms(block, tiles)),)


def diagonal_sums(block: Block, tiles: range, probe: Probe) -> tuple[Any, ...]:
    """For each output, the sums of h, h x and h x^2, where h is a row's curvature."""
    mass: Any = 0.0
    powers: Any = 0.0
    for piece, _, kept in probe.row_terms(block, tiles):
        mass = mass + kept[1].sum(axis=1)
        powers = powers + _power_sums(block, piece, kept[1])
    return mass, powers


def squared_norms(
    block: Block, tiles: range, centre: Array | None = None, scale: Array | None = None
) -> Array:
    """The sum of scale * (x - centre)^2 for the rows of some tiles."""
    square = np.ones((1, block.n_features)) if scale is None else scale[None]
    linear = NO_MATRIX if centre is None else -2 * square * centre
    constant = 0.0 if centre is None else -0.5 * linear[0] @ centre
    norms = np.empty(block.count(tiles))
    passes.row_norms(block.layout)(
        block.rows, tiles.start, tiles.stop, tiles.step, square, linear, constant,
        block.work(1), norms,
    )  # fmt: skip
    return norms


def scores(X: Any, coef: Array, intercept: Array, n_jobs: int | None) -> tuple[Array, bool]:
    """X @ coef.T + intercept, and whether all of it is finite."""
    n, k = X.shape[0], len(coef)
    out = np.empty((n, k))
    if n == 1 and type(X) is np.ndarray:  # Planning would cost more than the product.
        kernel = passes.score_pass(dense_layout(X))
        return out, kernel(X, 0, 1, coef, intercept, out, out.T, NO_MATRIX)
    block = Block(X)
    arranged = np.ascontiguousarray(coef.T) if block.flips(k) else coef

    def run(tiles: range) -> bool:
        return passes.score_pass(block.layout)(
            block.rows,
            tiles.start,
            tiles.stop,
            arranged,
            intercept,
            out,
            block.work(k),
            block.lane(k),
        )

    return out, all(thread_map(run, split_rows(block, (k + 3) / 4, 0), n_jobs))
