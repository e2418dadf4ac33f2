"""The sums that solvers ask of rows. Each runs alike on a thread or on a Dask worker."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._kernels import passes
from .._kernels.compiler import Array, Function
from .._kernels.losses import squared
from .block import NO_MATRIX, NO_STACK, NO_VECTOR, Block, dense_layout
from .dataset import split_rows
from .threads import thread_map

# The numbers kept for a piece of the rows: few enough for the cache, unless the outputs are
# so many that the calls for each would cost more than the rows.
_TERMS, _FEWEST_ROWS = 2**19, 2048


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

    def scores(self, block: Block, tiles: range) -> Array:
        """The (row, output) scores of some tiles."""
        out = np.empty((block.count(tiles), len(self.coef)))
        self.write_scores(block, tiles, out)
        return out

    def write_scores(self, block: Block, tiles: range, out: Array) -> bool:
        """Write `scores` to `out`, and say whether all are finite."""
        k = len(self.coef)
        return passes.score_pass(block.layout)(
            block.rows, tiles.start, tiles.stop, tiles.step,
            self.transposed if block.flips(k) else self.coef, self.intercept,
            out, block.work(k), block.lane(k),
        )  # fmt: skip

    def row_terms(
        self, block: Block, tiles: range, copies: int = 1
    ) -> Iterator[tuple[range, Array, Array]]:
        """Yield tiles, and their rows' weighted slopes and curvatures, in bounded pieces.

        The caller means to hold so many `copies` of such arrays.
        """
        k = len(self.columns)
        length = max(max(_TERMS // (k * copies), _FEWEST_ROWS) // block.tile, 1) * tiles.step
        for start in range(tiles.start, tiles.stop, length):
            piece = range(start, min(start + length, tiles.stop), tiles.step)
            kept = np.empty((2, k, block.count(piece)))
            if self.evaluate is squared:  # Only curvatures are asked for, and they need no X.
                kept[1] = block.weights_of(block.indices(piece))
            else:
                self.run(block, piece, False, kept)
            yield piece, kept[0], kept[1]

    @classmethod
    def linear(cls, coef: Array, intercept: Array) -> "Probe":
        """A probe that only scores."""
        return cls(squared, coef, intercept, NO_VECTOR, NO_MATRIX)


def loss_sums(block: Block, tiles: range, probe: Probe, with_gradient: bool) -> tuple[Any, ...]:
    """See `Probe.run`."""
    return probe.run(block, tiles, with_gradient)


def power_sums(block: Block, tiles: range, factors: Array, powers: int = 2) -> Array:
    """factors @ X and, with two powers, factors @ X^2, for the rows of some tiles."""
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
    return (power_sums(block, tiles, weights, powers)[:, 0],)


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


def squared_weights(block: Block, tiles: range) -> tuple[Any, ...]:
    weights = block.weights[tiles.start : tiles.stop]
    return (weights @ weights if len(weights) else float(block.count(tiles)),)


def entry_counts(block: Block, tiles: range) -> tuple[Any, ...]:
    """The number of rows, their weight, and that of the non-zeros in each column."""
    rows = block.indices(tiles)
    X = block.X[tiles.start : tiles.stop] if tiles.step == block.tile else block.X[rows]
    weights = block.weights_of(rows)
    return len(rows), weights.sum(), weights @ (X != 0)


def row_scores(block: Block, tiles: range, probe: Probe) -> tuple[Any, ...]:
    """A list with the rows' scores; lists add up to all the rows, in order."""
    return ([probe.scores(block, tiles)],)


def row_targets(block: Block, tiles: range, columns: Array) -> tuple[Any, ...]:
    """Lists with the rows' targets for consecutive outputs, and with their weights."""
    rows = block.indices(tiles)
    return [block.targets_of(rows, columns)], [block.weights_of(rows)]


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
        return out, kernel(X, 0, 1, 1, coef, intercept, out, out.T, NO_MATRIX)
    block, probe = Block(X), Probe.linear(coef, intercept)

    def run(tiles: range) -> bool:
        return probe.write_scores(block, tiles, out[tiles.start :])

    return out, all(thread_map(run, split_rows(block, (k + 3) / 4, 0), n_jobs))
