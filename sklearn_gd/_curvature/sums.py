"""The sums over rows behind a curvature. Each runs alike on a thread or on a Dask worker."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._data import Block, gram, tasks
from .._kernels import passes
from .._kernels.compiler import Array
from .._kernels.losses import SMOOTHING, Loss, softmax, squared
from .._problem.ramps import Ramps
from .plans import Plan

# A small partition must still have its say in a sample.
_FEWEST_PICKS = 32


class Request(NamedTuple):
    """A plan, with what the workers need to carry it out."""

    plan: Plan
    centre: Array
    # For a plan that keeps sparse rows sparse.
    products: gram.SparseProducts | None
    # For a plan that picks rows: the factor on each column's square in a row's length.
    importance: Array | None
    # float32 is twice as fast, and enough for a matrix that is approximate anyway.
    dtype: type


class RoomyProbe(tasks.Probe):
    """For a piecewise loss: rows whose slopes are within `room` of a limit lose curvature.

    So a Newton step on the slopes moves those rows less, and seldom takes one too far.
    """

    def __init__(self, probe: tasks.Probe, loss: Loss, room: float) -> None:
        super().__init__(probe.evaluate, probe.coef, probe.intercept, probe.columns, probe.shapes)
        self.loss, self.room = loss, room

    def row_terms(
        self, block: Block, tiles: range, copies: int = 1
    ) -> Iterator[tuple[range, Array, Array]]:
        for piece, slopes, curvatures in super().row_terms(block, tiles, copies):
            _, row_slopes, _, (lower, upper) = _ramps(block, piece, self, slopes)
            room = np.minimum(row_slopes - lower, upper - row_slopes)
            yield piece, slopes, curvatures * np.clip(room / self.room, 0.0, 1.0)


def _ramps(block: Block, tiles: range, probe: RoomyProbe, slopes: Array) -> tuple[Any, ...]:
    """From weighted slopes: the rows' ramps, own slopes, non-zero weights, and limits."""
    rows = slice(tiles.start, tiles.stop) if tiles.step == block.tile else block.indices(tiles)
    ramps = Ramps.of(probe.loss, block.targets_of(rows, probe.columns).T)
    weights: Array | float = 1.0
    if len(block.weights):
        weights = np.where(block.weights[rows] > 0, block.weights[rows], 1.0)
        slopes = slopes / weights
    return ramps, slopes, weights, ramps.limits(slopes)


def _probabilities(block: Block, rows: Array, slopes: Array) -> tuple[Array, Array]:
    """From a softmax's weighted slopes, each class's probability, and the rows' weights."""
    weights = block.weights_of(rows)
    labelled = block.y[rows, 0] == np.arange(len(slopes))[:, None]
    if len(block.weights):
        slopes = slopes / np.where(weights > 0, weights, 1.0)
    return slopes + labelled, weights


def _picked(curvature: Array, lengths: Array | None, rate: float) -> tuple[Array | slice, Any]:
    """The positions of a sample of rows, and the factors that undo its bias.

    It favours rows by curvature times squared length, so it sees heavy tails and rare dummies.
    """
    if lengths is None:
        return slice(None), 1.0
    picks, boost = np.empty(len(curvature), np.int64), np.empty(len(curvature))
    wanted = max(rate * len(picks), _FEWEST_PICKS)
    count = passes.sample_rows()(curvature, lengths, wanted, picks, boost)
    return picks[:count], boost[:count]


