"""Learning one chunk: the minimum of its loss plus the memory, for each form of memory."""

import math

import numpy as np
from scipy.linalg import blas

from .._curvature.conjugate import solve_by_products
from .._data import Block
from .._data.block import NO_MATRIX
from .._kernels import stream_diagonal, stream_matrix, stream_root
from .._kernels.compiler import Array
from .._kernels.quadratic import solve_smooth, solve_sparse
from .._problem.objective import NotFiniteError
from . import bordered
from .chunk import Chunk
from .quadratics import Bordered, Quadratic, Root, Separable, Whole

# Above so many multiply-adds for each Newton step, conjugate gradients repay their Python.
_NEWTON_WORK = 2**26
# Up to this width, a ridge is folded into a copy of the factor at every call.
_REFOLDED_COLUMNS = 256
# A preconditioner serves while no column's ridge has changed by more than this factor.
_STALE_RIDGE = 4.0
_RIDGE_TOLERANCE = 1e-9


def absorb(chunk: Chunk, model: Array, quadratic: Quadratic) -> Quadratic:
    """Overwrite `model`, and return the quadratic with the chunk in it."""
    if isinstance(quadratic, Root):
        return _with_root(chunk, model, quadratic)
    if isinstance(quadratic, Whole):
        return _with_matrix(chunk, model, quadratic)
    if isinstance(quadratic, Separable):
        return _row_by_row(chunk, model, quadratic)
    total = bordered.absorb(chunk, model, quadratic)
    _require_finite(model.sum() + total.diagonal.sum())
    return total


def _require_finite(check: float) -> None:
    if not math.isfinite(check):
        raise NotFiniteError


def _dense(block: Block) -> Array:
    return block.X if block.layout == "C_float64" else block.dense()


def _with_matrix(chunk: Chunk, model: Array, old: Whole) -> Whole:
    block, targets, weights, rule, levels, table, shapes, evaluate = chunk
    (k, width), size, constrained = model.shape, old.hessian.shape[1], rule.positive or rule.l1 > 0
    if size == width and k * size**2 * (len(weights) + size / 3) > _NEWTON_WORK and not constrained:
        total = absorb(chunk, model, old.bordered())
        assert isinstance(total, Bordered)
        return Whole(total.centre, total.gradient, total.rows)
    centre, gradient, hessian = old.centre.copy(), old.gradient.copy(), old.hessian.copy()
    spare = np.empty(stream_matrix.matrix_scratch(len(weights), width, rule.group, size))
    learn = stream_matrix.absorb_batch("", evaluate, solve_sparse if constrained else solve_smooth)
    opened = _dense(block), targets, weights, tuple(rule), levels, table, shapes
    _require_finite(learn(*opened, model, centre, gradient, hessian, spare))
    return Whole(centre, gradient, hessian)


def _with_root(chunk: Chunk, model: Array, old: Root) -> Root:
    block, targets, weights, rule, _, table, _, _ = chunk
    centre, factor, ballast = old.centre.copy(), old.factor.copy(), old.ballast.copy()
    constrained, opened = (
        rule.positive or rule.l1 > 0,
        (_dense(block), targets, weights, tuple(rule)),
    )
    spare = np.empty(stream_root.root_scratch(len(model), len(centre), constrained))
    iterative = rule.l2 > 0 and not constrained and len(centre) > _REFOLDED_COLUMNS
    learn = stream_root.absorb_squares("", constrained)
    if iterative and len(old.ridge):
        ridge, new_ridge = old.ridge * rule.decay, chunk.terms.l2[:-1]
        if (np.maximum(ridge, new_ridge) <= _STALE_RIDGE * np.minimum(ridge, new_ridge)).all():
            penalised, copies = old.preconditioner.copy(), (model.copy(), centre.copy())
            learn(*opened, table, *copies, penalised, ballast.copy(), NO_MATRIX, False, spare)
            learn(*opened, table, model, centre, factor, ballast, NO_MATRIX, False, spare)
            new = Root(centre, factor, ballast, rule.weight, penalised, ridge)
            _solve_ridge(new, new_ridge, model)
            return new
    penalised = np.empty(factor.shape) if rule.l2 > 0 and not constrained else NO_MATRIX
    _require_finite(learn(*opened, table, model, centre, factor, ballast, penalised, True, spare))
    if iterative:
        return Root(centre, factor, ballast, rule.weight, penalised, chunk.terms.l2[:-1].copy())
    return Root(centre, factor, ballast, rule.weight)


def _solve_ridge(root: Root, ridge: Array, model: Array) -> None:
    """Move the model, and the residuals of a new factor, to the optimum, at d^2 a product."""
    d = len(ridge)
    upper, penalised = root.factor[:d].T, root.preconditioner[:d].T
    # A column that has always been zero has no pivot, and no gradient either.
    dead = np.flatnonzero(penalised.diagonal() == 0)
    penalised[dead, dead] = 1.0

    def multiply(step: Array) -> Array:
        return blas.dtrmv(upper, blas.dtrmv(upper, step), trans=1) + ridge * step

    def precondition(gradient: Array) -> Array:
        return blas.dtrsv(penalised, blas.dtrsv(penalised, gradient, trans=1))

    for output, residuals in zip(model, root.factor[d:], strict=True):
        pull = blas.dtrmv(upper, residuals, trans=1) - ridge * output[:-1]
        step, _ = solve_by_products(multiply, precondition, pull, _RIDGE_TOLERANCE)
        output += np.append(step, -step @ root.centre)
        residuals -= blas.dtrmv(upper, step)
    penalised[dead, dead] = 0.0
    _require_finite(model.sum())


def _row_by_row(chunk: Chunk, model: Array, old: Separable) -> Separable:
    block, targets, weights, rule, levels, table, shapes, evaluate = chunk
    centre, gradient, diagonal = old.centre, old.gradient.copy(), old.diagonal.copy()
    if centred := centre.any():
        # Steps for each weight cannot otherwise tell a column's offset from the intercept.
        X, late = bordered.centred_where_full(block, centre)
        block, centre = Block(X), centre - late
        model[:, -1] += model[:, :-1] @ centre
    spare = np.empty(stream_diagonal.diagonal_scratch(*model.shape))
    learn = stream_diagonal.absorb_rows(block.layout, evaluate)
    opened = block.rows, targets, weights, tuple(rule), levels, table, shapes
    _require_finite(learn(*opened, model, gradient, diagonal, spare))
    if centred:
        model[:, -1] -= model[:, :-1] @ centre
    return Separable(centre, gradient, diagonal)
