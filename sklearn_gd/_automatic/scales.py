"""The unit in which each column's weight is penalised, so that raw columns need no scaler."""

from typing import Any

import numpy as np

from .._curvature.plans import Planner
from .._data import Block
from .._kernels.compiler import Array
from .._problem.centred import split_outputs
from .._problem.design import Design
from .._problem.objective import Objective
from .._problem.penalty import Penalty

# A standard deviation would let a rare dummy take a huge weight, and its own unit would hold
# it too firmly. So the variance is divided by the share of non-zeros to this power.
_RARITY = 0.5
# A column is measured by what it adds to the others, once that is this many times less than
# the typical column adds: two timestamps then count in units of their difference.
_COLLINEAR = 1000.0
# An eigenvalue below this share of the largest is the rounding error of a zero.
_NULL = 1e-14
# Outliers and collinearity are looked for in a sample of so many rows and heavy columns.
_ROWS, _COLUMNS = 4096, 256
# Values are clipped at so many typical deviations from their median.
_FENCE = 8.0
# In data this sparse, as text is, rare columns within this factor in size share one unit.
_SPARSE, _ALIKE = 0.05, 10.0


def squared_units(design: Design, variance: Array) -> Array:
    """The squared scales of columns with these variances; 1 for a constant column."""
    return np.where(design.live[:-1], variance / design.density**_RARITY, 1.0)


def collinearity(covariance: Array, noise: float = 0.0) -> Array:
    """By how much to divide each column's variance, for being nearly a sum of the others.

    Exact sums are left alone. `noise` is the relative error of the entries.
    """
    deviation = np.sqrt(covariance.diagonal()) + np.finfo(float).tiny
    values, vectors = np.linalg.eigh(covariance / deviation / deviation[:, None])
    real = values > max(_NULL, noise) * values[-1]
    inflation = np.maximum(vectors[:, real] ** 2 @ (1 / values[real]), 1.0)
    inflation /= np.sort(inflation)[(len(inflation) - 1) // 2]
    return np.where(inflation > _COLLINEAR, inflation, 1.0)


def _sample(block: Block, tiles: range, columns: Array) -> tuple[Any, ...]:
    rows = block.indices(tiles)
    X = block.X[rows[block.weights_of(rows) > 0]][:, columns]
    return ([X.toarray() if block.sparse else X],)


def _without_outliers(sample: Array) -> Array:
    """The sample about its medians, clipped. Most of a column's values may be one and the same."""
    deviations = sample - np.median(sample, axis=0)
    sizes = np.sort(np.abs(deviations), axis=0)
    middle = len(sizes) - 1 - np.count_nonzero(sizes, axis=0) // 2
    fence = _FENCE * sizes[middle, np.arange(sizes.shape[1])]
    return np.clip(deviations, -fence, fence)


def of_columns(objective: Objective, seed: int) -> Array:
    """Scales from the columns alone."""
    design = Design(objective, seed)
    problem = split_outputs(
        design, Penalty.of(design.settings.with_penalty(0.0, None), design.width - 1)
    )[0]
    variance, density, live = design.variance[:-1].copy(), design.density, design.live[:-1]
    heavy = Planner(problem).heaviest(_COLUMNS)
    (parts,) = design.data.total(_sample, heavy, every=max(design.n_rows // _ROWS, 1), seed=seed)
    sample = np.concatenate(parts, dtype=float)
    if design.settings.fit_intercept and len(sample):
        clipped = _without_outliers(sample).var(axis=0)
        variance[heavy] = np.where(
            clipped > 0, np.minimum(clipped, variance[heavy]), variance[heavy]
        )
        sample -= sample.mean(axis=0)
    if len(sample) > 2 * len(heavy):
        variance[heavy] /= collinearity(sample.T @ sample)
    if not live.any() or density[live].mean() > _SPARSE:
        return np.sqrt(squared_units(design, variance))
    sizes = np.sqrt(variance / density)
    typical = np.median(sizes[live])
    alike = (density < 1 / 2) & (sizes < _ALIKE * typical) & (typical < _ALIKE * sizes)
    return np.where(alike | ~live, 1.0, sizes / typical)
