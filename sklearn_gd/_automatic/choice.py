"""Which methods run, and in what order. docs/methods.md prints this as a table."""

from typing import NamedTuple

from .._curvature.plans import Planner
from .._kernels.losses import margin_ramp
from .._problem.centred import Problem
from . import dual_ascent, interior, quasi_newton
from .method import Method

# Up to so many rows for each weight, interior steps come first. Steps on a rounded kink find
# the hinge harder than a regression's.
_FEW_ROWS, _FEW_ROWS_FOR_HINGE = 100, 1000
# Otherwise they follow if so many steps on the rounded kink have not sufficed.
_PATIENCE = 50
# They keep some 30 numbers for each row and output: so many rows, or this share of local X.
_MAX_SLOPES, _MAX_SLOPES_SHARE = 2**21, 1 / 64
# Dual ascent comes first where a matrix costs more passes than this.
_DEAR_MATRIX = 60


class Turn(NamedTuple):
    """A method, and the steps after which it gives way to the next."""

    method: Method
    max_steps: float = float("inf")


def choose(problem: Problem) -> list[Turn]:
    """The methods to try. Each that gets stuck hands its best point to the next."""
    design, penalty, loss = problem.design, problem.penalty, problem.design.settings.loss
    turns = [Turn(quasi_newton.METHOD)]
    if not loss.piecewise:
        return turns
    local, n_outputs = design.data.block is not None, len(design.objective.outputs.columns)
    room = max(_MAX_SLOPES, local * _MAX_SLOPES_SHARE * design.data.size)
    planner = Planner(problem)
    passes = planner.plan(planner.everything, 1, coupled=True).cost / planner.step_cost
    sharp = loss.bounded and problem.first_smoothing > 0
    if design.data.n_rows * n_outputs <= room and (sharp or passes <= _DEAR_MATRIX):
        few = _FEW_ROWS_FOR_HINGE if loss.evaluate is margin_ramp else _FEW_ROWS
        turns.insert(0, Turn(interior.METHOD))
        if not sharp or design.n_rows > few * design.width:
            turns.insert(0, Turn(quasi_newton.METHOD, _PATIENCE))
    if local and not penalty.constrained and (penalty.l2[:-1] > 0).all() and passes > _DEAR_MATRIX:
        turns.insert(0, Turn(dual_ascent.METHOD))
    return turns
