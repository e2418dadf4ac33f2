"""Splits of the rows: for early stopping, and into the folds of a cross-validation."""

import numpy as np

from .._kernels.compiler import Array
from .block import Block


def _by_class(block: Block, position: int, seed: int) -> tuple[Array, Array, Array]:
    """The rows that have weight, shuffled and then sorted by class.

    Also each one's rank in its class, and the size of that class.
    """
    rows = np.flatnonzero(block.weights_of(slice(None)))
    rows = np.random.default_rng([seed, position]).permutation(rows)
    counts = np.array([len(rows)])
    if block.labelled:
        strata = block.y[rows, 0]
        rows, counts = rows[np.argsort(strata, kind="stable")], np.bincount(strata.astype(int))
    rank = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    return rows, rank, np.repeat(counts, counts)


def _held_out(block: Block, position: int, seed: int, fraction: float) -> Array:
    """A share of each class, which keeps a row to train on."""
    rows, rank, count = _by_class(block, position, seed)
    return np.sort(rows[rank < np.minimum(np.ceil(fraction * count), count - 1)])


def _fold(block: Block, position: int, seed: int, n_folds: int, index: int) -> Array:
    """Every so many of each class, unless it has one row only."""
    rows, _, count = _by_class(block, position, seed)
    return np.sort(rows[(np.arange(len(rows)) % n_folds == index) & (count > 1)])


def _without(block: Block, rows: Array) -> Block:
    """The block with no weight on some rows, so that X is not copied."""
    weights = block.weights_of(slice(None)).copy()
    weights[rows] = 0.0
    return block.replace(weights=weights)


def training_part(block: Block, position: int, seed: int, fraction: float) -> Block:
    return _without(block, _held_out(block, position, seed, fraction))


def validation_part(block: Block, position: int, seed: int, fraction: float) -> Block:
    return block.take(_held_out(block, position, seed, fraction))


def outside_fold(block: Block, position: int, seed: int, n_folds: int, index: int) -> Block:
    return _without(block, _fold(block, position, seed, n_folds, index))


def inside_fold(block: Block, position: int, seed: int, n_folds: int, index: int) -> Block:
    return block.take(_fold(block, position, seed, n_folds, index))
