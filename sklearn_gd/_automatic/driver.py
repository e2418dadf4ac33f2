"""The automatic fit: each problem takes its methods' steps, all in lockstep."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._curvature.plans import wants_summary
from .._data.threads import serial_blas
from .._kernels.compiler import Array
from .._online.handover import memory_of_fit
from .._online.stream import Memory
from .._problem.centred import Problem, split_outputs
from .._problem.design import Design
from .._problem.monitor import Monitor, Outcome
from .._problem.objective import Objective
from .._problem.penalty import Penalty
from .._problem.summary import Summary
from .certificate import carried
from .choice import choose
from .least_norm import least_norm
from .method import Iterate
from .reduction import reduced

# Below so many entries times outputs, and so many weights, BLAS starts no threads anyway.
_SMALL_WORK, _SMALL_MODEL = 2**12, 64

# So many steps tell a classic fit that has arrived from one that has only slowed down.
_REACH_STEPS = 3

_ADVICE = {
    "max_iter": ". Raise max_iter, or raise alpha to make the problem better conditioned",
    "stalled": "rounding errors prevent further progress. Remove nearly collinear columns, or "
    "raise alpha or tol",
}


class Solution(NamedTuple):
    """Where the independent problems of one objective stand."""

    problems: list[Problem]
    iterates: list[Iterate]

    @property
    def x(self) -> Array:
        """All the outputs, in centred coordinates."""
        design = self.problems[0].design
        columns = design.objective.outputs.columns
        x = np.empty((len(columns), design.width))
        for problem, iterate in zip(self.problems, self.iterates, strict=True):
            x[problem.columns - columns[0]] = iterate.point.x
        return x

    @property
    def model(self) -> Array:
        return self.problems[0].design.uncentred(self.x)

    @property
    def objective(self) -> float:
        return sum(iterate.point.objective for iterate in self.iterates)

    @property
    def converged(self) -> bool:
        return all(iterate.finished for iterate in self.iterates)


def descend(problem: Problem, x: Array | None) -> Iterator[Iterate]:
    """A problem's iterates, from its start. They end when it is solved or every method is stuck."""
    for method, max_steps in choose(problem):
        iterate: Iterate | None = method.start(problem, x)
        steps = 0
        while iterate is not None and not iterate.finished:
            yield iterate
            x, steps = iterate.point.x if steps else x, steps + 1
            iterate = method.step(problem, iterate.state) if steps <= max_steps else None
        if iterate is not None:
            yield least_norm(problem, iterate)
            return


def solve(
    problems: list[Problem], start: Array | None, record: Callable[[Solution, float, int], bool]
) -> Solution:
    """Step until every problem has ended, or `record(solution, step size, rows)` says to stop."""
    first = problems[0].design.objective.outputs.columns[0]
    runs = {
        index: descend(problem, None if start is None else start[problem.columns - first])
        for index, problem in enumerate(problems)
    }
    solution = Solution(problems, [next(run) for run in runs.values()])
    while runs:
        stepped = []
        for index, run in list(runs.items()):
            for iterate in run:
                solution.iterates[index] = iterate
                if iterate.step_size:
                    stepped.append(iterate)
                    break
            else:
                del runs[index]
        if stepped and record(
            solution, min(own.step_size for own in stepped), min(own.rows for own in stepped)
        ):
            break
    return solution


def prepared(objective: Objective, seed: int) -> list[Problem]:
    design = Design(objective, seed, Summary(objective) if wants_summary(objective) else None)
    return split_outputs(design, Penalty.of(objective.settings, objective.data.n_features))


@contextlib.contextmanager
def arithmetic(objective: Objective) -> Iterator[None]:
    """Keep BLAS off the passes' cores, and NumPy silent: sums show what is not finite."""
    weights = objective.data.n_features * len(objective.outputs.columns)
    small = objective.data.n_rows * weights < _SMALL_WORK and weights < _SMALL_MODEL
    with contextlib.nullcontext() if small else serial_blas(), np.errstate(all="ignore"):
        yield


def fit(objective: Objective, start: Array | None, seed: int, monitor: Monitor) -> Outcome:
    """Minimise the objective, from `start` or from the intercept-only model."""
    with arithmetic(objective):
        reduction = reduced(objective)
        problems = prepared(reduction.objective, seed)
        if start is not None:
            start = problems[0].design.centred(reduction.contract(start))
            if problems[0].group > 1 and not objective.settings.constrained:
                start -= start.mean(axis=0)

        def record(solution: Solution, step_size: float, rows: int) -> bool:
            return monitor.record(
                solution.objective, step_size, rows, lambda: reduction.expand(solution.model)
            )

        solution = solve(problems, start, record)
        if not monitor.history:  # scikit-learn asks for one iteration at least.
            record(solution, 0.0, objective.targets[1])
        model = reduction.expand(solution.model)
        if reduction.columns is None:
            solution = _carried_over(solution, prepared(objective, seed), model)
        known = [(iterate.point, iterate.curvature) for iterate in solution.iterates]
        memory = memory_of_fit(solution.problems, solution.model, reduction.columns, known)
        return _outcome(solution, model, monitor, memory)


def _carried_over(solution: Solution, problems: list[Problem], model: Array) -> Solution:
    """A solution in the row space, judged again on the columns: rounding may have moved it."""
    design, iterates = problems[0].design, []
    x, first = design.centred(model), design.objective.outputs.columns[0]
    for problem, iterate in zip(problems, solution.iterates, strict=True):
        point = problem.evaluate(x[problem.columns - first])
        certificate = carried(iterate.certificate, problem, point)
        iterates.append(iterate._replace(point=point, certificate=certificate, curvature=None))
    return Solution(problems, iterates)


def reach(objective: Objective, model: Array) -> float:
    """The J that a few automatic steps from a model arrive at."""
    with arithmetic(objective):
        problems, steps = prepared(objective, 0), itertools.count(1)
        start = problems[0].design.centred(model)
        return solve(problems, start, lambda *_: next(steps) >= _REACH_STEPS).objective


def _outcome(solution: Solution, model: Array, monitor: Monitor, memory: Memory) -> Outcome:
    certificates = [iterate.certificate for iterate in solution.iterates]
    gap = max(certificate.gap for certificate in certificates)
    optimizer = max(solution.iterates, key=lambda own: own.certificate.gap).optimizer
    if all(certificate.converged for certificate in certificates) and monitor.best_model is None:
        stop = "proved" if all(own.proved for own in certificates) else "estimated"
        return Outcome(
            model, True, stop, f"the {stop} gap, {gap:.1e}, is within tol", gap, optimizer, memory
        )
    if monitor.best_model is not None:
        best = monitor.history[monitor.best_iteration][0]
        gap = (
            (1 + gap) * max(best / solution.objective, 1.0) - 1 if solution.objective else math.inf
        )
        if monitor.stopped_by is None and solution.converged:
            monitor.stopped_by = "early_stopping"
    stop = monitor.stopped_by or "stalled"
    reason = (monitor.explain() if monitor.stopped_by else "") + _ADVICE.get(stop, "")
    return Outcome(model, monitor.converged, stop, reason, gap, optimizer, memory)
