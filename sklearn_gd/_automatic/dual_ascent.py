"""Wide data with a piecewise loss and an L2 penalty, such as an SVM on text.

Without a matrix, gradient steps crawl along the kinks. Steps on one row's slope at a time
do not (Shalev-Shwartz and Zhang, 2013).
"""

from typing import NamedTuple

import numpy as np

from .._data import Block, tasks
from .._kernels import dual
from .._kernels.compiler import Array
from .._problem.centred import Point, Problem
from .certificate import UNKNOWN, Certificate, certify, guess, target
from .method import Iterate, Method
from .row_duals import Rows

# The intercept is penalised about its last value, which in the limit is no penalty. It acts
# as a column with this share of a row's squared length.
_INTERCEPT_SHARE = 0.03
# The entries that one call visits: few enough for Ctrl-C.
_CALL_ENTRIES = 2**26
# A visit to the rows that moved counts for at least this share of a whole sweep.
_LEAST_VISIT = 1 / 20
# It gives up once so many rounds have not halved its gap. What follows it is far dearer.
_PATIENCE = 16


class Setup(NamedTuple):
    rows: Rows
    # X over `scale`, on which the penalty is `l2` for every column.
    block: Block
    scale: Array | float
    l2: float
    bias: float


class State(NamedTuple):
    """The kernel changes the four arrays in place."""

    setup: Setup
    model: Array
    duals: Array
    order: Array
    seed: Array
    best: Point
    gaps: tuple[float, ...] = ()


def start(problem: Problem, x: Array | None) -> Iterate:
    design, penalties = problem.design, problem.penalty.l2[:-1]
    assert design.data.block is not None
    rows, block, l2 = Rows.of(problem), design.data.block.row_major(), float(penalties.max())
    scale: Array | float = 1.0
    if penalties.min() < l2:
        scale = np.sqrt(penalties / l2)
        block = block.with_columns_times(1 / scale)
    norms = tasks.squared_norms(block, block.tiles)
    bias = design.settings.fit_intercept * _INTERCEPT_SHARE * (rows.shares @ norms)
    duals = np.zeros((block.n_rows, dual.N_FIELDS))
    duals[:, dual.PULL] = rows.shares / l2
    duals[:, dual.REACH] = rows.shares / l2 * (norms + bias) + 1e-100
    setup, order = Setup(rows, block, scale, l2, bias), np.flatnonzero(rows.shares)
    point = problem.evaluate_start(x)
    state = State(setup, problem.baseline.copy(), duals, order, np.array([design.seed]), point)
    return _iterate(state, UNKNOWN, 0.0)


def step(problem: Problem, state: State) -> Iterate | None:
    """One sweep over all the rows, then as much work again on those that moved."""
    (rows, _, scale, l2, bias), model, gaps = state.setup, state.model, state.gaps
    if len(gaps) > _PATIENCE and not gaps[-1] < gaps[-1 - _PATIENCE] / 2:
        return None
    slopes, n_rows = state.duals[:, dual.SLOPE], len(state.order)
    active, budget = _visit(problem, state, state.order), 2.0 * n_rows
    while len(active) and (budget := budget - len(active) - _LEAST_VISIT * n_rows) > 0:
        model[0, -1] -= bias / l2 * (rows.shares @ slopes)
        _visit(problem, state, active)
    x = model.copy()
    x[0, :-1] /= scale
    point, imbalance = problem.evaluate(problem.design.centred(x)), float(rows.shares @ slopes)
    imbalance *= problem.design.settings.fit_intercept
    bound = imbalance * model[0, -1] - rows.shares @ state.duals[:, dual.CONJUGATE]
    bound -= 0.5 * l2 * np.vdot(model[0, :-1], model[0, :-1])
    model[0, -1] -= bias / l2 * imbalance
    best = min(state.best, point, key=lambda candidate: candidate.objective)
    gap, allowed = abs(best.objective - bound) + bias / l2 * imbalance**2, target(problem, best)
    certificate = guess(best, gap, allowed)
    if gap <= allowed:
        scores = problem.design.row_scores(best.x)
        balanced = _balanced(rows, slopes, imbalance)
        found = certify(problem, best, rows.dual(scores, balanced, np.array([-1])))
        certificate = found if found.converged else certificate
    return _iterate(state._replace(best=best, gaps=(*gaps, gap)), certificate, float(best is point))


METHOD = Method(start, step)


def _iterate(state: State, certificate: Certificate, step_size: float) -> Iterate:
    rows, finished = len(state.order), certificate.converged
    return Iterate("dual-ascent", state.best, certificate, step_size, rows, finished, None, state)


def _visit(problem: Problem, state: State, order: Array) -> Array:
    """Maximise the dual over each of some rows in turn; return those that moved."""
    objective, block = problem.design.objective, state.setup.block
    sweep = dual.dual_sweep(block.layout, objective.outputs.evaluate)
    fixed = block.rows, block.y, block.labelled, problem.columns[0], objective.shape
    changing = state.seed, state.setup.bias, state.duals, state.model
    length = max(_CALL_ENTRIES * block.n_rows // (block.size + 1), 1)
    pieces = [order[first : first + length] for first in range(0, len(order), length)]
    return np.concatenate(
        [piece[: sweep(*fixed, piece, *changing, np.zeros(12))] for piece in pieces]
    )


def _balanced(rows: Rows, slopes: Array, imbalance: float) -> Array:
    """Slopes that sum to zero. Those between their limits give way, as that costs least."""
    lower, upper = rows.ramps.limits(slopes)
    room = np.minimum(slopes - lower, upper - slopes)
    if rows.shares @ room <= abs(imbalance):
        room = np.maximum(slopes * np.sign(imbalance), 0.0)
    return slopes - imbalance * room / (rows.shares @ room or 1.0)