@functools.lru_cache(1)
def _pair_positions(k: int) -> Array:
    """Where each pair of classes stands in a stack, whichever comes first."""
    positions = np.zeros((k, k), np.intp)
    positions[np.tril_indices(k, -1)] = np.arange(k * (k - 1) // 2)
    return positions + positions.T


def coupled_matrix(sums: Array, k: int) -> Array:
    """The curvature across k classes, from the sums for each pair.

    diag(p) - p p' is the sum over pairs (a, b) of p[a] p[b] (e[a] - e[b]) (e[a] - e[b])'.
    """
    width, blocks = sums.shape[1], sums.take(_pair_positions(k), 0)
    diagonal_blocks = blocks.reshape(k * k, width, width)[:: k + 1]
    diagonal_blocks.fill(0.0)
    diagonal_blocks -= np.add.reduce(blocks, 1)
    return np.negative(blocks.swapaxes(1, 2), order="C").reshape(1, k * width, k * width)


def _add_pairs(out: Array, vectors: gram.Extended, slopes: Array, boost: Any) -> None:
    shares, weights = _probabilities(vectors.block, vectors.rows, slopes)
    shares *= np.sqrt(weights * boost)
    if out.shape[1] > 1:
        gram.add_products(out, vectors, shares, paired=True)
    else:
        out[:, 0, 0] += (shares @ shares.T)[np.tril_indices(len(shares), -1)]


def curvature_sums(
    block: Block, tiles: range, probe: tasks.Probe, request: Request
) -> tuple[Any, ...]:
    """The blocks, or the sums of `request.products`; the dense border; and h x and h x^2."""
    plan, centre, products, importance, dtype = request
    k, size = len(probe.columns), len(plan.heavy) + 1
    shape = products.shape if products else (size, size)
    out: Array = np.zeros((k * (k - 1) // 2 if plan.coupled else k, *shape), dtype)
    heavy = plan.heavy if size <= len(centre) else None
    if products and not block.sparse:
        block = block.replace(X=sparse.csr_array(block.X))
    border: Any = 0.0
    powers: Any = 0.0
    for piece, slopes, curvatures in probe.row_terms(block, tiles):
        vectors = gram.Extended(block, block.indices(piece), centre[plan.heavy], columns=heavy)
        if plan.bordered:
            powers = powers + tasks.power_sums(block, piece, curvatures)
        lengths = (
            None if importance is None else tasks.squared_norms(block, piece, centre, importance)
        )
        if plan.coupled:
            picks, boost = _picked(curvatures.sum(axis=0), lengths, plan.rate)
            _add_pairs(out, vectors.part(picks), slopes[:, picks], boost)
        elif size == 1:
            out[:, 0, 0] += curvatures.sum(axis=1)
        else:
            for c, curvature in enumerate(curvatures):
                picks, boost = _picked(curvature, lengths, plan.rate)
                factors = curvature[picks] * boost
                if products:
                    products.add(out[c], block, vectors.rows[picks], factors)
                else:
                    gram.add_products(out[c : c + 1], vectors.part(picks), factors[None])
            if plan.bordered and not products:
                border = border + np.array(
                    [gram.dense_border(vectors, h, centre) for h in curvatures]
                )
    return out, border, powers


def product_sums(
    block: Block, tiles: range, probe: tasks.Probe, steps: tasks.Probe, limited: bool
) -> tuple[Any, ...]:
    """How the rows' slopes change along some steps, to first order.

    Returns those changes times X, their sums, and a slack for each step's output. If
    `limited`, the new slopes are kept where the loss has them, and the slack is at least the
    duality gap that they add.
    """
    k, count = len(probe.columns), len(steps.coef)
    products: Any = 0.0
    totals, slack = np.zeros((2, count))
    for piece, slopes, curvatures in probe.row_terms(block, tiles, count // k):
        moves = np.ascontiguousarray(steps.scores(block, piece).T).reshape(count // k, k, -1)
        if probe.evaluate is softmax:
            shares, weights = _probabilities(block, block.indices(piece), slopes)
            moves -= (shares * moves).sum(axis=1, keepdims=True)
            curvatures = shares * weights
        if limited and isinstance(probe, RoomyProbe):
            ramps, slopes, weights, limits = _ramps(block, piece, probe, slopes)
            rises = np.clip(slopes + curvatures / weights * moves, *limits) - slopes
            changes = rises * weights
            moves = 0.5 * ramps.width * rises - probe.shapes[0, SMOOTHING] * slopes
        else:
            if limited and probe.evaluate is not squared:
                # A move of up to 1 keeps a probability or a mean positive.
                moves /= np.maximum(np.abs(moves).max(axis=1, keepdims=True), 1.0)
            changes = curvatures * moves
        slack += np.vecdot(changes, moves).ravel()
        changes = changes.reshape(count, -1)
        products = products + tasks.power_sums(block, piece, changes, 1)[0]
        totals += changes.sum(axis=1)
    return products, totals, slack
