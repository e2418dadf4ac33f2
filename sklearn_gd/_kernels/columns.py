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
    OutIndices,
    OutShortIndices,
    OutStack,
    Rows,
    Stack,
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
        X: Rows, known: Indices, bits: Indices, before: Indices, old: Stack, new: OutStack,
        members: OutIndices, indices: OutShortIndices,
    ) -> None:  # fmt: skip
        """List a set's members, and give X's entries their positions among them.

        `old` has a memory for each known column; `new` takes it, or zeros, for each member.
        """
        for p in range(len(indices)):
            indices[p] = _position(bits, before, np.int64(X[1][p]))
        for word in range(len(bits)):
            rest = bits[word]
            for place in range(before[word], before[word] + count_ones(rest)):
                members[unsigned(place)] = 64 * word + count_ones((rest & -rest) - 1)
                rest &= rest - 1
        for c in range(len(old)):
            source = unsigned(0)
            for place in range(len(members)):
                met = known[source] == members[place]
                for part in range(3):
                    new[c, place, part] = met * old[c, source, part]
                source += unsigned(met)

    return run
