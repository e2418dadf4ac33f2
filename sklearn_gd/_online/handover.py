"""What a full fit leaves, so that a stream can treat its rows as already seen."""

import math

import numpy as np

from .._curvature.hessian import Hessian
from .._curvature.plans import Planner, dense_row_cost, pass_cost
from .._curvature.structure import Curvature, own_blocks
from .._data import Block
from .._kernels import stream
from .._kernels.class_sums import FEWEST_ROWS
from .._kernels.compiler import Array
from .._problem.centred import Point, Problem
from .._problem.design import Design
from .._problem.objective import Outputs
from . import forms
from .memory import Choice, Fitted, Memory, Tally
from .pools import MARGIN_LOSSES, Pools
from .quadratics import Quadratic, Separable, Whole, spread

# A fit keeps smaller matrices than a stream, as most fitted models never learn more.
_MAX_ENTRIES = 2**21
# The classes' moments come from about so many rows, or so many for each class.
_SAMPLE_ROWS, _ROWS_PER_CLASS = 1500, 100
# They are kept if they cost at most a pass, plus this much, which is hardly felt.
_UNFELT_COST = 2e8
# Least squares goes on exactly if its matrix costs no more than so many passes.
_EXACT_PASSES = 32
# A stream rounds a kink off over about this share of the first errors.
_ROUNDING = 1 / 256


def _curvature(problem: Problem, point: Point, known: Curvature | None) -> Array:
    """A stack of matrices, or else a diagonal, with an entry for each of the problem's outputs."""
    design, k = problem.design, len(problem.columns)
    loss, planner = design.settings.loss, Planner(problem)
    small = len(design.objective.outputs.columns) * design.width**2 <= _MAX_ENTRIES
    if loss.quadratic and small and not (known and known.whole and known.plan.stride == 1):
        exact = planner.exact(_EXACT_PASSES * pass_cost(design.objective, k))
        if not exact.bordered:
            known = Hessian.of_columns(problem).curvature(exact, problem.penalty.l2)
    if known is None or (loss.piecewise and problem.first_smoothing):
        stage = problem._replace(smoothing=_ROUNDING * problem.first_smoothing)
        plan = small and planner.whole(np.inf, planner.step_cost)
        known = Hessian.at(stage, point, 0.1).curvature(
            plan or planner.bordered(0), problem.penalty.l2, damped=True
        )
    blocks = known.measured.blocks
    if known.whole and small:
        return np.broadcast_to(blocks, (k, *blocks.shape[1:])) if loss.quadratic else blocks
    heavy = blocks.diagonal(axis1=1, axis2=2).reshape(-1, len(known.plan.heavy) + 1)
    diagonal = known.measured.diagonal
    diagonal = heavy[:, -1:] * design.variance if diagonal is None else diagonal.copy()
    diagonal[:, known.places] = heavy
    return np.broadcast_to(diagonal * design.live, (k, design.width))


def _sample(block: Block, tiles: range, stride: int) -> tuple[list[Block]]:
    return ([block.take(np.arange(tiles.start + -tiles.start % stride, tiles.stop, stride))],)


def _pools(design: Design, k: int) -> Pools | None:
    """The classes' moments, from an even sample; None unless it has a few rows of each."""
    outputs, d, n_classes = design.objective.outputs, design.width - 1, max(k, 2)
    if outputs.evaluate not in MARGIN_LOSSES or n_classes * d * d > _MAX_ENTRIES:
        return None
    stride = design.data.n_rows // max(_SAMPLE_ROWS, _ROWS_PER_CLASS * n_classes) | 1
    budget = pass_cost(design.objective, k) + _UNFELT_COST
    if design.data.n_rows / stride * dense_row_cost(d) > budget:
        return None
    (blocks,) = design.data.total(_sample, stride, effort=0)
    if not blocks[0].labelled:
        return None
    pools = Pools.empty(n_classes, d, covering=True)
    typical = design.magnitude[:-1] / np.sqrt(design.density)
    for block in filter(lambda block: block.n_rows, blocks):
        pools = pools.added(block, stride * block.weights_of(slice(None)), typical, 1.0, 0.0)[0]
    if not (pools.by_class() >= [[1e-280], [FEWEST_ROWS]]).all():
        return None
    return pools.without_rows().anchored()


