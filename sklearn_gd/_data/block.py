"""Validated rows in the form that kernels take."""

import ctypes
import functools
import math
from typing import Any

import numpy as np

from .._kernels.compiler import Array

NO_VECTOR = np.empty(0)
NO_MATRIX = np.empty((0, 0))
NO_STACK = np.empty((0, 0, 0))


def aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line, if there are enough of them for that to matter."""
    size = math.prod(shape)
    if size < 64:
        return np.zeros(shape)
    spare = np.zeros(size + 7)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) // 8 % 8
    return spare[start : start + size].reshape(shape)


def dense_layout(X: Array) -> str:
    """The name by which kernels know a contiguous float array."""
    if X.flags.c_contiguous:
        return "C_float64" if X.itemsize == 8 else "C_float32"
    return "F_float64" if X.itemsize == 8 else "F_float32"


class Block:
    """A contiguous float array or a CSR matrix, with its targets and weights.

    `y` has one row per row of X. If `labelled`, its one column holds class indices.
    Empty `weights` mean that every weight is 1.
    """

    def __init__(
        self, X: Any, y: Array = NO_MATRIX, weights: Array = NO_VECTOR, labelled: bool = False
    ) -> None:
        self.X, self.y, self.weights, self.labelled = X, y, weights, labelled
        self.n_rows, self.n_features = X.shape
        self.sparse = not isinstance(X, np.ndarray)
        if self.sparse:
            index = f"uint{8 * X.indices.itemsize}"
            self.rows: Any = (X.data, X.indices.view(index), X.indptr.view(index))
            self.layout, self.size = f"csr_float{8 * X.data.itemsize}_{index}", X.nnz
        else:
            self.rows, self.layout, self.size = X, dense_layout(X), X.size

    def replace(self, **changes: Any) -> "Block":
        """A block with some parts changed and the others shared."""
        parts: dict[str, Any] = {"X": self.X, "y": self.y, "weights": self.weights}
        return Block(**{**parts, **changes}, labelled=self.labelled)

    def take(self, rows: Array | slice) -> "Block":
        """Some of the rows, in C order."""
        X = self.X[rows] if self.sparse else np.ascontiguousarray(self.X[rows])
        weights = self.weights[rows] if len(self.weights) else NO_VECTOR
        return Block(X, self.y[rows], weights, self.labelled)

    def with_columns_times(self, factors: Array) -> "Block":
        """A copy with each column of X multiplied by its factor."""
        if not self.sparse:
            return self.replace(X=self.X * factors)
        parts = self.X.data * factors[self.X.indices], self.X.indices, self.X.indptr
        return self.replace(X=type(self.X)(parts, self.X.shape))

    def row_major(self) -> "Block":
        """The block as row-by-row steps need it; a copy if X is in Fortran order."""
        return self.take(slice(None)) if self.layout[0] == "F" else self

    def total_weight(self) -> float:
        return float(self.weights.sum() if len(self.weights) else self.n_rows)

    def dense(self) -> Array:
        """X as a C-ordered float64 array."""
        return np.ascontiguousarray(self.X.toarray() if self.sparse else self.X, np.float64)

    def weights_of(self, rows: Array | slice) -> Array:
        """The weights of some rows, as numbers even if they are all 1."""
        if len(self.weights):
            return self.weights[rows]
        return np.ones(len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows))

    def targets_of(self, rows: Array | slice, columns: Array) -> Array:
        """The targets of some rows for consecutive outputs; +1 or -1 for a class."""
        y = self.y[rows]
        if self.labelled:
            return np.where(y == columns, 1.0, -1.0)
        return y[:, columns[0] : columns[-1] + 1]

    @functools.cached_property
    def tile(self) -> int:
        """Rows per tile: few enough to stay in cache from the scores to the gradient."""
        if self.layout[0] == "F":
            return 1024 if self.n_features <= 64 else 512
        per_row = max(self.size // max(self.n_rows, 1), 1)
        return max(32, min(256, 2**12 // per_row // 32 * 32))

    def work(self, height: int) -> Array:
        """Scratch space with one column per row of a tile."""
        return np.empty((height, min(self.tile, max(self.n_rows, 1))))

    @property
    def tiles(self) -> range:
        """The first row of every tile."""
        return range(0, self.n_rows, self.tile)

    def row_at(self, share: float) -> int:
        """The row before which a share of a pass's work lies."""
        row = share * self.n_rows
        if self.sparse:  # The work is partly in the rows, and mostly in their entries.
            by_entries = self.X.indptr.searchsorted(self.X.indptr.dtype.type(share * self.size))
            row += (by_entries - row) * self.size / (self.size + 4 * self.n_rows)
        return int(row)

    def count(self, tiles: range) -> int:
        """The number of rows in some tiles."""
        return (len(tiles) - 1) * self.tile + min(self.tile, tiles.stop - tiles[-1])

    def indices(self, tiles: range) -> Array:
        """The rows of the tiles that start at `tiles`."""
        if tiles.step == self.tile:
            return np.arange(tiles.start, tiles.stop)
        starts = np.arange(tiles.start, tiles.stop, tiles.step)
        return np.add.outer(starts, np.arange(self.tile)).ravel()[: self.count(tiles)]

    def flips(self, n_outputs: int) -> bool:
        """Whether (column, output) arrays repay the transposing, by fewer cache misses."""
        return self.sparse and n_outputs > 1 and self.size > self.n_features

    def lane(self, n_outputs: int) -> Array:
        """Scratch that, unless empty, asks kernels for (column, output) arrays."""
        return np.empty((1, n_outputs)) if self.flips(n_outputs) else NO_MATRIX
