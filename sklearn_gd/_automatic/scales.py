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
# Outliers and collinearity are looked for in so many heavy columns, on samples of the rows.
_COLUMNS, _OUTLIER_ROWS, _ROWS_PER_COLUMN = 256, 512, 4
# A cell is an outlier beyond so many typical deviations from the median: a long tail is not,
# as new rows will have it too. Outliers count if they multiply the variance by this much, and
# are at most this share of the cells.
_FENCE, _DOMINANCE, _FEW = 500.0, 300.0, 0.05
# In data this sparse, as text is, columns within this factor in size share one unit.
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


def _rows(block: Block, tiles: range, columns: Array) -> tuple[Any, ...]:
    rows = block.indices(tiles)
    X = block.X[rows[block.weights_of(rows) > 0]][:, columns]
    return ([X.toarray() if block.sparse else X],)


def _sample(design: Design, columns: Array, n_rows: int) -> Array:
    every = max(design.n_rows // n_rows, 1)
    (parts,) = design.data.total(_rows, columns, every=every, seed=design.seed, effort=0)
    return np.concatenate(parts, dtype=float)


def outlier_free_variance(design: Design, columns: Array) -> Array:
    """The variance of each column that a few cells dominate, without those; else infinity."""
    variance = design.variance[columns]
    sample = np.sort(_sample(design, columns, _OUTLIER_ROWS).T)
    if not sample.size:
        return np.full(len(columns), np.inf)
    deviations = sample - sample[:, [sample.shape[1] // 2]] * design.settings.fit_intercept
    # Most of a column's values may be one and the same, so the typical size is that of the rest.
    sizes = np.sort(np.abs(deviations))
    middle = sizes.shape[1] - 1 - np.count_nonzero(sizes, axis=1) // 2
    fence = _FENCE * sizes[np.arange(len(sizes)), middle]
    outlying = sizes > fence[:, None]
    bulk = (np.where(outlying, 0.0, sizes) ** 2).mean(axis=1)
    dominated = (bulk > 0) & (_DOMINANCE * bulk < variance) & (outlying.mean(axis=1) <= _FEW)
    return np.where(dominated, bulk, np.inf)


def of_columns(objective: Objective, seed: int) -> Array:
    """Scales from the columns alone."""
    design = Design(objective, seed)
    unpenalised = Penalty.of(design.settings.with_penalty(0.0, None), design.width - 1)
    heavy = Planner(split_outputs(design, unpenalised)[0]).heaviest(_COLUMNS)
    variance, density, live = design.variance[:-1].copy(), design.density, design.live[:-1]
    variance[heavy] = np.minimum(variance[heavy], outlier_free_variance(design, heavy))
    sample = _sample(design, heavy, _ROWS_PER_COLUMN * len(heavy))
    if len(sample) > len(heavy) + 1:
        sample -= sample.mean(axis=0) * design.settings.fit_intercept
        variance[heavy] /= collinearity(sample.T @ sample * np.outer(live[heavy], live[heavy]))
    if not live.any() or density[live].mean() > _SPARSE:
        return np.sqrt(squared_units(design, variance))
    sizes = np.sqrt(variance / density)
    typical = np.median(sizes[heavy][live[heavy]])
    # A sample overstates the density of a rare column, which then only seems small.
    alike = (sizes < _ALIKE * typical) & ((density < _SPARSE) | (typical < _ALIKE * sizes))
    return np.where(alike | ~live, typical, sizes)
