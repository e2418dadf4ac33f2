"""The validation split of early stopping."""

import numpy as np

from .._kernels.compiler import Array
from .block import Block


def _held_out(block: Block, position: int, seed: int, fraction: float) -> Array:
    """Random rows that have weight, by class; each class keeps a row to train on."""
    rows = np.flatnonzero(block.weights_of(slice(None)))
    rows = np.random.default_rng([seed, position]).permutation(rows)
    strata = block.y[rows, 0] if block.labelled else np.zeros(len(rows))
    rows = rows[np.argsort(strata, kind="stable")]
    counts = np.unique(strata, return_counts=True)[1]
    quotas = np.minimum(np.ceil(fraction * counts), counts - 1)
    rank = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    return np.sort(rows[rank < np.repeat(quotas, counts)])


def training_part(block: Block, position: int, seed: int, fraction: float) -> Block:
    """The block with no weight on the held-out rows, so that X is not copied."""
    weights = block.weights_of(slice(None)).copy()
    weights[_held_out(block, position, seed, fraction)] = 0.0
    return block.replace(weights=weights)


def validation_part(block: Block, position: int, seed: int, fraction: float) -> Block:
    """The held-out rows."""
    return block.take(_held_out(block, position, seed, fraction))