def memory_of_fit(
    problems: list[Problem],
    model: Array,
    columns: Array | None,
    known: list[tuple[Point, Curvature | None]] | None,
) -> Fitted:
    """`model` has these `columns` of the whole one. `known` is what the fit found there."""
    design, penalty, group = problems[0].design, problems[0].penalty, problems[0].group
    first, x = design.objective.outputs.columns[0], design.centred(model)
    weight, count, _ = design.objective.targets
    levels, gradient = np.zeros((len(x), 2)), np.empty(x.shape)
    parts = []
    for index, problem in enumerate(problems):
        places = problem.columns - first
        point, measured = known[index] if known else (problem.evaluate(x[places]), None)
        # The gradient that makes x the optimum, so that the stream starts at rest.
        gradient[places] = point.sums.gradient - penalty.least_subgradient(point.gradient, point.x)
        levels[places[::group]] = np.column_stack([point.sums.loss, point.sums.squared_slope])
        parts.append(_curvature(problem, point, measured))
    if any(part.ndim == 2 for part in parts):
        parts = [
            part if part.ndim == 2 else own_blocks(part, design.width).diagonal(0, 1, 2)
            for part in parts
        ]
    elif sum(part.size for part in parts) > _MAX_ENTRIES:
        parts = [own_blocks(part, design.width) for part in parts]
    curvature = np.concatenate(parts)
    if len(problems) > 1:
        curvature = curvature[np.argsort(np.concatenate([part.columns for part in problems]))]
    if curvature.ndim == 3 and not design.all_live:
        curvature *= np.resize(design.live, curvature.shape[1])
    settings = design.settings
    return Fitted(
        columns=np.arange(design.width) if columns is None else columns,
        tally=Tally(float(weight), float(count), float(count)),
        levels=levels,
        centre=design.centre,
        variance=design.variance[:-1],
        density=design.density,
        gradient=weight * gradient,
        curvature=weight * curvature,
        pools=_pools(design, len(x)),
        choice=Choice(settings.alpha * weight, False, settings.penalty_scale, math.inf),
    )


def _profile(fit: Fitted) -> Array:
    """With the root mean square of each column's non-zeros as their typical magnitude."""
    rows, square, density = fit.tally.seen, fit.variance + fit.centre**2, fit.density
    used = rows * density * (square > 0)
    scatter = rows * (fit.variance - fit.centre**2 * (1 / density - 1)).clip(min=0)
    logs = used * np.log(np.where(square > 0, square / density, 1.0)) / 2
    return np.array(stream.Profile(used, fit.centre / density, scatter, used, logs))


def resumed(fit: Fitted, outputs: Outputs, d: int, sparse: bool) -> Memory:
    """A stream's memory from a fit's, which leaves out unused columns."""
    used, curvature, pools = fit.columns.astype(np.int64), fit.curvature, fit.pools
    (k, count), profile = fit.gradient.shape, _profile(fit)
    covering = forms.covers_all(outputs, d, sparse or count <= d)
    if not covering:
        places, width = np.arange(count), count
    else:
        places, width = used, d + 1
        pools = pools and pools.widened(used, d)
    centre, gradient = spread(fit.centre, places, width - 1), spread(fit.gradient, places, width)
    if curvature.ndim == 2:
        quadratic: Quadratic = Separable(
            centre, gradient, spread(curvature, places, width)
        ).bordered()
    else:
        blocks = curvature.shape[1] // count
        entries = np.add.outer(np.arange(blocks) * width, places).ravel()
        hessian = np.zeros((len(curvature), blocks * width, blocks * width))
        hessian[:, entries[:, None], entries] = curvature
        quadratic = Whole(centre, gradient, hessian)
        if covering and forms.has_root(outputs, d, sparse):
            quadratic = quadratic.root(fit.tally.weight)
        elif not (covering and forms.block_size(k, width, outputs.group)):
            quadratic = quadratic.bordered()
    columns, profile = None if covering else used, spread(profile, places, width - 1)
    choice = fit.choice
    if choice and choice.scales is not None and len(choice.scales) < d:
        scales = np.ones(d)
        scales[used[:-1]] = choice.scales
        choice = choice._replace(scales=scales)
    return Memory(columns, fit.tally, fit.levels, profile, quadratic, pools, choice, True)
