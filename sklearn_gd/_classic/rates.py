"""Learning rates at which the classic updates are stable."""

import math
from typing import Any, NoReturn

import numpy as np

from .._data import Block, tasks
from .._kernels.compiler import Array
from .._kernels.losses import squared
from .._problem.exceptions import DivergenceError
from .._problem.objective import NotFiniteError, Objective, Outputs
from .._problem.settings import Settings

# These move each weight by about eta a step, whatever the gradient.
_NORMALISED = ("adagrad", "adam")


def _stiffness(block: Block, rows: Array | slice, settings: Settings) -> Array | float:
    """The curvature of each row's loss on the way from zero to a good fit."""
    if settings.loss.domain:
        return np.maximum(block.y[rows].max(axis=1), 1.0)
    return settings.loss.stiffness


@np.errstate(all="ignore")
def row_curvatures(block: Block, settings: Settings) -> Array:
    """The largest curvature of each row's weighted loss, in any direction."""
    norms, rows = tasks.squared_norms(block, block.tiles) + settings.fit_intercept, slice(None)
    return norms * block.weights_of(rows) * _stiffness(block, rows, settings)


def _stiffest(block: Block, tiles: range, settings: Settings) -> tuple[Any, ...]:
    rows = block.indices(tiles)
    rows = rows[block.weights_of(rows) > 0]
    return ([float(np.max(_stiffness(block, rows, settings), initial=0.0))],)


def _mean_curvature(objective: Objective) -> float:
    """The top eigenvalue of the mean of x x', by power iteration, times the stiffness."""
    data, settings = objective.data, objective.settings
    centre, variance = objective.moments
    # The gradient of squared error against zero targets is that matrix times the model.
    single = Outputs(squared, np.zeros(1, np.int64), 1)
    product = Objective(data.transform(_without_targets), settings, single)
    # An irregular start is orthogonal to no eigenvector that matters.
    irregular = 1.5 + np.sin(np.arange(len(centre) + 1.0) ** 2)
    scale = np.append(np.copysign(np.sqrt(variance + centre**2), centre), settings.fit_intercept)
    vector, value = (irregular * scale)[None], 0.0
    for _ in range(12):
        if length := np.linalg.norm(vector):
            vector = product.sums_at((vector / length)[None], with_gradient=True).gradient
            value = float(np.linalg.norm(vector))
    return value * max(data.total(_stiffest, settings, effort=0)[0])


def _without_targets(block: Block, position: int) -> Block:
    return Block(block.X, np.zeros((block.n_rows, 1)), block.weights)


def rate_for(curvature: Any, settings: Settings) -> Any:
    """A rate that suits the optimizer, given the curvature that one step meets."""
    scales = settings.penalty_scale
    largest_l2 = settings.l2 if scales is None else settings.l2 * scales.max() ** 2
    curvature = curvature + largest_l2 + 1e-300
    if settings.optimizer in _NORMALISED:
        return (1.0 if settings.optimizer == "adagrad" else 0.03) / np.sqrt(curvature)
    # The margin below the limit, 2 / curvature, also keeps the noise of "sgd" low.
    rate = (1.0 if settings.solver == "batch" else 0.25) / curvature
    return rate if settings.optimizer == "plain" else rate * (1 - settings.momentum)


def stable_rate(objective: Objective, block: Block | None) -> float:
    """A stable rate for full-batch steps, or for steps on the rows of `block`."""
    settings = objective.settings
    size = settings.batch_size
    curvature = _mean_curvature(objective) if block is None or size > 1 else 0.0
    if block is not None:
        worst = row_curvatures(block, settings).max()
        curvature += max(worst - curvature, 0.0) / size
    if not math.isfinite(curvature):
        raise NotFiniteError
    return float(rate_for(curvature, settings))


def has_diverged(settings: Settings, value: float, limit: float) -> bool:
    """Whether a loss is not finite, or has passed a positive limit by feeding on itself."""
    if not math.isfinite(value):
        return True
    # Errors feed on themselves only where the step grows with the error.
    return value > limit > 0 and not (settings.loss.bounded or settings.optimizer in _NORMALISED)


@np.errstate(all="ignore")
def diverged(objective: Objective, block: Block | None, eta: float, value: float) -> NoReturn:
    """Raise the error that names a stable rate."""
    stable = stable_rate(objective, block)
    # Rounding down keeps the advice stable.
    unit = 10.0 ** math.floor(math.log10(stable))
    raise DivergenceError(
        f"Gradient descent diverged at a learning rate of {eta:g}: the objective reached "
        f"{value:.3g}. On this data eta={math.floor(stable / unit) * unit:.0e} is stable. "
        "Scaling the columns allows a larger rate, and the default settings need none."
    )
