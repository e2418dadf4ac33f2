"""What the streaming kernels share: the scoring and the bookkeeping of a batch."""

from .backend.scratch import carve
from .compiler import (
    Array,
    Flag,
    Function,
    Indices,
    Int,
    Matrix,
    OutVector,
    Rows,
    Vector,
    helper,
    kernel,
)
from .losses import SMOOTHING, TAIL, WIDTH
from .rows import dot, target

# The entries of `options`. DECAY is the factor on old weights for each new row. From SCALES
# on is each column's penalty scale, if there is any.
L1, L2, POSITIVE, INTERCEPT, DECAY, SCALES = range(6)
# The entries of `tally`: the weight and the number of the rows remembered, the mean
# squared norm of a normalised row, and 1 if the stream began with a full fit. Then,
# for each output, running means of the loss and of the squared slope.
WEIGHT, COUNT, NORM, FITTED, LEVELS = range(5)


def batch_scratch(k: int, n: int) -> int:
    """The length of `spare` that scoring n rows for k outputs takes."""
    return (3 * k + 3) * n


@helper
def _scored(
    X: Rows, y: Array, weights: Array, labelled: bool, columns: Array, model: Array, spare: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """What a loss takes: targets, scores, room for curvatures, and weights; then `spare`."""
    k, n, d = len(columns), len(y), model.shape[1] - 1
    by_row, spare = carve(spare, (3 * k + 3, n))
    for i in range(n):
        by_row[3 * k + 2, i] = weights[i] if len(weights) else 1.0
        for c in range(k):
            by_row[c, i] = target(y, i, columns[c], labelled)
            by_row[k + c, i] = dot(X, i, model, c) + model[c, d] if model.size else 0.0
    return by_row[:k], by_row[k : 2 * k], by_row[2 * k : 3 * k + 2], by_row[3 * k + 2], spare


@kernel
def chunk_losses(evaluate: Function) -> Function:
    def run(
        X: Rows, y: Matrix, weights: Vector, labelled: Flag, columns: Indices, group: Int,
        shape: Vector, before: Matrix, after: Matrix, spare: OutVector,
    ) -> tuple[float, float, float]:  # fmt: skip
        """The summed loss of two models, and of the zero model."""
        totals = 0.0, 0.0, 0.0
        for model in (before, after, after[:0]):
            targets, scores, bends, own, _ = _scored(X, y, weights, labelled, columns, model, spare)
            total = 0.0
            for c in range(0, len(columns), group):
                total += evaluate(targets, scores, bends, own, c, c + group, len(y), shape)[0]
            totals = totals[1], totals[2], total
        return totals

    return run


@helper
def open_batch(
    evaluate: Function, X: Rows, y: Array, weights: Array, labelled: bool,
    columns: Array, group: int, shape: Array, options: Array, model: Array, tally: Array,
    spare: Array,
) -> tuple[float, float, Array, Array, Array]:  # fmt: skip
    """Score a batch before it is learned, and count it in `tally`.

    Returns the summed loss, the factor by which the memory of earlier batches decays,
    the (output, row) targets, the rows' weights after decay, and the rest of `spare`.
    """
    k, n = len(columns), len(y)
    targets, scores, curvatures, aged, spare = _scored(
        X, y, weights, labelled, columns, model, spare
    )
    # The levels forget fast: the first predictions say little about today's errors.
    fade = (tally[COUNT] / (tally[COUNT] + n)) ** 4
    total, batch_weight = 0.0, 0.0
    for i in range(n):
        batch_weight += aged[i]
    for c in range(0, k, group):
        loss, _, squares = evaluate(targets, scores, curvatures, aged, c, c + group, n, shape)
        total += loss
        for place, level in enumerate((loss, squares), LEVELS + 2 * c):
            # One wild prediction must not set the scale for the rows after it.
            ceiling = 100 * tally[place] if tally[place] > 0 else 1e300
            tally[place] = fade * tally[place] + (1 - fade) * min(level / batch_weight, ceiling)
    decay, weight, count = 1.0, 0.0, 0.0
    for i in range(n - 1, -1, -1):
        aged[i] *= decay
        weight += aged[i]
        count += decay
        decay *= options[DECAY]
    tally[WEIGHT] = decay * tally[WEIGHT] + weight
    tally[COUNT] = decay * tally[COUNT] + count
    return total, decay, targets, aged, spare


@helper
def calibrate(shape: Array, tally: Array, c: int, group: int, size: int, out: Array) -> float:
    """Write output c's smoothed shape to `out`; return the loss's typical curvature.

    A kink is rounded off over a share of the typical error, which shrinks as rows
    accumulate. `size` is the number of weights that a row moves.
    """
    loss, squares = tally[LEVELS + 2 * c], tally[LEVELS + 2 * c + 1]
    stiffness = squares / (2 * loss) if loss > 0 and squares > 0 else 1.0
    share = (size / (size + tally[COUNT])) ** 0.25
    for j in range(SMOOTHING):
        out[j] = shape[j]
    out[SMOOTHING], out[TAIL] = max(0.5 * share / stiffness - shape[WIDTH], 0.0), share * share
    return 0.25 if group > 1 else stiffness
