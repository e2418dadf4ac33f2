"""The L2 penalty of a smooth loss, chosen by the Laplace evidence as the fit descends.

The weights have the prior N(0, 1 / precision), where precision = n * alpha * scale^2.
Between steps, a quadratic model of the summed loss gives the evidence for each precision
(MacKay, 1992). The precision is a *strength* common to all the columns, times a column's
squared unit, times a *factor* of its own, which a heavy-tailed prior keeps near 1. It needs
only sums, and no rows.
"""

import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._curvature.hessian import Hessian
from .._curvature.plans import Planner
from .._curvature.structure import own_blocks
from .._data.gram import NARROW
from .._kernels.compiler import Array
from .._kernels.losses import logistic
from .._problem.centred import Problem
from .._problem.penalty import Penalty
from .._problem.settings import Settings
from . import scales
from .solution import Solution, resumed, rounds

# The degrees of freedom of the prior on each weight: few, so that a clear signal is spared.
_FREEDOM = 2.0
# Each class's block stands in for a softmax's matrix. Confusion is mostly between two classes,
# which doubles the curvature. Weights are counted at a discount: the blocks count each
# contrast twice, and Laplace's method over-penalises well-separated classes.
_SOFTMAX_CURVATURE, _SOFTMAX_DISCOUNT = 2.0, 0.25
# The evidence can have two peaks, so the first strength is the best of these multiples of
# the mean curvature. Later ones stay within their range.
_GRID = 10 ** np.arange(-14, 4, 0.25)
# MacKay's updates between two steps; a quadratic loss has but one chance. One changes the
# strength by at most this factor.
_UPDATES, _QUADRATIC_UPDATES, _MAX_CHANGE = 2, 6, 10.0
# Generalised cross-validation counts each degree of freedom this many times, against its
# tendency to overfit, and looks over these multiples of the evidence's strength.
_GCV_CAUTION, _GCV_GRID = 1.2, 10 ** np.arange(-4, 4, 0.1)
# A new penalty is adopted if it differs by this share.
_NOTICEABLE = 0.15
# It is final once the summed loss is this near its minimum.
_NEAR = 0.5
# Curvature is measured again for that once the loss has moved by this share.
_STALE = 0.1
# The choice may swing to and fro between two about as good, so it ends after so many.
_MAX_REVISIONS = 20
# A block from a sample in float32 has errors of about this share.
_SAMPLE_NOISE = 1e-6


class Model(NamedTuple):
    """With the best intercepts, twice the summed loss is deviance - 2 pull w + w hessian w."""

    # One for each output, or one for all.
    hessian: Array
    # These have a row for each output.
    pull: Array
    deviance: Array
    # Each column's variance, with the rows weighted by their curvature.
    variance: Array
    n_rows: float
    discount: float
    # Whether the loss is a likelihood as it stands, with no dispersion to estimate.
    calibrated: bool
    noise: float

    def dispersion(self, explained: Array) -> Array:
        """Of each output, if the penalised fit explains so much of its deviance."""
        if self.calibrated:
            return np.ones(explained.shape)
        left = np.maximum(self.deviance - explained, 1e-14 * self.deviance + 1e-300)
        return left / max(self.n_rows - 1, 1)


class Prior(NamedTuple):
    strength: float
    units: Array
    factors: Array
    # The range of the strength, once the evidence has been seen.
    limits: tuple[float, float] | None
    # Whether the units and the factors are learned too, and what the variances are divided by.
    by_column: bool
    collinearity: Array | None = None

    @property
    def precision(self) -> Array:
        return self.strength * self.units * self.factors


class _Measured(NamedTuple):
    """The curvature of the loss, and the loss at the point where it was measured."""

    # One for each output, or one for all.
    blocks: Array
    sampled: bool
    loss: float
    # The fit's own latest measurements at that time.
    seen: list[Array | None]


def _loss(solution: Solution) -> float:
    return sum(sum(iterate.point.sums.loss.tolist()) for iterate in solution.iterates)


def _latest(solution: Solution) -> list[Array | None]:
    curvatures = (iterate.curvature for iterate in solution.iterates)
    return [
        curvature.measured.blocks if curvature and curvature.whole else None
        for curvature in curvatures
    ]


def _measured(solution: Solution, afresh: bool) -> _Measured:
    """The fit's own curvature, unless it lacks columns or is wanted `afresh`."""
    width, parts, sampled = solution.design.width, [], False
    for problem, iterate in zip(solution.problems, solution.iterates, strict=True):
        curvature = iterate.curvature
        if afresh or curvature is None or not curvature.whole:
            planner, hessian = Planner(problem), Hessian.at(problem, iterate.point)
            plan = planner.sampled(planner.everything, planner.step_cost)
            plan = planner.class_blocks() if problem.group > 1 else plan
            curvature = hessian.curvature(plan, problem.penalty.l2, damped=True)
        blocks, sampled = curvature.measured.blocks, sampled or curvature.damping > 0
        if curvature.plan.coupled:
            # Without the stiffening of the common shift, the blocks of a row sum to zero.
            stiffening = blocks[0, :width].reshape(width, -1, width).mean(axis=1)
            blocks = own_blocks(blocks, width) - stiffening
        parts.append(blocks)
        if solution.design.settings.loss.quadratic:
            break
    return _Measured(np.concatenate(parts), sampled, _loss(solution), _latest(solution))


