"""What a full fit leaves, so that a stream can treat its rows as already seen."""

import numpy as np

from .._curvature.hessian import Hessian
from .._curvature.plans import Planner
from .._curvature.structure import Curvature, own_blocks
from .._kernels import stream
from .._kernels.compiler import Array
from .._problem.centred import Point, Problem
from .stream import MAX_FIT_ENTRIES, Memory

# A stream rounds a kink off over about this share of the first errors.
_ROUNDING = 1 / 256


def _curvature(problem: Problem, point: Point, known: Curvature | None) -> Array:
    """A stack of matrices, or else a diagonal, with an entry for each of the problem's outputs."""
    design, k = problem.design, len(problem.columns)
    loss, planner = design.settings.loss, Planner(problem)
    small = len(design.objective.outputs.columns) * design.width**2 <= MAX_FIT_ENTRIES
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


def memory_of_fit(
    problems: list[Problem],
    model: Array,
    columns: Array | None,
    known: list[tuple[Point, Curvature | None]] | None,
) -> Memory:
    """`model` has these `columns` of the whole one. `known` is what the fit found there."""
    design, penalty, group = problems[0].design, problems[0].penalty, problems[0].group
    first, x = design.objective.outputs.columns[0], design.centred(model)
    weight, count, _ = design.objective.targets
    tally, gradient = np.zeros(stream.LEVELS + 2 * len(x)), np.empty(x.shape)
    tally[[stream.WEIGHT, stream.COUNT, stream.FITTED]] = weight, count, 1
    parts = []
    for index, problem in enumerate(problems):
        own = problem.columns - first
        point, measured = known[index] if known else (problem.evaluate(x[own]), None)
        # The gradient that makes x the optimum, so that the stream starts at rest.
        gradient[own] = point.sums.gradient - penalty.least_subgradient(point.gradient, point.x)
        levels = tally[stream.LEVELS :].reshape(-1, 2)
        levels[own[::group], 0], levels[own[::group], 1] = point.sums.loss, point.sums.squared_slope
        parts.append(_curvature(problem, point, measured))
    if any(part.ndim == 2 for part in parts):
        parts = [
            part if part.ndim == 2 else own_blocks(part, design.width).diagonal(0, 1, 2)
            for part in parts
        ]
    elif sum(part.size for part in parts) > MAX_FIT_ENTRIES:
        parts = [own_blocks(part, design.width) for part in parts]
    curvature = np.concatenate(parts)
    if len(problems) > 1:
        curvature = curvature[np.argsort(np.concatenate([own.columns for own in problems]))]
    if curvature.ndim == 3 and not design.all_live:
        curvature *= np.resize(design.live, curvature.shape[1])
    return {
        "method": "fit",
        "columns": np.arange(design.width) if columns is None else columns,
        "moments": np.array([design.centre, design.variance[:-1]]),
        "gradient": weight * gradient,
        "curvature": weight * curvature,
        "tally": tally,
    }
