"""What every kind of stream does to a chunk before learning from it."""

import math
from typing import Annotated, Any, NamedTuple

from .backend.records import packed
from .backend.scratch import carve
from .compiler import (
    Array,
    Flag,
    Function,
    Indices,
    Int,
    Matrix,
    OutMatrix,
    OutVector,
    Real,
    Rows,
    Vector,
    helper,
    inline,
    kernel,
)
from .elementary import exp, log
from .losses import CAP_ABOVE, CAP_BELOW, SMOOTHING, TAIL, WIDTH, Triple, residual_ramp
from .rows import dot, entry, span, target, unsigned

# A column's scale is at most this many times the geometric mean of its non-zeros, which an
# outlier hardly moves. A Gaussian's standard deviation is 1.9 times that mean.
_WIDEST = 3.0
# After the first rows, that mean takes in only about so many rows of each chunk.
_FIRST_ROWS, _SAMPLED_ROWS = 256, 32
# A column's prior halves with every so many of its non-zeros, for each non-zero in a row.
_PRIOR_HALF_LIFE = 4.0
# Forgetting leaves a column this share of the curvature that its long-run variance would give.
_FLOOR = 0.02
# A factor cannot tell a smaller share of a column's variance, or of its mean square, from rounding.
_RESOLUTION, _OFFSET_RESOLUTION = 1e-16, 1e-26
# The curvature along a classifier's weights falls with a power of their size. For logistic loss
# that is this factor times the mean squared score near the boundary, until it levels off.
_FLATTENING, _MAX_FLATTENING = 1.5, 4.0
# One call changes that curvature by at most this factor.
_MAX_CHANGE = 4.0
# One wild prediction must not set the scale for the rows after it.
_WILDEST = 100.0


class Profile(NamedTuple):
    """The non-zeros of each column: their number, mean and scatter."""

    used: Array
    mean: Array
    scatter: Array
    # The size of a sample of them, and the summed logarithms of its magnitudes.
    sampled: Array
    logs: Array


class Terms(NamedTuple):
    """What holds each weight besides the rows, summed over them. The intercept comes last."""

    # The robust one, whether or not the penalty uses it.
    scale: Array
    # The geometric mean of the magnitudes.
    typical: Array
    l1: Array
    l2: Array
    # These three are curvatures, for a loss of unit stiffness. The first pulls towards zero.
    prior: Array
    floor: Array
    resolution: Array


class Rule(NamedTuple):
    """How a call is to treat its chunk. Sums include the chunk."""

    # The decayed weight and number of the rows, and their plain number.
    weight: Real
    rows: Real
    seen: Real
    # The factor on the memory of earlier rows.
    decay: Real
    # What is left of its curvature as that goes stale.
    fresh: Real
    # Whether the loss is that of a margin, which flattens as the model grows in confidence.
    margins: Flag
    # The penalty of all the rows, and whether it is in each column's robust scale.
    l1: Real
    l2: Real
    robust: Flag
    # Whether zeros count as cells like any other, so that a column's offset changes nothing.
    whole: Flag
    # Under the prior, a row's score varies by 1 / prior times the noise of one target.
    prior: Real
    positive: Flag
    intercept: Flag
    labelled: Flag
    # The outputs that share a loss.
    group: Int


PackedRule = Annotated[Any, packed(Rule)]


@inline
def profile_of(table: Array) -> Profile:
    return Profile(table[0], table[1], table[2], table[3], table[4])


@inline
def terms_of(table: Array) -> Terms:
    return Terms(table[0], table[1], table[2], table[3], table[4], table[5], table[6])


def batch_scratch(k: int, n: int) -> int:
    """The length of `spare` that scoring n rows for k outputs takes."""
    return (3 * k + 3) * n


@helper
def _scored(
    X: Rows, y: Array, weights: Array, labelled: bool, columns: Array, model: Array, spare: Array
) -> tuple[Array, Array, Array, Array]:
    """What a loss takes: targets, scores, room for curvatures, and weights."""
    k, n, d = len(columns), len(y), model.shape[1] - 1
    by_row, spare = carve(spare, (3 * k + 3, n))
    for i in range(n):
        by_row[3 * k + 2, i] = weights[i] if len(weights) else 1.0
        for c in range(k):
            by_row[c, i] = target(y, i, columns[c], labelled)
            by_row[k + c, i] = dot(X, i, model, c) + model[c, d] if model.size else 0.0
    return by_row[:k], by_row[k : 2 * k], by_row[2 * k : 3 * k + 2], by_row[3 * k + 2]