def _model(solution: Solution, measured: _Measured) -> Model:
    design, softmax = solution.design, solution.problems[0].group > 1
    loss, n, live = design.settings.loss, design.objective.effective_rows, design.live[:-1]
    blocks = n * (_SOFTMAX_CURVATURE if softmax else 1.0) * measured.blocks
    mass, coupling = blocks[:, -1:, -1:], blocks[:, :-1, -1:]
    hessian = blocks[:, :-1, :-1] - coupling * (coupling / mass).mT
    hessian *= live * live[:, None]
    points = [iterate.point for iterate in solution.iterates]
    w = np.concatenate([point.x[:, :-1] for point in points])
    gradient = n * np.concatenate([point.sums.gradient for point in points])
    gradient = gradient[:, :-1] - gradient[:, -1:] * (coupling / mass)[:, :, 0]
    pull = (hessian @ w[:, :, None])[:, :, 0] - gradient
    deviance = 2 * n * np.concatenate([point.sums.loss for point in points])
    if not softmax:
        deviance = deviance + np.vecdot(pull - gradient, w)
    squares = np.maximum(hessian.diagonal(0, 1, 2).sum(axis=0), 0.0)
    total = (
        mass.sum()
        if design.settings.fit_intercept
        else n * len(mass) * solution.problems[0].stiffness
    )
    # Where an outlier's curvature has worn away, rounding may have taken what is left.
    variance = squares / total + 1e-15 * design.variance[:-1]
    discount, calibrated = _SOFTMAX_DISCOUNT if softmax else 1.0, loss.evaluate is logistic
    return Model(
        hessian,
        pull,
        deviance,
        variance,
        n,
        discount,
        calibrated,
        _SAMPLE_NOISE * (measured.sampled and design.width > NARROW),
    )


def _spectrum(model: Model, precision: Array) -> tuple[Array, Array]:
    """In a prior's units: the curvatures by output, and the squared pulls along them."""
    held = precision > 0
    hessian, pull = model.hessian, model.pull
    if not held.all():  # Exempt columns are eliminated, as the intercept was.
        shares = np.linalg.pinv(hessian[:, ~held][:, :, ~held], hermitian=True) @ hessian[:, ~held]
        pull = (pull - (pull[:, None, ~held] @ shares)[:, 0])[:, held]
        hessian = (hessian - hessian[:, :, ~held] @ shares)[:, held][:, :, held]
    root = np.sqrt(precision[held])
    values, vectors = np.linalg.eigh(hessian / root / root[:, None])
    real = values > max(model.noise, 1e-15) * values[:, -1:]
    squares = ((pull / root)[:, None] @ vectors)[:, 0] ** 2 * real
    return np.broadcast_to(values * real, squares.shape), squares


def _best_strength(model: Model, units: Array) -> tuple[float, tuple[float, float]]:
    """The peak of the evidence, and the range of the strengths that were tried."""
    values, squares = _spectrum(model, units)
    grid = _GRID * (values.mean() or 1.0)
    explained = np.vecdot(squares, 1 / (values[: len(model.hessian)] + grid[:, None, None]))
    complexity = np.log1p(values[: len(model.hessian)].ravel() / grid[:, None]).sum(axis=1)
    fit = (
        explained if model.calibrated else -(model.n_rows - 1) * np.log(model.dispersion(explained))
    )
    evidence = fit.sum(axis=1) - model.discount * len(values) / len(model.hessian) * complexity
    # Of equal peaks, the strongest penalty.
    return float(grid[::-1][evidence[::-1].argmax()]), (grid[0], grid[-1])


def _posterior(model: Model, precision: Array) -> tuple[Array, Array]:
    """The best weights under a prior, and their covariance."""
    diagonal = model.hessian.diagonal(0, 1, 2) + precision
    unit = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
    scaling = unit[:, :, None] * unit[:, None]
    standard = model.hessian * scaling
    standard.reshape(len(standard), -1)[:, :: len(precision) + 1] = 1 + max(model.noise, 1e-15)
    covariance = np.linalg.inv(standard) * scaling
    return (covariance @ model.pull[:, :, None])[:, :, 0], covariance


def _updated(model: Model, prior: Prior) -> Prior:
    """One of MacKay's updates."""
    precision, outputs = prior.precision, len(model.pull)
    w, covariance = _posterior(model, precision)
    dispersion = model.dispersion(np.vecdot(w, model.pull))[:, None]
    determined = np.clip(1 - precision * covariance.diagonal(0, 1, 2), 0.0, 1.0) * (precision > 0)
    determined = model.discount * outputs * determined.mean(axis=0)
    sizes = prior.strength * prior.units * (w * w / dispersion).sum(axis=0)
    factors = (_FREEDOM + determined) / (_FREEDOM + sizes) if prior.by_column else prior.factors
    change = min(max(determined.sum() / (sizes @ factors + 1e-300), 1 / _MAX_CHANGE), _MAX_CHANGE)
    least, most = prior.limits or (0.0, np.inf)
    return prior._replace(strength=min(max(prior.strength * change, least), most), factors=factors)


