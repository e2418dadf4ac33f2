"""The alpha of least held-out loss, where there is no evidence: L1, ramps and wide data."""

import math

import numpy as np

from .._data import holdout
from .._kernels.compiler import Array
from .._problem.objective import Objective
from .path import largest_alpha, solved_at
from .solution import Solution, prepared

_FOLDS = 5
# Folds are used until so many rows have been held out: more would hardly move the choice.
_HELD_OUT_ROWS = 4000
# The gap to which each fold is fitted; held-out losses need no more.
_GAP = 3e-4
# The factor from one alpha to the next, and the tries without a better one that end a walk.
_L1_STEP, _L1_PATIENCE, _L2_STEP, _L2_PATIENCE = 10 ** (1 / 4), 2, 10 ** (1 / 2), 1
# A loss is better if it is lower by this share.
_BETTER = 1e-4
_MAX_TRIES = 30
# In our own scales, only outliers and collinearity make a column vary by more than this. They
# must not set the start, or the walk would end on the plateau below it.
_SPREAD = 3.0


class _Fold:
    """A split of the rows, and its latest solution."""

    def __init__(self, objective: Objective, index: int, seed: int) -> None:
        training, held_out = (
            Objective(
                objective.data.transform(part, seed, _FOLDS, index),
                objective.settings,
                objective.outputs,
            )
            for part in (holdout.outside_fold, holdout.inside_fold)
        )
        self.held_out, self.weight = held_out, held_out.targets[0]
        self.problems = prepared(training, seed)
        self.solution: Solution | None = None
        self.model = training.baseline()

    def loss(self, alpha: float) -> float:
        """The summed held-out loss."""
        self.solution = solved_at(alpha, self.problems, self.solution, _GAP)
        self.model = self.solution.model
        return self.weight * self.held_out.losses(self.model[None])[0]


def best_alpha(objective: Objective, seed: int, own_scales: bool) -> tuple[float, Array | None]:
    """Walk along the path while the held-out loss falls, and take the foot of a parabola there.

    Also returns a model from near there, for the fit to start from.
    """
    n, sparse = objective.targets[1], objective.settings.l1 > 0
    count = min(math.ceil(_HELD_OUT_ROWS * _FOLDS / n), _FOLDS)
    folds = [_Fold(objective, index, seed) for index in range(count)]
    # The best summed L2 penalty, on text and tables alike, lies near the curvature of one row.
    first = largest_alpha(folds[0].problems, _SPREAD if own_scales else np.inf) / (
        1 if sparse else n
    )
    folds = [fold for fold in folds if fold.weight]
    if not folds:
        return first, None
    factor, patience = (_L1_STEP, _L1_PATIENCE) if sparse else (_L2_STEP, _L2_PATIENCE)
    losses: dict[int, float] = {}
    best, model = 0, None
    for direction in (-1,) if sparse else (-1, 1):
        place = max(losses, default=1) + direction
        while abs(place) < _MAX_TRIES and direction * (place - best) <= patience:
            losses[place] = sum(fold.loss(first * factor**place) for fold in folds)
            if losses[place] < losses[best] * (1 - _BETTER) or model is None:
                best, model = place, folds[0].model
            place += direction
    best = min(losses, key=lambda place: (losses[place], -place))
    below, here, above = (losses.get(best + step, np.nan) for step in (-1, 0, 1))
    offset = np.nan_to_num((below - above) / (2 * (below + above - 2 * here) or np.nan))
    # The summed L2 penalty should stay as it is on all the rows, and L1's grow with their root.
    share = (1 - 1 / _FOLDS) ** (0.5 if sparse else 1)
    return float(first * factor ** (best + offset) * share), model
