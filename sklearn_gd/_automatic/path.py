"""One objective under a series of penalties, each fit going on from the last."""

import itertools
from collections.abc import Iterator

import numpy as np

from .._problem.centred import Problem
from .._problem.penalty import Penalty
from .solution import Solution, resumed, rounds

# An elastic net with less L1 than this starts its path as if it had this much.
_LEAST_L1_RATIO = 1e-3


def _penalty(problem: Problem, alpha: float) -> Penalty:
    settings = problem.design.settings
    return Penalty.of(
        settings.with_penalty(alpha, settings.penalty_scale), problem.design.width - 1
    )


def largest_alpha(problems: list[Problem], ceiling: float = np.inf) -> float:
    """With L1, the least alpha that zeroes the weights. With L2, one that shrinks them by half.

    A column counts as if it varied by no more than `ceiling` times its penalty scale.
    """
    design, unit = problems[0].design, _penalty(problems[0], 1.0)
    held = ~unit.free & design.live
    if not held.any():
        return 1.0
    ratio, scale = design.settings.l1_ratio, design.settings.penalty_scale
    deviation = np.sqrt(design.variance[held])
    spread = np.minimum(deviation / (1.0 if scale is None else scale[held[:-1]]), ceiling)
    if not ratio:
        stiffness = np.median([problem.stiffness for problem in problems])
        return float(stiffness * (spread**2).sum())
    gradient = np.concatenate([part.evaluate(part.baseline).sums.gradient for part in problems])
    steepest = (np.abs(gradient[:, held]) / deviation * spread).max()
    return float(steepest / max(ratio, _LEAST_L1_RATIO)) or 1.0


def solved_at(
    alpha: float, problems: list[Problem], last: Solution | None, enough: float = 0.0
) -> Solution:
    """The solution at one alpha, from the last; or the first round that guesses a gap `enough`."""
    penalty, design = _penalty(problems[0], alpha), problems[0].design
    solutions: Iterator[Solution]
    if last:
        solutions = resumed(last, penalty)
    else:
        solutions = rounds([problem._replace(penalty=penalty) for problem in problems], None)
    for solution in itertools.islice(solutions, design.settings.max_iter + 1):
        if solution.step_size and solution.gap < enough and solution.on_all_rows:
            break
    return solution
