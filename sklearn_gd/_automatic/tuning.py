"""alpha="auto": which way the penalty is chosen. docs/penalty.md prints this as a table."""

import itertools
from collections.abc import Iterator

from .._curvature.plans import MAX_ENTRIES
from .._kernels.compiler import Array
from .._problem.objective import Objective
from .._problem.settings import Settings
from . import evidence, scales
from .cross_validation import best_alpha
from .reduction import Reduction, reduced, without_empty_columns
from .solution import Solution, prepared, rounds

# The evidence inverts a matrix of the columns: once or twice up to the second width, and many
# times, to weigh each column on its own, up to the first.
_BY_COLUMN, _MAX_COLUMNS = 400, 1024


def _has_evidence(objective: Objective) -> bool:
    settings, d = objective.settings, objective.data.n_features
    matrices = 1 if settings.loss.quadratic else len(objective.outputs.columns)
    smooth = not (settings.constrained or settings.loss.piecewise)
    return smooth and d <= _MAX_COLUMNS and matrices * (d + 1) ** 2 <= MAX_ENTRIES


def tuned(
    objective: Objective, start: Array | None, seed: int
) -> tuple[Reduction, Iterator[tuple[Settings, Solution]]]:
    """The rounds of a fit, each with the penalty that has been chosen so far."""
    settings, reduction = objective.settings, without_empty_columns(objective)
    narrow, scale = reduction.objective, settings.penalty_scale
    by_column = scale is None and _has_evidence(narrow) and narrow.data.n_features <= _BY_COLUMN
    if not by_column:
        if scale is None:
            scale = reduction.for_all_columns(scales.of_columns(narrow, seed))
        reduction = reduced(objective.with_settings(settings.with_penalty(settings.alpha, scale)))
        narrow = reduction.objective
    if not _has_evidence(narrow):
        alpha, nearby = best_alpha(narrow, seed, settings.penalty_scale is None)
        picked = narrow.settings.with_penalty(alpha, narrow.settings.penalty_scale)
        problems = prepared(narrow.with_settings(picked), seed)
        x = reduction.start(problems[0], start)
        # Early stopping needs the whole way there, to find a point on it.
        if x is None and nearby is not None and not settings.early_stopping:
            x = problems[0].design.centred(nearby)
        solutions = rounds(problems, x)
        return reduction, zip(itertools.repeat(settings.with_penalty(alpha, scale)), solutions)

    def for_all_columns(chosen: Settings) -> Settings:
        assert chosen.penalty_scale is not None
        picked = reduction.for_all_columns(chosen.penalty_scale) if by_column else scale
        return settings.with_penalty(chosen.alpha, picked)

    problems = prepared(narrow, seed)
    found = evidence.rounds_under_evidence(problems, reduction.start(problems[0], start), by_column)
    return reduction, ((for_all_columns(chosen), solution) for chosen, solution in found)
