"""Smaller objectives with the same optimum."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from .._data import Block, Dataset, InMemory
from .._kernels.compiler import Array
from .._problem.centred import Problem
from .._problem.objective import Objective

# The row space is worth its factorisation from so many columns, and so many for each row.
_MIN_COLUMNS, _COLUMNS_PER_ROW = 256, 1.25
# It may cost so many multiply-adds for each stored entry, plus a number that is never felt.
_MAX_ROWS, _UNFELT_COST = 4096, 2**31
# Distributed rows are brought together only up to this many entries: 512 MB.
_MAX_GATHERED = 2**26
# A direction this much smaller than the largest is the rounding error of a repeated row.
_NOISE = 1e-14
# The panel of LAPACK's blocked QR.
_PANEL = 64


class Reduction(NamedTuple):
    objective: Objective
    # From a model of the original objective to one of this, and back.
    contract: Callable[[Array], Array]
    expand: Callable[[Array], Array]
    # The original's model columns that this one's are, if they are any.
    columns: Array | None

    def start(self, problem: Problem, model: Array | None) -> Array | None:
        """A model of the original objective, as a start for the problems of this one."""
        if model is None:
            return None
        x = problem.design.centred(self.contract(model))
        # Of the models that a softmax cannot tell apart, the penalty prefers this one.
        return x - x.mean(axis=0) if problem.group > 1 and not problem.penalty.constrained else x

    def for_all_columns(self, scale: Array) -> Array:
        """The scales of the original's columns, from those that are kept; 1 for the rest."""
        kept, whole = self.expand(np.array([np.ones(len(scale) + 1), np.append(scale, 0)]))[:, :-1]
        return np.where(kept, whole, 1.0)


def _unchanged(model: Array) -> Array:
    return model


def reduced(objective: Objective) -> Reduction:
    """Leave out empty columns; then, with few rows, all that lies outside their span."""
    first = without_empty_columns(objective)
    if not _suits_row_space(first.objective):
        return first
    second = _in_row_space(first.objective)
    return Reduction(
        second.objective,
        lambda model: second.contract(first.contract(model)),
        lambda model: first.expand(second.expand(model)),
        None,
    )


def _with_scale(objective: Objective, scale: Array | None, data: Dataset) -> Objective:
    settings = dataclasses.replace(objective.settings, penalty_scale=scale)
    return Objective(data, settings, objective.outputs)


def _select_columns(block: Block, position: int, columns: Array) -> Block:
    return block.replace(X=sparse.csr_array(block.X)[:, columns])


def without_empty_columns(objective: Objective) -> Reduction:
    """Most hashed columns are never used."""
    data, scale = objective.data, objective.settings.penalty_scale
    used = np.arange(0) if data.dense else np.flatnonzero(objective.moments[1])
    if not 0 < 2 * len(used) < data.n_features:
        return Reduction(objective, _unchanged, _unchanged, np.arange(data.n_features + 1))
    fewer = data.transform(_select_columns, used, n_features=len(used))
    narrow = _with_scale(objective, None if scale is None else scale[used], fewer)
    centre, variance = objective.moments
    narrow.moments, narrow.targets = (centre[used], variance[used]), objective.targets
    kept = np.append(used, data.n_features)

    def expand(model: Array) -> Array:
        whole = np.zeros((len(model), data.n_features + 1))
        whole[:, kept] = model
        return whole

    return Reduction(narrow, lambda model: model[:, kept], expand, kept)


def _suits_row_space(objective: Objective) -> bool:
    data, n, d = objective.data, objective.targets[1], objective.data.n_features
    if objective.settings.constrained or d < max(_MIN_COLUMNS, _COLUMNS_PER_ROW * n) or n < 2:
        return False
    affordable = n * n * d <= _UNFELT_COST + _MAX_ROWS * data.size * data.dense
    return affordable and (data.block is not None or data.n_rows * d <= _MAX_GATHERED)


def _in_row_space(objective: Objective) -> Reduction:
    """The weights of least norm, as those under L2, lie in the span of the rows.

    So the rows are written in an orthonormal basis of it. Exempt columns stay as they are.
    """
    settings, (_, variance), block = (
        objective.settings,
        objective.moments,
        objective.data.gathered(),
    )
    if len(block.weights):
        block = block.take(np.flatnonzero(block.weights))
    scale = settings.penalty_scale if settings.l2 else None
    scale = np.ones(len(variance)) if scale is None else scale
    exempt, rest = np.flatnonzero(scale == 0), np.flatnonzero((scale > 0) & (variance > 0))
    if len(rest) < block.n_rows:
        return Reduction(objective, _unchanged, _unchanged, None)
    # With the largest first, Householder reflections keep the digits of the small columns.
    rest = rest[np.argsort(-variance[rest] / scale[rest] ** 2, kind="stable")]
    first, origin = int(settings.fit_intercept), block.X[0, rest] * settings.fit_intercept
    rows = block.X[first:].take(rest, axis=1)
    rows -= origin
    rows /= scale[rest]
    reflections, panels, _ = lapack.dgeqrt(min(_PANEL, len(rows)), rows.T, overwrite_a=True)
    features = np.zeros((block.n_rows, len(rows)))
    features[first:] = np.triu(reflections[: len(rows)]).T
    sizes = np.abs(features).max(axis=0)
    features *= sizes > _NOISE * sizes.max()
    data = InMemory(block.replace(X=np.hstack([features, block.X[:, exempt]])), settings.n_jobs)
    narrow = _with_scale(objective, np.repeat([1.0, 0.0], [len(rows), len(exempt)]), data)

    def rotated(coef: Array, transpose: str) -> Array:
        return lapack.dgemqrt(reflections, panels, coef.T, trans=transpose)[0].T

    def contract(model: Array) -> Array:
        coef, intercept = model[:, rest], model[:, -1] + model[:, rest] @ origin
        return np.column_stack(
            [rotated(coef * scale[rest], "T")[:, : len(rows)], model[:, exempt], intercept]
        )

    def expand(model: Array) -> Array:
        padded, whole = np.zeros((len(model), len(rest))), np.zeros((len(model), len(scale) + 1))
        padded[:, : len(rows)], whole[:, exempt] = model[:, : len(rows)], model[:, len(rows) : -1]
        whole[:, rest] = rotated(padded, "N") / scale[rest]
        whole[:, -1] = model[:, -1] - whole[:, rest] @ origin
        return whole

    return Reduction(narrow, contract, expand, None)
