"""Which curvature to measure, and what passes and measurements cost.

Costs are counted in multiply-adds at BLAS speed, never timed, so fits are repeatable.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._data.gram import SCATTER_COST
from .._kernels.compiler import Array
from .._problem.centred import Problem
from .._problem.objective import Objective

# The entries of one matrix (134 MB), of those of all outputs, and of a border.
MAX_ENTRIES, _MAX_TOTAL_ENTRIES, _MAX_BORDER_ENTRIES = 2**24, 2**26, 2**23
# The Python around one step, and the two-loop recursion for each weight.
_STEP_OVERHEAD, _WEIGHT_OVERHEAD = 3e6, 400
# A sampled matrix needs so many rows in all, and for each of its columns.
_SAMPLE_ROWS, _ROWS_PER_COLUMN = 2000, 8
# A sample must be this many times smaller than the rows to repay its noise.
_MIN_STRIDE = 3
# With no penalty, heavy columns are at most this share of the rows, lest they interpolate them.
_HEAVY_SHARE = 1 / 4
# The heavy columns that a block has at the least, if anything but a penalty must vouch for them.
HEAVIEST = 32
# The passes that picking rows by importance takes. Tiles can be skipped for nothing first,
# as long as that leaves so many times the rows that a sample needs.
_PICKING_PASSES, _SPARE_ROWS = 1.5, 16
# The passes that a summary is taken to save.
_SUMMARY_STEPS = 18


class Plan(NamedTuple):
    """A dense block for the heavy columns, and maybe a diagonal and a border for the rest."""

    # In order, and without the intercept, which every block has as its last entry.
    heavy: Array
    cost: float
    # One tile of rows in so many is read. Of those, a block may pick a share by importance.
    stride: int
    rate: float
    # One matrix across the classes of a softmax, in place of one for each.
    coupled: bool
    bordered: bool
    # Whether sparse rows stay sparse.
    scattered: bool


def pass_cost(objective: Objective, n_outputs: int) -> float:
    data = objective.data
    per_entry = (6 + 2 * n_outputs) * (1 if data.dense else 3)
    return data.size * per_entry + 60 * data.n_rows * n_outputs


def dense_row_cost(size: float) -> float:
    """What a row adds to a matrix of this side."""
    return size * (size / 2 + 15)


def sparse_row_cost(heavy_entries: float, light_entries: float = 0.0) -> float:
    return SCATTER_COST * (heavy_entries + 1) * (heavy_entries / 2 + light_entries + 4)


def wants_summary(objective: Objective) -> bool:
    """Whether a quadratic loss should have the products of all its columns and targets summed."""
    data, k = objective.data, len(objective.outputs.columns)
    size = data.n_features + 1 + k
    if not objective.settings.loss.quadratic or size**2 > MAX_ENTRIES or k > data.n_features + 8:
        return False
    cost = data.n_rows * dense_row_cost(size)
    scattered = data.n_rows * sparse_row_cost(data.size / data.n_rows)
    if not data.dense and scattered < cost / 2:
        return False
    few_rows = (
        data.n_rows < _MIN_STRIDE * _ROWS_PER_COLUMN * size and not objective.settings.constrained
    )
    steps = _SUMMARY_STEPS * (pass_cost(objective, k) + _STEP_OVERHEAD)
    return cost + size**3 / 4 <= steps * (3 if few_rows else 1)


class Planner:
    """The plans that a problem allows. `ridge` is what the penalty adds to the diagonal."""

    def __init__(self, problem: Problem, ridge: Array | None = None, group: int = 0) -> None:
        self.problem, self.design, self.group = problem, problem.design, group or problem.group
        self.ridge = problem.penalty.l2 if ridge is None else ridge
        objective, k = self.design.objective, len(problem.columns)
        self.everything = self.design.everything
        self.pass_cost = 0.0 if self.design.summary else pass_cost(objective, k)
        self.step_cost = (
            self.pass_cost / problem.every
            + _STEP_OVERHEAD
            + _WEIGHT_OVERHEAD * k * self.design.width
        )
        shared = objective.settings.loss.quadratic
        self._copies = 1 if shared else len(objective.outputs.columns) // self.group

    def allows(self, n_heavy: int, coupled: bool = True) -> bool:
        """Whether the blocks fit in memory."""
        entries = self.group ** (2 if coupled else 1) * (n_heavy + 1) ** 2
        return entries <= MAX_ENTRIES and entries * self._copies <= _MAX_TOTAL_ENTRIES

    def plan(
        self, heavy: Array, stride: int, coupled: bool, bordered: bool = False, rate: float = 1.0
    ) -> Plan:
        design, size, group = self.design, len(heavy) + 1, self.group
        coupled, bordered = coupled and group > 1, bordered and size < design.width
        entries = design.data.size / design.data.n_rows
        row = dense_row_cost(size) + bordered * size * entries
        scattered = False
        if not (design.data.dense or coupled):
            heavy_entries = (
                entries if size == design.width else size > 1 and design.density[heavy].sum()
            )
            sparse = sparse_row_cost(heavy_entries, bordered * (entries - heavy_entries))
            scattered = size < design.width or sparse < row
            row = sparse if scattered else row
        matrices = group * (group - 1) / 2 if coupled else group
        cost = (
            self.pass_cost * (1 + bordered + _PICKING_PASSES * (rate < 1))
            + matrices * rate * design.n_rows * row
        ) / stride
        cost = 0.0 if design.summary else cost
        cost += (group**3 if coupled else group) * size**3 / 4
        cost += bordered * group * size * design.width * (2 * size + _WEIGHT_OVERHEAD)
        return Plan(heavy, cost, stride, rate, coupled, bordered, scattered)

    def sparsest_stride(self, n_heavy: int) -> int:
        """The largest stride at which the tiles still hold enough rows for a block."""
        fewest = max(_SAMPLE_ROWS, _ROWS_PER_COLUMN * n_heavy)
        stride = self.design.n_rows // (self.problem.every * fewest)
        # A sample's damping would hide the directions that are to be resolved.
        exact = self.design.summary or self.problem.resolve
        return 1 if exact or stride < _MIN_STRIDE else stride

    def sampled(self, heavy: Array, budget: float) -> Plan:
        """One matrix, from all the stage's rows or else the fewest that the budget demands.

        A quadratic's sample is of whole tiles, so that it can also certify the fit.
        """
        every = self.problem.every
        exact = self.plan(heavy, every, coupled=True)
        thinning = int(min(self.sparsest_stride(len(heavy)), exact.cost / budget + 1))
        if thinning < _MIN_STRIDE:
            return exact
        if self.design.settings.loss.quadratic:
            return self.plan(heavy, every * thinning, coupled=True)
        stride = min(max(self.sparsest_stride(len(heavy)) // _SPARE_ROWS, 1), thinning)
        rate = stride / thinning if stride * _MIN_STRIDE <= thinning else 1.0
        return min(
            exact, self.plan(heavy, every * stride, True, rate=rate), key=lambda option: option.cost
        )

    def class_blocks(self) -> Plan:
        """A matrix for each class, from the rows that carry its curvature."""
        every = self.problem.every
        wanted = max(_SAMPLE_ROWS / 2, _ROWS_PER_COLUMN / 2 * self.design.width)
        rate = wanted * every / self.design.n_rows
        return self.plan(self.everything, every, False, rate=rate if rate * _MIN_STRIDE < 1 else 1)

    def whole(self, budget: float, sample_budget: float) -> Plan | None:
        """The richest plan with every column heavy; a sample is sized to its own budget."""
        d = len(self.everything)
        if self.allows(d) and (plan := self.sampled(self.everything, sample_budget)).cost <= budget:
            return plan
        uncoupled = self.group > 1 and not self.problem.penalty.constrained
        if uncoupled and self.allows(d, False) and (plan := self.class_blocks()).cost <= budget:
            return plan
        return None

    def exact(self, budget: float) -> Plan:
        """The richest plan that reads all the rows."""
        whole = self.plan(self.everything, self.problem.every, coupled=True)
        fits = self.allows(len(self.everything)) and whole.cost <= budget
        return whole if fits else self.bordered(budget / 4, HEAVIEST)

    def bordered(self, budget: float, fewest: int = 0) -> Plan:
        """As many heavy columns as the budget allows, in steps of a factor of two."""
        design, every = self.design, self.problem.every
        most = _MAX_BORDER_ENTRIES / (self.group * design.width)
        if not self.ridge.any():
            most = min(most, _HEAVY_SHARE * design.n_rows)
        best = self.plan(self.heaviest(fewest), every, False, True)
        count = max(2 * fewest, 8)
        while count <= min(most, design.width / 2) and best.cost < budget:
            plan = self.plan(self.heaviest(count), every, False, True)
            if plan.cost > budget:
                break
            if not len(best.heavy):  # The first heavy columns bear the cost of reading the rows.
                budget = max(budget, 2 * plan.cost)
            best, count = plan, 2 * count
        return best

    def heaviest(self, count: int) -> Array:
        """The columns that many rows use, or whose size dwarfs the others' and their penalty."""
        if not count or count >= len(self.everything):
            return self.everything[:count]
        return np.sort(self._ranking[:count])

    @functools.cached_property
    def _ranking(self) -> Array:
        """As many columns as a block can hold, heaviest first."""
        design, ridge = self.design, self.ridge[:-1]
        live, variance = design.live[:-1], design.variance[:-1]
        if (ridge > 0).any():
            weight = variance / np.maximum(ridge, np.finfo(float).tiny)
        else:
            entry = np.median((variance / design.density)[live]) if live.any() else 1.0
            weight = np.maximum(design.density, variance / entry) * live
        count = min(math.isqrt(MAX_ENTRIES), len(weight) - 1)
        top = np.argpartition(-weight, count)[:count]
        return top[np.argsort(-weight[top], kind="stable")]
