"""The one driver: each independent problem takes its methods' steps, all in lockstep."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._curvature.plans import wants_summary
from .._data.threads import serial_blas
from .._kernels.compiler import Array
from .._problem.centred import Problem, split_outputs
from .._problem.design import Design
from .._problem.objective import Objective
from .._problem.penalty import Penalty
from .._problem.summary import Summary
from .choice import choose
from .least_norm import least_norm
from .method import Iterate

# Below so many entries times outputs, and so many weights, BLAS starts no threads anyway.
_SMALL_WORK, _SMALL_MODEL = 2**12, 64


class Solution(NamedTuple):
    """Where the problems of one objective stand."""

    problems: list[Problem]
    iterates: list[Iterate]
    # Of the last round: the shortest step, or 0 if none was taken, and the fewest rows.
    step_size: float = 0.0
    rows: int = 0

    @property
    def design(self) -> Design:
        return self.problems[0].design

    @property
    def x(self) -> Array:
        """All the outputs, in centred coordinates."""
        x = np.empty((len(self.design.objective.outputs.columns), self.design.width))
        for problem, iterate in zip(self.problems, self.iterates, strict=True):
            x[problem.outputs] = iterate.point.x
        return x

    @property
    def model(self) -> Array:
        return self.design.uncentred(self.x)

    @property
    def objective(self) -> float:
        return sum(iterate.point.objective for iterate in self.iterates)

    @property
    def gap(self) -> float:
        return max(iterate.certificate.gap for iterate in self.iterates)

    @property
    def converged(self) -> bool:
        return all(iterate.certificate.converged for iterate in self.iterates)

    @property
    def on_all_rows(self) -> bool:
        return all(iterate.rows == self.design.n_rows for iterate in self.iterates)


@contextlib.contextmanager
def arithmetic(objective: Objective) -> Iterator[None]:
    """Keep BLAS off the passes' cores, and NumPy silent: sums show what is not finite."""
    weights = objective.data.n_features * len(objective.outputs.columns)
    small = objective.data.n_rows * weights < _SMALL_WORK and weights < _SMALL_MODEL
    with contextlib.nullcontext() if small else serial_blas(), np.errstate(all="ignore"):
        yield


def prepared(objective: Objective, seed: int) -> list[Problem]:
    """The independent problems of an objective."""
    design = Design(objective, seed, Summary(objective) if wants_summary(objective) else None)
    return split_outputs(design, Penalty.of(objective.settings, objective.data.n_features))


def _descend(problem: Problem, x: Array | None, previous: Iterate | None) -> Iterator[Iterate]:
    """A problem's iterates, from its start until it is solved or every method is stuck."""
    for method, max_steps in choose(problem):
        iterate = method.resume(previous.state, problem) if previous and method.resume else None
        iterate, steps, previous = iterate or method.start(problem, x), 0, None
        while iterate is not None and not iterate.finished:
            yield iterate
            x, steps = iterate.point.x if steps else x, steps + 1
            iterate = method.step(problem, iterate.state) if steps <= max_steps else None
        if iterate is not None:
            yield least_norm(problem, iterate)
            return


def _in_lockstep(problems: list[Problem], runs: list[Iterator[Iterate]]) -> Iterator[Solution]:
    iterates = [next(run) for run in runs]
    yield Solution(problems, iterates)
    while True:
        iterates, stepped = iterates.copy(), []
        for index, run in enumerate(runs):
            for iterates[index] in run:
                if iterates[index].step_size:
                    stepped.append(iterates[index])
                    break
        if not stepped:
            break
        shortest, rows = (
            min(mover.step_size for mover in stepped),
            min(mover.rows for mover in stepped),
        )
        yield Solution(problems, iterates, shortest, rows)
    yield Solution(problems, iterates)


def rounds(problems: list[Problem], start: Array | None) -> Iterator[Solution]:
    """The solution at the start, after each round of steps, and at the end.

    `start` is in centred coordinates; None leaves it to the methods.
    """
    runs = [
        _descend(problem, None if start is None else start[problem.outputs], None)
        for problem in problems
    ]
    return _in_lockstep(problems, runs)


def resumed(solution: Solution, penalty: Penalty) -> Iterator[Solution]:
    """The `rounds` under another penalty, from where a solution stands."""
    problems = [problem._replace(penalty=penalty) for problem in solution.problems]
    pairs = zip(problems, solution.iterates, strict=True)
    return _in_lockstep(problems, [_descend(part, last.point.x, last) for part, last in pairs])
