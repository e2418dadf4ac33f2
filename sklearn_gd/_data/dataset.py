"""The interface through which solvers see rows, and its in-memory implementation."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from .._kernels.compiler import Array
from .block import Block
from .threads import thread_map

# A task maps (block, first rows of tiles, *arguments) to a tuple of sums.
Task = Callable[..., tuple[Any, ...]]

# The multiply-adds that a thread takes to wake, and the fewest that are worth its while.
_WAKING, _MIN_PIECE = 2**17, 2**18
# Above this many, Ctrl-C would wait too long for a kernel.
_MAX_PIECE = 2**28


class Dataset(Protocol):
    """Rows that can be summed over and transformed, one block at a time."""

    n_rows: int
    n_features: int
    # The number of stored entries of X.
    size: int
    # All the rows, if they lie in this process.
    block: Block | None

    @property
    def dense(self) -> bool:
        """Whether most entries of X are stored."""
        return 2 * self.size > self.n_rows * self.n_features

    def total(
        self, task: Task, *arguments: Any, every: int = 1, seed: int = 0,
        effort: float = 1, result_size: int = 0,
    ) -> tuple[Any, ...]:  # fmt: skip
        """Add up a task's results over the rows, or over one tile in `every`.

        `seed` picks which. `effort` (multiply-adds per stored entry) and
        `result_size` (numbers returned) guide how finely the work is split.
        """

    def transform(
        self, function: Callable[..., Block], *arguments: Any, n_features: int | None = None
    ) -> "Dataset":
        """The data set of ``function(block, position, *arguments)``.

        `n_features` is its number of columns, if the function changes that.
        """

    @functools.cached_property
    def _starts(self) -> Array:
        """The first row of each block, by position."""
        return np.cumsum([0, *self.total(_block_length, effort=0)[0]])

    def reweighted(self, weights: Array) -> "Dataset":
        """The data set with other weights, one for each row."""
        return self.transform(_with_weights, weights, self._starts)

    def gathered(self) -> Block:
        """All the rows, dense, in this process."""
        (blocks,) = self.total(_whole_block, effort=0)
        X, y, weights = zip(*((part.dense(), part.y, part.weights) for part in blocks), strict=True)
        rows = X[0] if len(X) == 1 else np.concatenate(X)
        return Block(rows, np.concatenate(y), np.concatenate(weights), blocks[0].labelled)


def _block_length(block: Block, tiles: range) -> tuple[Any, ...]:
    return ([] if tiles.start else [block.n_rows],)


def _whole_block(block: Block, tiles: range) -> tuple[Any, ...]:
    return ([] if tiles.start else [block],)


def _with_weights(block: Block, position: int, weights: Array, starts: Array) -> Block:
    return block.replace(weights=weights[starts[position] : starts[position + 1]])


def add_results(*results: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add tuples entry by entry."""
    total = results[0]
    for result in results[1:]:
        total = tuple(map(operator.add, total, result))
    return total


def split_rows(block: Block, effort: float, result_size: int, every: int = 1) -> list[range]:
    """Cut a block into pieces for threads.

    The cuts ignore the number of threads, so sums round alike for any `n_jobs`.
    """
    step = block.tile * every
    work = (block.size + 8 * block.n_rows) * effort / every
    if work < 2 * _MIN_PIECE:
        return [range(0, block.n_rows, step)]
    wanted = min(work / _MIN_PIECE, max(work / (8 * _MIN_PIECE + 100 * result_size), 2), 64)
    count = 2 ** int(max(wanted, work / _MAX_PIECE)).bit_length() // 2
    # The calling thread takes the first piece, and is at work while the others wake.
    ahead = _WAKING / work
    shares = (ahead + (1 - ahead) * piece / count for piece in range(1, count))
    cuts = sorted({0, block.n_rows, *(block.row_at(share) // step * step for share in shares)})
    return [range(start, stop, step) for start, stop in itertools.pairwise(cuts)]


class InMemory(Dataset):
    """One block, summed by threads."""

    block: Block

    def __init__(self, block: Block, n_jobs: int | None) -> None:
        self.block, self.n_jobs = block, n_jobs
        self.n_rows, self.n_features, self.size = block.n_rows, block.n_features, block.size

    def total(
        self, task: Task, *arguments: Any, every: int = 1, seed: int = 0,
        effort: float = 1, result_size: int = 0,
    ) -> tuple[Any, ...]:  # fmt: skip
        block = self.block
        skip = seed % every * block.tile

        def run(tiles: range) -> tuple[Any, ...]:
            start = tiles.start + skip if tiles.start + skip < tiles.stop else tiles.start
            return task(block, range(start, tiles.stop, tiles.step), *arguments)

        pieces = split_rows(block, effort, result_size, every)
        if len(pieces) == 1:
            return run(pieces[0])
        # Waves keep the results that wait to be added within about 256 MB.
        wave = max(2, 2**25 // (result_size + 1))
        total: list[tuple[Any, ...]] = []
        for first in range(0, len(pieces), wave):
            results = thread_map(run, pieces[first : first + wave], self.n_jobs)
            total = [add_results(*total, *results)]
        return total[0]

    def transform(
        self, function: Callable[..., Block], *arguments: Any, n_features: int | None = None
    ) -> "InMemory":
        return InMemory(function(self.block, 0, *arguments), self.n_jobs)
