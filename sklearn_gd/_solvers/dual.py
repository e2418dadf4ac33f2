"""Wide data with a piecewise loss and an L2 penalty, such as an SVM on text.

Without a curvature matrix, gradient steps crawl along the kinks. Steps on one row's
slope at a time do not, and their duality gap proves convergence.
"""

import numpy as np

from .._data import tasks
from .._kernels import dual
from .._kernels.compiler import Array
from . import classic, trust
from .costs import DIAGONAL
from .descent import Descent, Run
from .terrain import Terrain

# The ascent hands over to gradient steps if this many rounds do not halve its gap.
_PATIENCE = 25


def suits(terrain: Terrain) -> bool:
    """Whether to try the ascent first."""
    ridge = terrain.settings.l2 > 0 and not terrain.constrained
    local = terrain.objective.data.block is not None
    return (
        terrain.settings.loss.piecewise and ridge and local and terrain.costs.first_kind == DIAGONAL
    )


class DualAscent(Descent):
    """Dual coordinate ascent, then the usual descent if badly scaled columns defeat it."""

    def run(self, every: int) -> Run:
        if every == 1:
            self.every = every
            yield from self._ascend()
        if not self.converged:
            yield from super().run(every)

    def _ascend(self) -> Run:
        terrain, l2 = self.terrain, self.settings.l2
        block = classic.row_major(terrain.objective)
        shares = block.weights_of(slice(None)) / terrain.objective.targets[0]
        norms = tasks.squared_norms(block, block.tiles)
        # The intercept is penalised about its last value, which in the limit is no penalty.
        bias = self.settings.fit_intercept * 0.03 * (shares @ norms)
        duals = np.zeros((block.n_rows, 4))
        duals[:, dual.PULL] = shares / l2
        duals[:, dual.REACH] = shares / l2 * (norms + bias) + 1e-100
        model, order = self.baseline.copy(), classic.row_order(block)
        seed = np.array([terrain.seed])
        sweep = dual.dual_sweep(block.layout, terrain.objective.outputs.evaluate)
        fixed = block.rows, block.y, block.labelled, self.columns[0], terrain.objective.shape
        length = max(2**26 * block.n_rows // (block.size + 1), 1)  # Short enough for Ctrl-C.

        def visit(part: Array) -> Array:
            pieces = [part[start : start + length] for start in range(0, len(part), length)]
            return np.concatenate(
                [
                    own[: sweep(*fixed, own, seed, bias, duals, model, np.zeros(12))]
                    for own in pieces
                ]
            )

        self.here = yield from self._evaluate(self.x)
        gaps: list[float] = []
        while len(gaps) <= _PATIENCE or gaps[-1] < gaps[-1 - _PATIENCE] / 2:
            # One sweep over all the rows, then as much work again on those that moved.
            active, budget = visit(order), 2 * len(order)
            while len(active) and (budget := budget - len(active) - len(order) // 20) > 0:
                model[0, -1] -= bias * np.vdot(duals[:, dual.PULL], duals[:, dual.SLOPE])
                visit(active)
            x = model.copy()
            x[0, -1] += x[0, :-1] @ terrain.centre
            point = yield from self._evaluate(x)
            if point.objective < self.here.objective:
                self.here, self.x = point, x
            self.n_steps, self.step_size = self.n_steps + 1, 1.0
            imbalance = shares @ duals[:, dual.SLOPE] * self.settings.fit_intercept
            bound = imbalance * model[0, -1] - shares @ duals[:, dual.CONJUGATE]
            bound -= 0.5 * l2 * np.vdot(model[0, :-1], model[0, :-1])
            gaps.append(abs(self.here.objective - bound) + bias * imbalance**2 / l2)
            if gaps[-1] <= trust.target(self):
                self.converged = True
                break
            model[0, -1] -= bias * imbalance / l2
