"""Passes over the rows. They go tile by tile, so X leaves main memory once.

`start`, `stop` and `stride` give the first row of each tile; the width of the scratch
array `work` is the number of rows in a tile.
"""

import numpy as np

from .compiler import (
    Array,
    Flag,
    Function,
    Indices,
    Int,
    Matrix,
    OutIndices,
    OutMatrix,
    OutStack,
    OutVector,
    Real,
    Rows,
    Vector,
    inline,
    kernel,
)
from .elementary import exp
from .rows import add_scores, add_sums, span, target, unsigned


@inline
def _fill(values: Array, n: int, out: Array) -> None:
    for c in range(len(out)):
        value = values[c]
        for i in range(n):
            out[c, i] = value


@kernel
def score_pass() -> Function:
    def run(
        X: Rows, start: Int, stop: Int, stride: Int, coef: Matrix, intercept: Vector,
        out: OutMatrix, work: OutMatrix, lane: OutMatrix,
    ) -> bool:  # fmt: skip
        """Write the scores of the rows in turn to `out`, and say whether all are finite."""
        (k, tile), zero, done = work.shape, 0.0, 0
        for top in range(start, stop, stride):
            n = min(tile, stop - top)
            _fill(intercept, n, work)
            add_scores(X, top, n, coef, work, lane, False)
            for c in range(k):
                for i in range(n):
                    out[unsigned(done + i), c] = work[c, i]
                    zero += 0.0 * work[c, i]
            done += n
        return zero == 0

    return run


@kernel
def best_columns() -> Function:
    def run(scores: Matrix, out: OutIndices) -> None:
        """The argmax of each row; NumPy's is slow on short rows."""
        for i in range(len(scores)):
            best, top = 0, scores[i, 0]
            for c in range(1, scores.shape[1]):
                best, top = c if scores[i, c] > top else best, max(top, scores[i, c])
            out[i] = best

    return run


@kernel
def normalise_scores() -> Function:
    def run(scores: Matrix, out: OutMatrix) -> None:
        """The softmax of each row, maybe in place. A lone score stands against zero."""
        n, k = out.shape
        if scores.shape[1] == 1:
            odds, pairs = scores.reshape(n), out.reshape(2 * n)
            for i in range(n):
                small = exp(-abs(odds[i]))
                large = 1 / (1 + small)
                pairs[2 * i] = small * large if odds[i] > 0 else large
                pairs[2 * i + 1] = large if odds[i] > 0 else small * large
            return
        for i in range(n):
            top = scores[i, 0]
            for c in range(k):
                top = max(top, scores[i, c])
            for c in range(k):
                out[i, c] = scores[i, c] - top
        flat = out.reshape(n * k)
        for p in range(n * k):
            flat[p] = exp(flat[p])
        for i in range(n):
            total = 0.0
            for c in range(k):
                total += out[i, c]
            for c in range(k):
                out[i, c] *= 1 / total

    return run


@kernel
def loss_pass(evaluate: Function) -> Function:
    def run(
        X: Rows, y: Matrix, weights: Vector, labelled: Flag,
        start: Int, stop: Int, stride: Int,
        coef: Matrix, intercept: Vector, columns: Indices, shapes: Matrix,
        totals: OutMatrix, gradient: OutMatrix, kept: OutStack,
        work: OutMatrix, lane: OutMatrix,
    ) -> float:  # fmt: skip
        """Add up the loss, with one row of `shapes` for each group of outputs.

        `totals` has a column per output. Its rows take the three sums of `evaluate`
        (at each group's first output) and the sum of the slopes. Unless empty,
        `gradient` takes slopes @ X, and `kept` each row's slopes and curvatures.
        Returns the weight of the rows visited.
        """
        k = len(columns)
        group = k // len(shapes)
        scores, targets = work[:k], work[k : 2 * k]
        curvatures, tile_weights = work[2 * k : 3 * k + 2], work[3 * k + 2]
        weight, done = 0.0, 0
        for top in range(start, stop, stride):
            n = min(work.shape[1], stop - top)
            _fill(intercept, n, scores)
            if coef.size:
                add_scores(X, top, n, coef, scores, lane, False)
            for i in range(n):
                tile_weights[i] = weights[unsigned(top + i)] if len(weights) else 1.0
                weight += tile_weights[i]
            for c in range(k):
                column = columns[c]
                for i in range(n):
                    targets[c, i] = target(y, unsigned(top + i), column, labelled)
            for g in range(len(shapes)):
                c = g * group
                exact, smoothed, squares = evaluate(
                    targets, scores, curvatures, tile_weights, c, c + group, n, shapes[g]
                )
                totals[0, c] += exact
                totals[1, c] += smoothed
                totals[2, c] += squares
            if gradient.size:
                add_sums(X, top, n, scores, gradient, lane, False)
            for c in range(k):
                slope = 0.0
                for i in range(n):
                    slope += scores[c, i]
                totals[3, c] += slope
                for i in range(n if kept.size else 0):
                    kept[0, c, unsigned(done + i)] = scores[c, i]
                    kept[1, c, unsigned(done + i)] = curvatures[c, i]
            done += n
        return weight

    return run


