"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013) for the ramp losses."""

from .backend.scratch import carve
from .backend.simd import prefetch
from .compiler import (
    Flag,
    Function,
    Int,
    Matrix,
    OutIndices,
    OutMatrix,
    OutVector,
    Real,
    Rows,
    Vector,
    kernel,
)
from .epochs import LOOKAHEAD, shuffle
from .losses import SMOOTHING
from .rows import axpy, dot, prefetch_row, target

# The columns of `duals`, which has a row for each row of X. The weights are minus the
# sum of PULL * SLOPE * x. CONJUGATE is the loss's convex conjugate at SLOPE, and REACH
# is how far a unit of SLOPE moves the row's own score.
SLOPE, CONJUGATE, PULL, REACH, N_FIELDS = range(5)


@kernel
def dual_sweep(evaluate: Function) -> Function:
    def run(
        X: Rows, y: Matrix, labelled: Flag, column: Int, shape: Vector, order: OutIndices,
        seed: OutIndices, bias: Real, duals: OutMatrix, model: OutMatrix, spare: OutVector,
    ) -> int:  # fmt: skip
        """Maximise the dual over each row of `order` in turn, with `bias` as its squared 1.

        Moves the rows that changed to the front of `order`, and returns their number.
        `spare` holds 12 zeros.
        """
        work, smooth = carve(spare, (6, 1))
        targets, scores, weight, curvatures = work[:1], work[1:2], work[2], work[3:]
        for j in range(SMOOTHING):
            smooth[j] = shape[j]
        weight[0], d, n, changed = 1.0, model.shape[1] - 1, len(order), 0
        shuffle(order, seed)
        for position in range(n):
            soon = order[min(position + LOOKAHEAD, n - 1)]
            prefetch_row(X, soon, order[min(position + 2 * LOOKAHEAD, n - 1)])
            prefetch(duals, N_FIELDS * soon)
            i = order[position]
            old, reach = duals[i, SLOPE], duals[i, REACH]
            # The best slope is that of the loss smoothed by `reach`, at the score that
            # the row would have without its own pull.
            alone = dot(X, i, model, 0) + model[0, d] + reach * old
            targets[0, 0], scores[0, 0] = target(y, i, column, labelled), alone
            smooth[SMOOTHING] = reach
            value = evaluate(targets, scores, curvatures, weight, 0, 1, 1, smooth)[1]
            new = scores[0, 0]
            if new != old:
                duals[i, SLOPE] = new
                duals[i, CONJUGATE] = new * (alone - 0.5 * reach * new) - value
                axpy(X, i, (old - new) * duals[i, PULL], model, 0)
                model[0, d] += (old - new) * duals[i, PULL] * bias
                order[position], order[changed] = order[changed], i
                changed += 1
        return changed

    return run
