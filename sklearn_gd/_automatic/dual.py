"""Wide data with a piecewise loss and an L2 penalty, such as an SVM on text.

Without a curvature matrix, gradient steps crawl along the kinks. Steps on one row's
slope at a time do not, and their duality gap proves convergence.
"""

import numpy as np

from .._classic import stepper as classic
from .._data import tasks
from .._kernels import dual
from .._kernels.compiler import Array
from . import trust
from .costs import DIAGONAL
from .descent import Descent, Run
from .terrain import Terrain


def suits(terrain: Terrain) -> bool:
    """Whether to try the ascent first."""
    costs, ridge = terrain.costs, terrain.settings.l2 > 0 and not terrain.constrained
    # A kink would otherwise go to interior steps, each of which needs a whole matrix.
    dear = terrain.settings.loss.kinked and costs.whole_matrix > 60 * costs.iteration(1)
    wide = costs.first_kind == DIAGONAL or dear
    local = terrain.objective.data.block is not None
    return terrain.settings.loss.piecewise and ridge and local and wide


def ascend(descent: Descent, patience: int) -> Run:
    """Dual coordinate ascent. It gives up if `patience` rounds do not halve its gap."""
    terrain, l2 = descent.terrain, descent.settings.l2
    block = classic.row_major(terrain.objective)
    shares = block.weights_of(slice(None)) / terrain.objective.targets[0]
    norms = tasks.squared_norms(block, block.tiles)
    # The intercept is penalised about its last value, which in the limit is no penalty.
    bias = descent.settings.fit_intercept * 0.03 * (shares @ norms)
    duals = np.zeros((block.n_rows, 4))
    duals[:, dual.PULL] = shares / l2
    duals[:, dual.REACH] = shares / l2 * (norms + bias) + 1e-100
    model, order = descent.baseline.copy(), classic.row_order(block)
    seed = np.array([terrain.seed])
    sweep = dual.dual_sweep(block.layout, terrain.objective.outputs.evaluate)
    fixed = block.rows, block.y, block.labelled, descent.columns[0], terrain.objective.shape
    length = max(2**26 * block.n_rows // (block.size + 1), 1)  # Short enough for Ctrl-C.

    def visit(part: Array) -> Array:
        pieces = [part[start : start + length] for start in range(0, len(part), length)]
        return np.concatenate(
            [own[: sweep(*fixed, own, seed, bias, duals, model, np.zeros(12))] for own in pieces]
        )

    yield from descent.offer(descent.x)
    gaps: list[float] = []
    while len(gaps) <= patience or gaps[-1] < gaps[-1 - patience] / 2:
        # One sweep over all the rows, then as much work again on those that moved.
        active, budget = visit(order), 2 * len(order)
        while len(active) and (budget := budget - len(active) - len(order) // 20) > 0:
            model[0, -1] -= bias * np.vdot(duals[:, dual.PULL], duals[:, dual.SLOPE])
            visit(active)
        x = model.copy()
        x[0, -1] += x[0, :-1] @ terrain.centre
        yield from descent.offer(x)
        imbalance = shares @ duals[:, dual.SLOPE] * descent.settings.fit_intercept
        bound = imbalance * model[0, -1] - shares @ duals[:, dual.CONJUGATE]
        bound -= 0.5 * l2 * np.vdot(model[0, :-1], model[0, :-1])
        gaps.append(abs(descent.here.objective - bound) + bias * imbalance**2 / l2)
        if gaps[-1] <= trust.target(descent):
            descent.converged = True
            break
        model[0, -1] -= bias * imbalance / l2
