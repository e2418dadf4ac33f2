"""Rows that have been scored and counted, and are ready to be learned."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._data import Block
from .._kernels import stream
from .._kernels.compiler import Array, Function
from .._problem.penalty import Penalty


class Chunk(NamedTuple):
    """See `stream.open_chunk`. The block has only the columns that the memory covers."""

    block: Block
    targets: Array
    # After decay.
    weights: Array
    rule: stream.Rule
    levels: Array
    # The rows of a `stream.Terms`.
    table: Array
    shapes: Array
    evaluate: Function

    @property
    def terms(self) -> stream.Terms:
        return stream.terms_of(self.table)

    @property
    def groups(self) -> list[slice]:
        """The outputs that share a loss."""
        size = self.rule.group
        return [slice(first, first + size) for first in range(0, len(self.shapes), size)]

    def stiffness(self, group: slice) -> float:
        return stream.stiffness_of(self.levels, group.start, self.rule.group)

    def typical_loss(self, group: slice) -> float:
        """The weighted loss of an ordinary row."""
        return self.levels[group.start, 0] * self.rule.weight / self.rule.rows

    def penalty(self, group: slice) -> Penalty:
        """That of all the rows seen, with the prior."""
        terms, rule = self.terms, self.rule
        signed = np.append(np.full(len(terms.l1) - 1, float(rule.positive)), 0.0)
        ridge = terms.l2 + self.stiffness(group) * terms.prior
        upper = np.where(signed, np.inf, terms.l1)
        return Penalty(terms.l1, ridge, signed, upper, rule.positive or rule.l1 > 0)

    def loss_at(self, scores: Array, group: slice) -> tuple[float, Array, Array]:
        """A group's summed loss, and each row's weighted slopes and curvatures."""
        slopes, bends = np.array(scores, order="C"), np.empty((len(scores) + 2, len(self.weights)))
        value = stream.row_terms("", self.evaluate)(
            self.targets[group], slopes, bends, self.weights, self.shapes[group.start]
        )
        return value, slopes, bends[:-2]

    def shares(self, slopes: Array) -> Array:
        """From a softmax's weighted slopes, each class's probability."""
        return slopes / np.where(self.weights > 0, self.weights, 1.0) + (self.targets > 0)

    def with_rows(self, X: Array, targets: Array, weights: Array) -> "Chunk":
        """Other, dense rows under the same terms."""
        return self._replace(block=Block(X), targets=np.ascontiguousarray(targets), weights=weights)

    def joined(self, other: "Chunk") -> "Chunk":
        """With the dense rows of another."""
        parts = self.block.X, other.block.X
        X = sparse.vstack(parts, "csr") if self.block.sparse else np.concatenate(parts)
        return self._replace(
            block=Block(X),
            targets=np.hstack([self.targets, other.targets]),
            weights=np.append(self.weights, other.weights),
        )
