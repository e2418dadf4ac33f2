"""The curvature matrix of the loss, from all the rows or from a sample."""

from typing import Any, NamedTuple

import numpy as np

from .._kernels import passes
from .._kernels.compiler import Array
from .block import Block
from .tasks import Probe, gather, squared_norms


class GramPlan(NamedTuple):
    """How to form the matrix."""

    centre: Array
    # 1 / variance: the measure of a row's norm when sampling.
    precision: Array
    # The share of the rows to sample; 1 takes them all.
    rate: float
    # One matrix across the outputs of a softmax, in place of one for each output.
    coupled: bool
    # If given, centred rows are multiplied by it.
    basis: Array | None
    # float32 is twice as fast, and enough for a matrix that is approximate anyway.
    dtype: type


def _sample(importance: Array, rate: float) -> tuple[Array, Array]:
    """Positions drawn in proportion to importance, and the weights that undo the bias."""
    rate = max(rate, 32 / len(importance))  # A small partition must still have its say.
    spacing = importance.mean() / rate
    # Rows that are sure to be picked leave more of the quota to the others.
    spacing = max(np.minimum(importance, spacing).mean() / rate, 1e-300)
    picks, boost = np.empty(len(importance), np.int64), np.empty(len(importance))
    count = passes.sample_rows()(importance, spacing, 0.5, picks, boost)
    return picks[:count], boost[:count]


def _add_products(
    out: Array, block: Block, rows: Array, scale: Array, shares: Array | None, plan: GramPlan
) -> None:
    """Add the outer products of scaled rows, times diag(p) - p p' for softmax shares p."""
    width = block.n_features + 1
    length = max(2**16 // len(out), min(2 * len(out), 2048))
    for start in range(0, len(rows), length):
        part = slice(start, start + length)
        A = gather(block, rows[part], plan.centre, scale[part])
        if plan.basis is not None:
            A = A @ plan.basis
        if shares is None:
            A = A.astype(out.dtype, copy=False)
            out += A.T @ A
            continue
        p = shares[:, part].T
        spread = (p[:, :, None] * A[:, None, :]).reshape(len(A), -1)
        out -= spread.T @ spread
        own = spread.T @ A
        for corner in range(0, len(out), width):
            span = slice(corner, corner + width)
            out[span, span] += own[span]


def gram_sums(block: Block, tiles: range, probe: Probe, plan: GramPlan) -> tuple[Any, ...]:
    """The summed curvature, as a stack of matrices.

    A sample favours rows by curvature times squared norm, so it sees heavy tails and
    rare dummies.
    """
    k, width = len(probe.columns), block.n_features + 1
    out = np.zeros((1, k * width, k * width) if plan.coupled else (k, width, width), plan.dtype)
    for _, rows, (slopes, curvatures) in probe.row_terms(block, tiles):
        if plan.coupled:
            curvatures = curvatures.sum(axis=0, keepdims=True)
        if plan.rate < 1:
            norms = 1 + squared_norms(block, rows, plan.centre, plan.precision)
        for matrix, curvature in zip(out, curvatures, strict=True):
            if plan.rate < 1:
                picks, boost = _sample(curvature * norms, plan.rate)
            else:
                picks, boost = np.flatnonzero(curvature), np.ones(1)
            chosen, shares = rows[picks], None
            if plan.coupled:
                weights = block.weights_of(chosen)
                shares = slopes[:, picks] / weights
                shares[block.y[chosen, 0].astype(np.intp), np.arange(len(picks))] += 1
            else:
                weights = curvature[picks]
            _add_products(matrix, block, chosen, np.sqrt(weights * boost), shares, plan)
    return (out,)
