"""The moments of each class's rows, as a stream adds to them.

One Gaussian is a poor summary of a skewed class. So where there is room, a class has a pool
for each of several tiers: its rows are sorted by their largest cell, in units of the column's
typical magnitude. Pool p belongs to class p // tiers.
"""

import math

from .backend.lapack import add_gram
from .backend.scratch import carve
from .compiler import (
    Array,
    Function,
    Matrix,
    OutMatrix,
    OutStack,
    OutVector,
    Real,
    Rows,
    Vector,
    helper,
    inline,
    kernel,
)
from .rows import entry, span, unsigned

# Where the second and the third tier begin. A Gaussian's deviation is 1.9 in these units.
_HIGH, _HIGHER = 3.0, 8.0
TIERS = 3
# Cells are cut to this size. One outlier would spread a whole pool, and so erase its column.
# A long tail must not be cut, or it would seem to belong to the class that comes last.
LARGEST = 512.0
# The moments of fewer rows would give them away.
FEWEST_ROWS = 3
# Classes count as having this many more rows, so that a first row is a finite change.
_PSEUDO_COUNT = 0.5
# The classes' shares have moved once their symmetric divergence is this share of their Gini
# impurity, as when the odds of two classes change by a factor of about 1.5.
_MOVED = 0.15
# It must also be beyond chance: this many rows' worth, for each class.
_CHANCE = 4.0


@inline
def _clipped(x: float, typical: float) -> float:
    limit = LARGEST * typical
    return limit if x > limit else (-limit if x < -limit else x)


@helper
def _moved(totals: Array, added: float, count: float, anchor: Array) -> bool:
    """Whether the classes' shares are far from `anchor`, which takes in the `added` weight."""
    tiers, total = totals.shape[1] // len(anchor), 0.0
    for p in range(totals.shape[1]):
        total += totals[0, p]
    divergence, impurity, least = 0.0, 0.0, _PSEUDO_COUNT / count
    for c in range(len(anchor)):
        share = 0.0
        for p in range(c * tiers, (c + 1) * tiers):
            share += totals[0, p] / total
        divergence += (share - anchor[c]) * math.log((share + least) / (anchor[c] + least))
        impurity += max(share * (1 - share), anchor[c] * (1 - anchor[c]))
        anchor[c] += (share - anchor[c]) * added / total
    return divergence > max(_MOVED * impurity, _CHANCE * len(anchor) / count)


@kernel
def shares_differ() -> Function:
    def run(totals: Matrix, count: Real, anchor: OutVector) -> bool:
        return _moved(totals, 0.0, count, anchor)

    return run


@helper
def _count(
    pools: Array, weights: Array, count: float, totals: Array, anchor: Array
) -> tuple[bool, bool]:
    """Returns whether the shares have moved, and whether a row is in a pool of too few."""
    added, exposed = 0.0, False
    for i in range(len(weights)):
        totals[0, unsigned(pools[i])] += weights[i]
        totals[1, unsigned(pools[i])] += 1
        added += weights[i]
    for i in range(len(weights)):
        exposed |= totals[1, unsigned(pools[i])] < FEWEST_ROWS
    return _moved(totals, added, count, anchor), exposed


@helper
def _sort_into_tiers(X: Array, typical: Array, pools: Array, inverse: Array) -> None:
    for j in range(X.shape[1]):
        inverse[j] = 1 / typical[j] if typical[j] > 0 else 0.0
    for i in range(len(X)):
        high = higher = 0.0
        for j in range(X.shape[1]):
            size = abs(X[i, j]) * inverse[j]
            high += 1.0 if size > _HIGH else 0.0
            higher += 1.0 if size > _HIGHER else 0.0
        pools[i] = TIERS * pools[i] + (high > 0) + (higher > 0)


@kernel
def add_class_scatter() -> Function:
    def run(
        X: Matrix,
        y: Matrix,
        weights: Vector,
        typical: Vector,
        remembered: Real,
        totals: OutMatrix,
        anchor: OutVector,
        mean: OutMatrix,
        scatter: OutStack,
        spare: OutVector,
    ) -> tuple[bool, bool]:
        """Add rows to the means, and to the lower triangles: one for each pool, or for all.

        Then they are counted. `spare` has (n + 1) (d + 2) + 8 entries.
        """
        (n, d), before = X.shape, totals[0]
        shift, spare = carve(spare, (d,))
        by_row, spare = carve(spare, (2, n))
        rows, spare = carve(spare, (n, d))
        roots, pools = by_row[0], by_row[1]
        for i in range(n):
            pools[i] = y[i, 0]
        if len(mean) > len(anchor):
            _sort_into_tiers(X, typical, pools, shift)
        for p in range(len(mean)):
            count, total, centre = 0, before[p], mean[p]
            for j in range(d):
                shift[j] = 0.0
            for i in range(n):
                if pools[i] == p and weights[i] > 0:
                    for j in range(d if total == 0 else 0):
                        centre[j] = _clipped(X[i, j], typical[j])
                    row, weight = rows[count], weights[i]
                    for j in range(d):
                        row[j] = error = _clipped(X[i, j], typical[j]) - centre[j]
                        shift[j] += weight * error
                    roots[count], total, count = math.sqrt(weight), total + weight, count + 1
            if not count:
                continue
            # Rows about this point between the two means add just what the scatter gains.
            between = 1 / (total + math.sqrt(before[p] * total))
            for i in range(count):
                row, root = rows[i], roots[i]
                for j in range(d):
                    row[j] = root * (row[j] - between * shift[j])
            for j in range(d):
                centre[j] += shift[j] / total
            add_gram(1.0, rows[:count], 0, d, scatter[min(p, len(scatter) - 1)], spare)
        return _count(pools, weights, remembered, totals, anchor)

    return run


@kernel
def add_class_powers() -> Function:
    def run(
        X: Rows,
        y: Matrix,
        weights: Vector,
        typical: Vector,
        remembered: Real,
        totals: OutMatrix,
        anchor: OutVector,
        sums: OutMatrix,
        squares: OutMatrix,
    ) -> tuple[bool, bool]:
        """Add rows to each class's sums of each column, and of its square; then count them."""
        for i in range(len(y)):
            c, (start, stop) = unsigned(y[i, 0]), span(X, i)
            for p in range(start, stop):
                j, x = entry(X, i, p)
                x = _clipped(x, typical[j])
                sums[c, j] += weights[i] * x
                squares[c, j] += weights[i] * x * x
        return _count(y[:, 0], weights, remembered, totals, anchor)

    return run
