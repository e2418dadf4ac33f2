"""Which kinds of curvature a problem allows, and what passes and measurements cost.

Costs are counted in multiply-adds at BLAS speed, never timed, so fits are repeatable.
"""

from .._data import gram
from .._problem.objective import Objective

# The kinds of curvature, from cheap to rich. Only FULL can vouch for convergence.
DIAGONAL, BLOCKS, FULL = range(3)

_ITERATION_OVERHEAD = 3e6
_MAX_ENTRIES = 2**24


class Costs:
    """`every` is always the share of the rows in use, as "one tile in so many"."""

    def __init__(self, objective: Objective) -> None:
        data, settings, group = objective.data, objective.settings, objective.outputs.group
        self._group, self._width = group, data.n_features + 1
        self._rows, self._quadratic = objective.targets[1], settings.loss.quadratic
        size = group * self._width
        per_entry = (6 + 2 * group) * (1 if data.dense else 3)
        self._pass = data.size * per_entry + 60 * data.n_rows * group
        self._overhead = 400 * size + _ITERATION_OVERHEAD
        # What one row adds to a matrix of each kind.
        block = self._width * (self._width / 2 + 15)
        self.row = {BLOCKS: group * block, FULL: max(group * (group - 1) / 2, 1) * block}
        self.whole_matrix = self._rows * self.row[FULL]
        self.sparse_matrix = group == 1 and gram.stays_sparse(self._width, data.size / data.n_rows)
        # A descent sets this once samples of sparse rows have proved too coarse.
        self.all_rows = False

        self.kinds = [DIAGONAL]
        if group > 1 and not settings.constrained and size * self._width <= _MAX_ENTRIES:
            self.kinds.append(BLOCKS)
        # The curvature of a quadratic is the same for every output.
        one_for_all = self._quadratic and not settings.constrained
        copies = 1 if one_for_all else len(objective.outputs.columns) // group
        if size**2 <= _MAX_ENTRIES and copies * size**2 <= 4 * _MAX_ENTRIES:
            self.kinds.append(FULL)
        budget = max(40 * self.iteration(1), 5e8)
        self.first_kind = max(k for k in self.kinds if not k or self.refresh(k, 1) <= budget)

    def iteration(self, every: int) -> float:
        return self._pass / every + self._overhead

    def sample_rate(self, kind: int, every: int, passes: float = 1) -> float:
        """The share of the rows from which to estimate a matrix, for about so many passes."""
        rows = self._rows / every
        affordable = (6 if self._quadratic else passes) * self.iteration(every) / self.row[kind]
        wanted = max(2000, (8 if kind == FULL else 4) * self._width, affordable)
        return 1.0 if 3 * wanted >= rows or self.all_rows else wanted / rows

    def refresh(self, kind: int, every: int) -> float:
        if kind == DIAGONAL:
            return 2 * self.iteration(every)
        rows, group = self._rows / every, self._group
        factorising = (group**3 if kind == FULL else group) * self._width**3 / 4
        # Each class's block is sampled on its own, in each piece of the rows.
        calls = (kind == BLOCKS) * group**2 * rows / 2**19
        measuring = self.sample_rate(kind, every) * rows * self.row[kind]
        return 1e6 * calls + self._pass / every + measuring + factorising
