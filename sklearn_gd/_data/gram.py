"""Weighted sums of the products of columns, of which curvature matrices are made."""

from typing import NamedTuple

import numpy as np

from .._kernels import products
from .._kernels.backend.simd import whole_vectors
from .._kernels.compiler import Array
from .block import NO_MATRIX, Block, aligned_zeros

# BLAS is slow on narrow rows, and faster than our kernel on rows wider than this.
NARROW = 320
# The multiply-adds on dense rows that take as long as one product of two sparse entries.
SCATTER_COST = 40
# The rows made dense at a time: enough for BLAS to reach its speed.
_BATCH = 2048


class Extended(NamedTuple):
    """The vectors (X[row, columns] - centre, 1, extra) of some rows."""

    block: Block
    rows: Array
    centre: Array
    extra: Array = NO_MATRIX
    # None stands for all of them.
    columns: Array | None = None

    def part(self, part: Array | slice) -> "Extended":
        """Some of the rows."""
        extra = self.extra[part] if self.extra.size else NO_MATRIX
        return self._replace(rows=self.rows[part], extra=extra)

    def narrowed(self) -> "Extended":
        """The same vectors, from a block that has no other columns."""
        block, columns = self.block, self.columns
        if columns is None:
            return self
        if block.sparse:
            X = block.X[self.rows][:, columns].toarray()
        else:
            X = np.empty((len(self.rows), len(columns)))
            products.gather_columns(block.layout)(block.rows, self.rows, columns, X)
        return Extended(Block(X), np.arange(len(X)), self.centre, self.extra)

    def dense(self) -> Array:
        """The vectors as an array."""
        block, rows, centre, extra, _ = self.narrowed()
        out = np.empty((len(rows), len(centre) + 1 + extra.shape[1]))
        products.gather_rows(block.layout)(block.rows, rows, centre[None], extra, out)
        return out


def add_products(out: Array, vectors: Extended, factors: Array, paired: bool = False) -> None:
    """Add the vectors' outer products to each matrix of `out`; see `products.sum_products`."""
    width = out.shape[1]
    narrow = paired or width <= NARROW
    length = len(vectors.rows) + 1 if narrow and vectors.columns is None else _BATCH
    for start in range(0, len(vectors.rows), length):
        part = vectors.part(slice(start, start + length))
        piece_factors = np.ascontiguousarray(factors[:, start : start + length])
        if narrow:
            block, rows, centre, extra, _ = part.narrowed()
            work = aligned_zeros(2 * products.TILE, whole_vectors(width))
            products.sum_products(block.layout)(
                block.rows, rows, centre[None], extra, piece_factors, paired, work, out
            )
            continue
        A = part.dense()
        for m, matrix in enumerate(out):
            plain = not piece_factors.size or (piece_factors[m] == 1).all()
            roots = 1.0 if plain else np.sqrt(piece_factors[m, :, None])
            scaled = A if plain and out.dtype == A.dtype else np.multiply(A, roots, dtype=out.dtype)
            matrix += scaled.T @ scaled


def dense_border(vectors: Extended, factors: Array, centre: Array) -> Array:
    """The weighted products of the vectors with every column, less its `centre`."""
    everything = vectors._replace(centre=centre, columns=None)
    out = np.zeros((len(vectors.centre) + 1, len(centre) + 1))
    length = max(2**22 // len(centre), 64)  # 32 MB at a time.
    for start in range(0, len(factors), length):
        part = slice(start, start + length)
        out += (vectors.part(part).dense().T * factors[part]) @ everything.part(part).dense()
    return out[:, :-1]


class SparseProducts:
    """The products of sparse rows' heavy columns with each other, and maybe with the rest.

    Rows are centred after summing, so that they stay sparse. Only a mostly full column can
    have an offset that would cost digits: those marked `full` are centred beforehand.
    """

    def __init__(self, centre: Array, heavy: Array, full: Array, bordered: bool) -> None:
        d, self._centre, self._bordered = len(centre), centre, bordered
        early, light = heavy[full[heavy]], np.ones(d, bool)
        light[heavy] = False
        # The intercept counts as column d.
        order = np.concatenate([[d], early, heavy[~full[heavy]], np.flatnonzero(light)])
        self._slots = np.empty(d + 1, np.int64)
        self._slots[order] = np.arange(d + 1)
        self._listed = np.append(1.0, -centre[early])
        self._heavy = self._slots[np.append(heavy, d)]
        self._late = np.append(np.where(full[heavy], 0.0, centre[heavy]), 0.0)
        self.shape = (d + 3 if bordered else len(heavy) + 3), len(heavy) + 1

    def add(self, out: Array, block: Block, rows: Array, factors: Array) -> None:
        """Add some rows to sums of this `shape`."""
        products.scatter_products(block.layout)(
            block.rows, rows, factors, self._slots, self._listed, out
        )
        out[-2:] = 0.0

    def centred(self, sums: Array) -> tuple[Array, Array]:
        """From the sums: the heavy matrix, and the border, which is right for light columns."""
        half = sums[self._heavy][:, self._heavy]
        matrix, late = half + half.T, self._late
        np.fill_diagonal(matrix, half.diagonal())
        moment = matrix[-1] - late * (matrix[-1, -1] / 2)
        matrix -= np.stack([late, moment], 1) @ np.stack([moment, late])
        if not self._bordered:
            return matrix, NO_MATRIX
        border = sums[self._slots[:-1]][:, self._heavy]
        border -= np.stack([border[:, -1], self._centre], 1) @ np.stack([late, matrix[-1]])
        return matrix, border.T
