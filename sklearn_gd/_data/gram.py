"""The curvature matrix of the loss, from all the rows or from a sample."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._kernels import passes, products
from .._kernels.backend.simd import whole_vectors
from .._kernels.compiler import Array
from .block import NO_MATRIX, Block, aligned_zeros
from .tasks import Probe, squared_norms

# BLAS is slow on narrow rows, and faster than our kernel on rows wider than this.
NARROW = 320


class GramPlan(NamedTuple):
    """How to form the matrix."""

    centre: Array
    # 1 / variance: the measure of a row's norm when sampling.
    precision: Array
    # The share of the rows to sample; 1 takes them all.
    rate: float
    # One matrix for each pair of a softmax's classes, in place of one for each output.
    coupled: bool
    # If given, centred rows are multiplied by it.
    basis: Array | None
    # float32 is twice as fast, and enough for a matrix that is approximate anyway.
    dtype: type
    # Between 0 and 1: which of the possible samples to take.
    phase: float = 0.5


def _sample(curvature: Array, norms: Array, plan: GramPlan) -> tuple[Array, Array]:
    """Positions drawn by importance, and the weights that undo the bias."""
    picks, boost = np.empty(len(norms), np.int64), np.empty(len(norms))
    wanted = max(plan.rate * len(norms), 32)  # A small partition must still have its say.
    count = passes.sample_rows()(curvature, norms, wanted, plan.phase, picks, boost)
    return picks[:count], boost[:count]


def stays_sparse(width: int, entries: float) -> bool:
    """Whether sparse rows with so many entries give their products faster than dense ones."""
    return width > NARROW and 100 * entries * (entries + 40) < width**2


def _add_sparse_products(out: Array, X: Any, centre: Array, factors: Array, extra: Array) -> None:
    """Add the products of sparse rows to one matrix, and centre them afterwards.

    Only a mostly full column can have an offset that costs digits; those are centred first.
    """
    (n, d), ones = X.shape, sparse.csr_array(np.ones((X.shape[0], 1)))
    stored = np.bincount(X.indices, np.repeat(factors, np.diff(X.indptr)), d)
    early = centre * (2 * stored > factors.sum())
    X = sparse.csr_array(X, dtype=float) - ones @ sparse.csr_array(early[None])
    rows = sparse.hstack([X, ones, sparse.csr_array(extra.reshape(n, -1))], "csr")
    weighted = rows.tocsc()
    weighted.data *= factors[weighted.indices]
    sums = (weighted.T @ rows).toarray()
    shift = np.zeros(len(out))
    shift[:d] = centre - early
    moment = sums[d] - shift * (sums[d, d] / 2)
    sums -= np.stack([shift, moment], 1) @ np.stack([moment, shift])
    out += sums


def add_products(
    out: Array, block: Block, rows: Array, centre: Array, factors: Array, paired: bool = False,
    extra: Array = NO_MATRIX, basis: Array | None = None,
) -> None:  # fmt: skip
    """`products.sum_products`, with the extended rows multiplied by `basis` if there is one."""
    width = out.shape[1]
    plain = basis is None and not paired and len(rows)
    if plain and stays_sparse(width, block.size / block.n_rows):
        X = block.X[rows]
        for m, matrix in enumerate(out):
            own = factors[m] if factors.size else np.ones(len(rows))
            _add_sparse_products(matrix, X, centre, own, extra)
        return
    narrow = paired or width <= NARROW
    if narrow and basis is None:
        padded = whole_vectors(block.n_features + 1 + extra.shape[1])
        work = aligned_zeros(2 * products.TILE, padded)
        products.sum_products(block.layout)(
            block.rows, rows, centre[None], extra, factors, paired, work, out
        )
        return
    length = max(2**16 // width, min(2 * width, 2048))
    for start in range(0, len(rows), length):
        part = slice(start, start + length)
        A, own = np.empty((len(rows[part]), width)), np.ascontiguousarray(factors[:, part])
        products.gather_rows(block.layout)(block.rows, rows[part], centre[None], extra[part], A)
        if basis is not None:
            A = A @ basis
        if narrow:
            add_products(out, Block(A), np.arange(len(A)), np.zeros(width), own, paired)
            continue
        for m, matrix in enumerate(out):
            scaled = np.multiply(A, np.sqrt(own[m, :, None]), dtype=out.dtype) if own.size else A
            matrix += scaled.T @ scaled


def _softmax_shares(block: Block, rows: Array, slopes: Array, boost: Array | None) -> Array:
    """Each class's probability, scaled so that a product of two carries the row's weight."""
    own = block.y[rows, 0] == np.arange(len(slopes))[:, None]
    if not len(block.weights):
        return slopes + own if boost is None else (slopes + own) * np.sqrt(boost)
    weights = block.weights[rows]
    shares = slopes / np.where(weights > 0, weights, 1.0) + own
    return shares * np.sqrt(weights if boost is None else weights * boost)


def gram_sums(block: Block, tiles: range, probe: Probe, plan: GramPlan) -> tuple[Any, ...]:
    """The summed curvature, as a stack of matrices; see `coupled_matrix` for a softmax.

    A sample favours rows by curvature times squared norm, so it sees heavy tails and
    rare dummies.
    """
    k, width = len(probe.columns), block.n_features + 1
    out = np.zeros((k * (k - 1) // 2 if plan.coupled else k, width, width), plan.dtype)

    def add(out: Array, rows: Array, factors: Array) -> None:
        factors = np.ascontiguousarray(factors)
        add_products(out, block, rows, plan.centre, factors, plan.coupled, basis=plan.basis)

    for piece, rows, (slopes, curvatures) in probe.row_terms(block, tiles):
        if plan.rate == 1:
            factors = _softmax_shares(block, rows, slopes, None) if plan.coupled else curvatures
            add(out, rows, factors)
            continue
        norms = squared_norms(block, piece, plan.centre, plan.precision)
        if plan.coupled:
            picks, boost = _sample(curvatures.sum(axis=0), norms, plan)
            add(out, rows[picks], _softmax_shares(block, rows[picks], slopes[:, picks], boost))
            continue
        for c, curvature in enumerate(curvatures):
            picks, boost = _sample(curvature, norms, plan)
            add(out[c : c + 1], rows[picks], (curvature[picks] * boost)[None])
    return (out,)


@functools.lru_cache(1)
def _pair_positions(k: int) -> Array:
    """Where each pair of classes stands in the stack, whichever comes first."""
    positions = np.zeros((k, k), np.intp)
    positions[np.tril_indices(k, -1)] = np.arange(k * (k - 1) // 2)
    return positions + positions.T


def coupled_matrix(sums: Array, k: int) -> Array:
    """The curvature across k classes, from the sums for each pair.

    diag(p) - p p' is the sum over pairs (a, b) of p[a] p[b] (e[a] - e[b]) (e[a] - e[b])'.
    """
    width, blocks = sums.shape[1], sums.take(_pair_positions(k), 0)
    own = blocks.reshape(k * k, width, width)[:: k + 1]
    own.fill(0.0)
    own -= np.add.reduce(blocks, 1)
    return np.negative(blocks.swapaxes(1, 2), order="C").reshape(1, k * width, k * width)
