"""What the two automatic streaming kernels share: the bookkeeping of a batch."""

from .compiler import Array, Function, Rows, helper, inline
from .losses import SMOOTHING, TAIL
from .rows import dot, target

# The entries of `options`. DECAY is the factor on old weights for each new row.
L1, L2, POSITIVE, INTERCEPT, DECAY, PRIOR = range(6)
# The entries of `tally`: the weight and the number of the rows remembered, the mean
# squared norm of a normalised row, and 1 if the stream began with a full fit. Then,
# for each output, running sums of the loss and of the squared slope.
WEIGHT, COUNT, NORM, FITTED, LEVELS = range(5)


@inline
def open_batch(
    evaluate: Function, X: Rows, y: Array, weights: Array, labelled: bool,
    columns: Array, group: int, shape: Array, options: Array, model: Array,
    tally: Array, targets: Array, scores: Array, curvatures: Array, aged: Array,
) -> tuple[float, float]:  # fmt: skip
    """Score a batch before it is learned, and count it in `tally`.

    Fills `targets`, and `aged` with the weights after decay. Returns the summed loss
    and the factor by which the memory of earlier batches decays.
    """
    k, n, d = len(columns), len(aged), model.shape[1] - 1
    for i in range(n):
        aged[i] = weights[i] if len(weights) else 1.0
        for c in range(k):
            targets[c, i] = target(y, i, columns[c], labelled)
            scores[c, i] = dot(X, i, model, c) + model[c, d]
    # The levels forget fast: the first predictions say little about today's errors.
    fade = (tally[COUNT] / (tally[COUNT] + n)) ** 4
    total = 0.0
    for c in range(0, k, group):
        loss, _, squares = evaluate(targets, scores, curvatures, aged, c, c + group, n, shape)
        total += loss
        tally[LEVELS + 2 * c] = fade * tally[LEVELS + 2 * c] + loss
        tally[LEVELS + 2 * c + 1] = fade * tally[LEVELS + 2 * c + 1] + squares
    decay, weight, count = 1.0, 0.0, 0.0
    for i in range(n - 1, -1, -1):
        aged[i] *= decay
        weight += aged[i]
        count += decay
        decay *= options[DECAY]
    tally[WEIGHT] = decay * tally[WEIGHT] + weight
    tally[COUNT] = decay * tally[COUNT] + count
    return total, decay


@helper
def calibrate(shape: Array, tally: Array, c: int, size: int, out: Array) -> float:
    """Write output c's smoothed shape to `out`; return the loss's typical curvature.

    A kink is rounded off over a share of the typical error, which shrinks as rows
    accumulate. `size` is the number of weights that a row moves.
    """
    loss, squares = tally[LEVELS + 2 * c], tally[LEVELS + 2 * c + 1]
    stiffness = squares / (2 * loss) if loss > 0 and squares > 0 else 1.0
    share = (size / (size + tally[COUNT])) ** 0.25
    for j in range(SMOOTHING):
        out[j] = shape[j]
    out[SMOOTHING], out[TAIL] = max(0.5 * share / stiffness - shape[3], 0.0), share * share
    return stiffness