@kernel
def chunk_losses(evaluate: Function) -> Function:
    def run(
        X: Rows,
        y: Matrix,
        weights: Vector,
        labelled: Flag,
        columns: Indices,
        group: Int,
        shape: Vector,
        before: Matrix,
        after: Matrix,
        spare: OutVector,
    ) -> tuple[float, float, float]:
        """The summed loss of two models, and of the zero model."""
        totals = 0.0, 0.0, 0.0
        for model in (before, after, after[:0]):
            targets, scores, bends, row_weights = _scored(
                X, y, weights, labelled, columns, model, spare
            )
            total = 0.0
            for c in range(0, len(columns), group):
                total += evaluate(targets, scores, bends, row_weights, c, c + group, len(y), shape)[
                    0
                ]
            totals = totals[1], totals[2], total
        return totals

    return run


@kernel
def row_terms(evaluate: Function) -> Function:
    def run(
        targets: Matrix, scores: OutMatrix, curvatures: OutMatrix, weights: Vector, shape: Vector
    ) -> float:
        """A loss of the table, for NumPy code. Returns its smoothed sum."""
        return evaluate(targets, scores, curvatures, weights, 0, len(scores), len(weights), shape)[
            1
        ]

    return run


@helper
def _add_to_profile(X: Rows, n: int, seen: float, table: Array, sums: Array) -> None:
    """`sums` has three rows of scratch."""
    (used, mean, scatter, sampled, logs), d = profile_of(table), table.shape[1]
    counts, errors, squares = sums[0], sums[1], sums[2]
    for j in range(d):
        counts[j] = errors[j] = squares[j] = 0.0
    for i in range(0, n, 1 + n // _SAMPLED_ROWS if seen > _FIRST_ROWS else 1):
        start, stop = span(X, i)
        for p in range(start, stop):
            j, x = entry(X, i, p)
            # Sums about a column's first cell keep their digits.
            mean[j] = x if used[j] == 0 and mean[j] == 0 else mean[j]
            sampled[j] += 1.0 if x != 0 else 0.0
            logs[j] += log(abs(x) if x != 0 else 1.0)
    for i in range(n):
        start, stop = span(X, i)
        for p in range(start, stop):
            j, x = entry(X, i, p)
            error = x - mean[j] if x != 0 else 0.0
            counts[j] += 1.0 if x != 0 else 0.0
            errors[j] += error
            squares[j] += error * error
    for j in range(d):
        used[j] += counts[j]
        step = errors[j] / max(used[j], 1.0)
        mean[j] += step
        scatter[j] += max(squares[j] - step * errors[j], 0.0)


@inline
def _variances(profile: Profile, j: int, seen: float, intercept: bool) -> Triple:
    """A column's variance, a robust one, and the geometric mean of its magnitudes.

    Variances are over the share of non-zeros, so that a rare dummy keeps its own unit.
    """
    each, rest = 1 / max(profile.used[j], 1.0), 1 - intercept * profile.used[j] / seen
    variance = profile.scatter[j] * each + rest * profile.mean[j] ** 2
    typical = exp(profile.logs[j] / max(profile.sampled[j], 1.0))
    typical = typical if profile.sampled[j] else math.sqrt(variance) + abs(profile.mean[j])
    return variance, min(variance, (_WIDEST * typical) ** 2), typical


@kernel
def robust_scales() -> Function:
    def run(profile: Matrix, seen: Real, intercept: Flag, out: OutVector) -> None:
        for j in range(len(out)):
            out[j] = math.sqrt(_variances(profile_of(profile), j, seen, intercept)[1])

    return run


@helper
def _set_terms(profile: Profile, rule: Rule, scales: Array, table: Array) -> float:
    """Returns the mean number of non-zeros in a row, with the intercept's."""
    used, mean = profile.used, profile.mean
    out, d, entries = terms_of(table), len(used), 1.0
    for j in range(d):
        entries += 1.0 if rule.whole else used[j] / rule.seen
    prior = rule.prior * entries * rule.weight / rule.rows
    fading = math.log(0.5) / (_PRIOR_HALF_LIFE * entries)
    floor = _FLOOR * rule.weight if rule.decay < 1 else 0.0
    for j in range(unsigned(d)):
        variance, square, typical = _variances(profile, j, rule.seen, rule.intercept)
        out.scale[j], out.typical[j] = math.sqrt(square), typical
        share = used[j] / rule.seen
        out.floor[j] = floor * share * square
        offset = _OFFSET_RESOLUTION * (variance + mean[j] ** 2)
        out.resolution[j] = rule.weight * share * max(_RESOLUTION * square, offset)
    for j in range(d):
        scale = out.scale[j] if rule.robust else scales[j] if len(scales) else 1.0
        out.l1[j], out.l2[j] = rule.l1 * scale, rule.l2 * scale * scale
    for j in range(d):
        out.prior[j] = prior * out.scale[j] ** 2 * (used[j] / rule.seen if rule.whole else 1.0)
    for j in range(d if prior else 0):
        out.prior[j] *= exp(fading * (rule.seen if rule.whole else used[j]))
    for row in range(len(table)):
        table[row, d] = 0.0
    return entries


@inline
def flattening(bend: float, growth: float, mass: float) -> float:
    """The factor on u u' to take from a memory H after a step s from x, where u = H x.

    `bend` is u @ x, `growth` is u @ s, and `mass` is the rows' summed curvature. A quadratic
    would go on resisting confidence that the rows themselves welcome: as the scores grow, ever
    fewer of them are near the boundary.
    """
    if not (bend > 1e-280 and mass > 0):
        return 0.0
    power = min(_FLATTENING * bend / mass, _MAX_FLATTENING)
    left = max(1 + growth / bend, 1e-3) ** -power
    return (1 - min(max(left, 1 / _MAX_CHANGE), _MAX_CHANGE)) / bend


@inline
def stiffness_of(levels: Array, c: int, group: int) -> float:
    """Output c's typical curvature, from the running means of its loss and squared slope."""
    if group > 1:
        return 0.25
    loss, squares = levels[c, 0], levels[c, 1]
    return squares / (2 * loss) if loss > 0 and squares > 0 else 1.0


@kernel
def open_chunk(evaluate: Function) -> Function:
    lopsided = evaluate is residual_ramp

    def run(
        X: Rows,
        y: Matrix,
        weights: Vector,
        columns: Indices,
        model: Matrix,
        packed_rule: PackedRule,
        scales: Vector,
        levels: OutMatrix,
        profile: OutMatrix,
        terms: OutMatrix,
        shapes: OutMatrix,
        work: OutMatrix,
    ) -> float:
        """Score a chunk and count it. Returns its summed loss.

        Writes the `terms`, each output's smoothed shape, and the (output, row) targets in the
        first rows of `work`, of 3k + 3, and the weights in its last.
        """
        rule, k, n = Rule(*packed_rule), len(columns), len(y)
        spare = work.reshape(work.size)
        targets, scores, bends, row_weights = _scored(
            X, y, weights, rule.labelled, columns, model, spare
        )
        _add_to_profile(X, n, rule.seen, profile, terms)
        entries = _set_terms(profile_of(profile), rule, scales, terms)
        # The levels forget fast: the first predictions say little about today's errors.
        fade, total, weight = max(1 - n / rule.rows, 0.0) ** 4, 0.0, 0.0
        for i in range(n):
            weight += row_weights[i]
        for c in range(0, k if weight else 0, rule.group):
            shape, errors = shapes[c], 0.0
            skewed = lopsided and shape[CAP_ABOVE] != shape[CAP_BELOW]
            for i in range(n if skewed else 0):
                errors += row_weights[i] * abs(scores[c, i] - targets[c, i])
            loss, _, squares = evaluate(
                targets, scores, bends, row_weights, c, c + rule.group, n, shape
            )
            total += loss
            if skewed:
                # About their values at the true quantile, which few rows on one side would upset.
                both = shape[CAP_ABOVE] * shape[CAP_BELOW]
                loss, squares = both * errors, both * weight
            for place, level in enumerate((loss, squares)):
                old = levels[c, place]
                new = min(level / weight, _WILDEST * old) if old > 0 else level / weight
                levels[c, place] = fade * old + (1 - fade) * new
        # A kink is rounded off over a share of the typical error, which shrinks as rows arrive.
        share = (entries / (entries + rule.rows)) ** 0.25
        for c in range(k):
            shape, stiffness = shapes[c], stiffness_of(levels, c, rule.group)
            shape[SMOOTHING] = max(0.5 * share / stiffness - shape[WIDTH], 0.0)
            shape[TAIL] = share**4
            if lopsided and shape[CAP_ABOVE] != shape[CAP_BELOW]:
                # Rounding a quantile's kink more on one side would move the quantile.
                for i in range(n):
                    targets[c, i] += shape[SMOOTHING] * (shape[CAP_BELOW] - shape[CAP_ABOVE]) / 2
        for j in range(profile.shape[1]):
            total += 0.0 * profile_of(profile).scatter[unsigned(j)]  # Overflow shows.
        return total

    return run