def _cross_validated(model: Model, prior: Prior) -> Prior:
    """For least squares: half way to the strength that generalised cross-validation prefers.

    The evidence trusts the prior, and penalises too much where weak directions carry signal.
    """
    values, squares = _spectrum(model, prior.precision)
    grid = _GCV_GRID[:, None]
    shrunk = 1 / (values[0] + grid)
    explained = ((values[0] + 2 * grid) * shrunk**2) @ squares.T
    exempt = len(prior.units) - values.shape[1]
    left = model.n_rows - _GCV_CAUTION * (1 + exempt + shrunk @ values[0])
    scores = np.log(model.dispersion(explained)).mean(axis=1) - 2 * np.log(np.maximum(left, 1e-9))
    return prior._replace(
        strength=prior.strength * float(_GCV_GRID[::-1][scores[::-1].argmin()]) ** 0.5
    )


def _differs(solution: Solution, precision: Array) -> bool:
    """Whether a precision is worth adopting in place of a solution's own."""
    squares = (solution.x[:, :-1] ** 2).sum(axis=0)
    old = solution.design.objective.effective_rows * solution.problems[0].penalty.l2[:-1]
    return bool(np.abs(precision - old) @ squares > _NOTICEABLE * (old @ squares))


def _revised(solution: Solution, measured: _Measured, prior: Prior) -> Prior:
    """The prior that the evidence at a solution points to."""
    design, model = solution.design, _model(solution, measured)
    quadratic, by_column = design.settings.loss.quadratic, prior.by_column
    if by_column:
        collinearity = prior.collinearity
        if collinearity is None:
            collinearity = scales.collinearity(model.hessian.sum(axis=0), model.noise)
        units = scales.squared_units(design, model.variance / collinearity)
        prior = prior._replace(units=units, collinearity=collinearity)
    if prior.limits is None:
        strength, limits = _best_strength(model, prior.units)
        prior = prior._replace(strength=strength, limits=limits)
        if not by_column:  # The peak is all there is to find.
            return _cross_validated(model, prior) if quadratic else prior
    for _ in range(_QUADRATIC_UPDATES if quadratic and by_column else _UPDATES):
        prior = _updated(model, prior)
    return _cross_validated(model, prior) if quadratic else prior


def rounds_under_evidence(
    problems: list[Problem], start: Array | None, by_column: bool
) -> Iterator[tuple[Settings, Solution]]:
    """The rounds of a fit, with their penalties. Unless `by_column`, the scales are given."""
    design = problems[0].design
    settings, n = design.settings, design.objective.effective_rows

    def adopt(prior: Prior) -> Penalty:
        scale = np.sqrt(prior.units * prior.factors) if by_column else settings.penalty_scale
        design.settings = settings.with_penalty(prior.strength / n, scale)
        return Penalty.of(design.settings, design.width - 1)

    variance, outlying = design.variance[:-1], False
    if by_column and not settings.loss.quadratic:
        # Until steps have worn away the curvature of outliers, it would mislead the evidence.
        variance = np.minimum(variance, scales.outlier_free_variance(design, design.everything))
        outlying = bool((variance < design.variance[:-1]).any())
    given = settings.penalty_scale
    units = scales.squared_units(design, variance) if by_column or given is None else given**2
    prior = Prior(1.0, units, np.ones(len(units)), None, by_column)
    penalty = adopt(prior)
    solutions = rounds([problem._replace(penalty=penalty) for problem in problems], start)
    solution, measured, revisions = next(solutions), None, 0
    for solution in solutions if outlying else ():
        yield design.settings, solution
    while revisions < _MAX_REVISIONS and (units * design.live[:-1]).any():
        scale = 1.0 if settings.loss.evaluate is logistic else solution.objective
        near = solution.on_all_rows and n * solution.gap * solution.objective < _NEAR * scale
        near = near or ((outlying or revisions > 0) and not solution.step_size)
        if measured is None or any(map(operator.is_not, measured.seen, _latest(solution))):
            measured = _measured(solution, afresh=outlying and not measured)
        elif not near:
            solution = next(solutions)
            yield design.settings, solution
            continue
        elif abs(_loss(solution) - measured.loss) > _STALE * measured.loss:
            measured = _measured(solution, afresh=not settings.loss.quadratic)
        prior, revisions = _revised(solution, measured, prior), revisions + 1
        if revisions == 1 or _differs(solution, prior.precision):
            solutions = resumed(solution, adopt(prior))
            solution = next(solutions)
        elif near:
            break
        if design.summary:  # Its model is exact, so there is no more to learn.
            break
        solution = next(solutions, solution._replace(step_size=0.0))
        yield design.settings, solution
    yield design.settings, solution._replace(step_size=0.0)
    yield from ((design.settings, solution) for solution in solutions)
