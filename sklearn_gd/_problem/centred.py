"""The problem that a method solves, and the points that it visits."""

from typing import NamedTuple

import numpy as np

from .._kernels.compiler import Array
from .._kernels.losses import SMOOTHING, TAIL, WIDTH, residual_ramp
from .design import Design
from .objective import NotFiniteError, Sums
from .penalty import Penalty
from .ramps import Ramps

# The rows from which a median or a quartile is taken.
_QUANTILE_ROWS = 4096
# Outliers in y dominate once they make the loss this many times its typical value.
_DOMINANCE = 2.0
# Where most rows can be met exactly, the typical loss counts as this share of its start.
_EXACT_FIT = 1e-6
# Outputs share their steps only if their losses agree within this factor.
_SIMILAR = 1e4
# From a start with this many times the baseline's loss, steps would creep down an exponential.
_POOR_START = 2.0


class Point(NamedTuple):
    """A model in centred coordinates, with what one pass says of it."""

    x: Array
    sums: Sums
    # What the steps minimise: J with its kinks smoothed.
    value: float
    # Of `value`, without the L1 term.
    gradient: Array
    # For each term of the problem: J, and J with the loss of outliers cut down.
    objectives: Array
    levels: Array

    @property
    def objective(self) -> float:
        return sum(self.objectives.tolist())


class Problem(NamedTuple):
    """J for outputs that take their steps together.

    That is one output, all the classes of a softmax, or several outputs of a quadratic
    loss. Only the last kind has several *terms*, each of which must converge.
    """

    design: Design
    columns: Array
    penalty: Penalty
    # The intercept-only model, with its typical loss for each term, and how sharply that
    # loss bends on the scale of its errors.
    baseline: Array
    baseline_loss: Array
    stiffness: float
    # If outliers in y dominate J: the ramps and the weights of a sample of the rows.
    robust: tuple[Ramps, Array] | None = None
    # A stage on the way rounds off kinks, or sees only one tile of rows in `every`.
    smoothing: float = 0.0
    every: int = 1
    # Whether nearly collinear columns matter, which sums of their products cannot resolve.
    resolve: bool = False

    @property
    def group(self) -> int:
        """The outputs in one term."""
        return self.design.objective.outputs.group

    @property
    def outputs(self) -> Array:
        """Its rows in a model."""
        return self.columns - self.design.objective.outputs.columns[0]

    @property
    def first_smoothing(self) -> float:
        """What widens a bend to the size of the baseline's errors; 0 if it needs none."""
        loss = self.design.settings.loss
        return max(0.5 / self.stiffness - loss.shape[WIDTH], 0.0) if loss.piecewise else 0.0

    def by_term(self, values: Array) -> Array:
        """The sums over each term's outputs."""
        return values.reshape(len(self.baseline_loss), -1).sum(axis=1)

    def shapes(self, tail: float = 0.0) -> Array:
        """The numbers that kernels pass to the loss."""
        shapes = self.design.objective.shape[None].repeat(len(self.baseline_loss), axis=0)
        shapes[:, SMOOTHING], shapes[:, TAIL] = self.smoothing, tail
        return shapes

    def evaluate(self, x: Array) -> Point:
        """One pass over the rows, unless a summary of them will do."""
        design, objective = self.design, self.design.objective
        sums = design.summary.sums(x, self.columns) if design.summary and not self.resolve else None
        if sums is None:
            probe = objective.probe(x, self.columns, self.shapes(), design.centre)
            sums = objective.sums(probe, True, self.every, design.seed)
            sums.gradient[:, :-1] -= sums.gradient[:, -1:] * design.centre
        if not design.all_live:
            np.multiply(sums.gradient, design.live, out=sums.gradient)
        return self.point(x, sums)

    def evaluate_start(self, x: Array | None) -> Point:
        """The point at x, unless there is none or it is far worse than the baseline."""
        point = None if x is None else self.evaluate(x)
        if point and (point.levels <= _POOR_START * self.baseline_loss).all():
            return point
        return self.evaluate(self.baseline)

    def point(self, x: Array, sums: Sums) -> Point:
        """Add the penalty to the sums of the loss."""
        penalties = self.penalty.values(x)
        if self.group > 1:
            penalties = penalties.sum(keepdims=True)
        objectives = levels = sums.loss + penalties
        if self.robust:
            ramps, weights = self.robust
            scores = self.design.row_scores(x, _quantile_stride(self.design))
            typical = max(ramps.typical_loss(scores, weights), _EXACT_FIT * self.baseline_loss[0])
            levels = np.minimum(typical + penalties, objectives)
        value = sum((sums.smoothed_loss + penalties).tolist())
        return Point(x, sums, value, sums.gradient + self.penalty.l2 * x, objectives, levels)

    def slack(self, point: Point) -> float:
        """The duality gap that smoothing leaves, once the point's value is at its minimum."""
        if not self.smoothing:
            return 0.0
        loss, smoothed, squared_slope = (part.item() for part in point.sums[:3])
        return max(loss - smoothed - 0.5 * self.smoothing * squared_slope, 0.0)


def _quantile_stride(design: Design) -> int:
    return max(design.n_rows // _QUANTILE_ROWS, 1)


def split_outputs(design: Design, penalty: Penalty) -> list[Problem]:
    """The independent problems of an objective."""
    objective, loss = design.objective, design.settings.loss
    columns, group, baseline = (
        objective.outputs.columns,
        objective.outputs.group,
        objective.baseline(),
    )
    sums = design.summary and design.summary.sums(baseline, columns)
    sums = sums or objective.sums_at(baseline[None, :, -1:])
    if not np.isfinite(sums.loss).all():
        raise NotFiniteError
    if len(sums.loss) == 1:
        members: list[Array | slice] = [slice(None)]
    elif loss.quadratic and not penalty.constrained:
        sizes = np.log(sums.loss + np.finfo(float).tiny)
        classes = (sizes.max() - sizes) // np.log(_SIMILAR)
        members = [np.flatnonzero(classes == member) for member in np.unique(classes)]
    else:
        members = [slice(c, c + group) for c in range(len(columns))]
    problems = []
    for member in members:
        stiffness = _stiffness(sums.squared_slope[member][0], sums.loss[member][0])
        problem = Problem(
            design, columns[member], penalty, baseline[member], sums.loss[member], stiffness
        )
        robust = loss.bounded and loss.evaluate is residual_ramp
        problems.append(_without_outliers(problem) if robust else problem)
    return problems


def _stiffness(squared_slope: float, loss: float) -> float:
    return squared_slope / (2 * loss) if squared_slope > 0 and loss > 0 else 1.0


def _without_outliers(problem: Problem) -> Problem:
    """Take the start and the scale from the bulk of y, if outliers dominate the loss."""
    design = problem.design
    targets, weights = design.row_targets(problem.columns, _quantile_stride(design))
    if not weights.any():
        return problem
    ramps, baseline = Ramps.of(design.settings.loss, targets), problem.baseline.copy()
    median = baseline[0, -1] = design.settings.fit_intercept * np.median(targets[weights > 0])
    typical = ramps.typical_loss(median, weights)
    if not problem.baseline_loss[0] > _DOMINANCE * typical > 0:
        return problem
    squared_slope = weights @ ramps.slopes(median) ** 2 / weights.sum()
    return problem._replace(
        baseline=baseline,
        baseline_loss=np.array([typical]),
        stiffness=_stiffness(squared_slope, typical),
        robust=(ramps, weights),
    )
