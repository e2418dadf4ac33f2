"""Sorted sets of columns, for a stream that remembers only those that it has met.

A set is a table with a row for every 64 columns: their bits, and how many members
come before them. It is small enough to stay in the cache.
"""

from typing import Any

import numpy as np

from .backend.simd import count_ones
from .compiler import (
    Array,
    Function,
    Indices,
    Matrix,
    OutIndices,
    OutMatrix,
    OutShortIndices,
    Rows,
    inline,
    kernel,
)
from .rows import unsigned


@inline
def _add(bits: Array, members: Array) -> None:
    for p in range(len(members)):
        j = np.int64(members[p])
        bits[unsigned(j >> 6)] |= np.int64(1) << (j & 63)


@inline
def _position(bits: Array, before: Array, j: Any) -> int:
    word = unsigned(j >> 6)
    return before[word] + count_ones(bits[word] & ~(np.int64(-1) << (j & 63)))


@kernel
def unite_columns() -> Function:
    def run(X: Rows, known: Indices, bits: OutIndices, before: OutIndices) -> int:
        """Make the set of `known` and the columns of sparse X from zeros; return its size."""
        _add(bits, known)
        _add(bits, X[1][: X[2][-1]])
        count = 0
        for word in range(len(bits)):
            before[word] = count
            count += count_ones(bits[word])
        return count

    return run


@kernel
def renumber_columns() -> Function:
    def run(
        X: Rows,
        known: Indices,
        bits: Indices,
        before: Indices,
        members: OutIndices,
        places: OutIndices,
        indices: OutShortIndices,
    ) -> None:
        """List a set's members, and the positions among them of `known` and of X's entries."""
        for p in range(len(indices)):
            indices[p] = _position(bits, before, np.int64(X[1][p]))
        for p in range(len(known)):
            places[p] = _position(bits, before, known[p])
        for word in range(len(bits)):
            rest = bits[word]
            for place in range(before[word], before[word] + count_ones(rest)):
                members[unsigned(place)] = 64 * word + count_ones((rest & -rest) - 1)
                rest &= rest - 1

    return run


@kernel
def spread_columns() -> Function:
    def run(old: Matrix, places: Indices, new: OutMatrix) -> None:
        """new[:, places] = old, several times as fast."""
        for c in range(len(old)):
            for j in range(old.shape[1]):
                new[c, unsigned(places[j])] = old[c, j]

    return run