@kernel
def moment_pass() -> Function:
    def run(
        X: Rows, start: Int, stop: Int, stride: Int, factors: Matrix,
        out: OutStack, work: OutMatrix, lane: OutMatrix,
    ) -> None:  # fmt: skip
        """Add factors @ X to out[0], and factors @ X^2 to any out[1]; no factors means 1."""
        done = 0
        for top in range(start, stop, stride):
            n = min(work.shape[1], stop - top)
            for c in range(len(work)):
                for i in range(n):
                    work[c, i] = factors[c, unsigned(done + i)] if factors.size else 1.0
            for power in range(len(out)):
                add_sums(X, top, n, work, out[power], lane, power == 1)
            done += n

    return run


@kernel
def row_norms() -> Function:
    def run(
        X: Rows, start: Int, stop: Int, stride: Int, square: Matrix, linear: Matrix,
        constant: Real, work: OutMatrix, out: OutVector,
    ) -> None:  # fmt: skip
        """For each row x in turn, square @ x^2 + linear @ x + constant, or 0 if that is less."""
        done, no_lane = 0, work[:0]
        for top in range(start, stop, stride):
            n = min(work.shape[1], stop - top)
            for i in range(n):
                work[0, i] = constant
            for power in range(1 + len(linear)):
                add_scores(X, top, n, linear if power else square, work, no_lane, power == 0)
            for i in range(n):
                out[unsigned(done + i)] = max(work[0, i], 0.0)
            done += n

    return run


@kernel
def sample_rows() -> Function:
    def run(
        curvature: Vector, norms: Vector, wanted: Real, picks: OutIndices, boost: OutVector
    ) -> int:
        """Pick about `wanted` rows systematically, in proportion to curvature * (1 + norm).

        `boost` takes the inverse of each pick's chance. Returns the number picked.
        """
        n, spacing = len(norms), np.inf
        # Rows that are sure to be picked leave more of the quota to the others.
        for _ in range(2):
            total = 0.0
            for i in range(n):
                share = curvature[i] * (1 + norms[i])
                total += share if share < spacing else spacing
            spacing = max(total / wanted, 1e-300)
        count, level = 0, 0.5
        for i in range(n):
            chance = min(curvature[i] * (1 + norms[i]) * (1 / spacing), 1.0)
            level += chance
            picks[unsigned(count)], boost[unsigned(count)] = i, chance
            count += level >= count + 1
        for p in range(count):
            boost[p] = 1 / boost[p]
        return count

    return run


@kernel
def find_repeats() -> Function:
    def run(X: Rows, n_rows: Int, last_row: OutIndices) -> bool:
        """Whether a sparse row stores a column twice.

        `last_row` starts as zeros. If it is empty, any row out of order counts.
        """
        for i in range(n_rows):
            start, stop = span(X, i)
            falls = 0
            for p in range(start + unsigned(1), stop):
                falls += X[1][p] <= X[1][p - unsigned(1)]
            for p in range(start, stop if falls else start):
                if not len(last_row) or last_row[X[1][p]] == i + 1:
                    return True
                last_row[X[1][p]] = i + 1
        return False

    return run
