"""The means and the scatter of the columns of X and the targets together, from one pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._kernels.compiler import Array
from .block import Block
from .gram import Extended, add_products


@dataclass
class Scatter:
    """Of the vector (x, 1, targets). `+` merges two sets of rows."""

    weight: float
    mean: Array
    # The weighted sum of the outer products about the mean.
    matrix: Array
    # The sums of squares from which its diagonal came; they set the size of rounding errors.
    squares: Array

    def __add__(self, other: "Scatter") -> "Scatter":
        if not self.weight:
            return other + self if other.weight else self._merged(other, 0.0)
        return self._merged(other, other.weight / (self.weight + other.weight))

    def _merged(self, other: "Scatter", share: float) -> "Scatter":
        step = other.mean - self.mean
        between = np.multiply.outer(step, step * (self.weight * share))
        return Scatter(
            self.weight + other.weight, self.mean + share * step,
            self.matrix + other.matrix + between, self.squares + other.squares + between.diagonal(),
        )  # fmt: skip


def scatter_sums(block: Block, tiles: range, columns: Array) -> tuple[Any, ...]:
    """The `Scatter` of some rows, with the targets of some outputs."""
    d, part = block.n_features, slice(tiles.start, tiles.stop)
    weights, targets = block.weights[part], block.targets_of(part, columns)
    # Sums about the heaviest row lose few digits, and leave a constant column exactly zero.
    anchor = int(weights.argmax()) if len(weights) else 0
    row = block.take(slice(tiles.start + anchor, tiles.start + anchor + 1)).dense()[0]
    origin = np.concatenate([row, [0.0], targets[anchor]])
    sums = np.zeros((1, len(origin), len(origin)))
    rows = Extended(block, block.indices(tiles), row, targets - origin[d + 1 :])
    add_products(sums, rows, weights[None])
    matrix, weight = sums[0], float(sums[0, d, d])
    offset, squares = matrix[d] / (weight or 1.0), matrix.diagonal().copy()
    matrix -= np.multiply.outer(offset, matrix[d])
    return (Scatter(weight, origin + offset, matrix, squares),)
