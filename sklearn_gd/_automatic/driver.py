"""The automatic fit, from an objective to an outcome."""

import itertools
import math
from collections.abc import Iterator

from .._kernels.compiler import Array
from .._online.handover import memory_of_fit
from .._online.memory import Fitted
from .._problem.centred import Problem
from .._problem.monitor import Monitor, Outcome
from .._problem.objective import Objective
from .._problem.settings import Settings
from .certificate import carried
from .reduction import Reduction, reduced
from .solution import Solution, arithmetic, prepared, rounds
from .tuning import tuned

# So many steps tell a classic fit that has arrived from one that has only slowed down.
_REACH_STEPS = 3

_ADVICE = {
    "max_iter": ". Raise max_iter, or raise alpha to make the problem better conditioned",
    "stalled": "rounding errors prevent further progress. Remove nearly collinear columns, or "
    "raise alpha or tol",
}


def fit(objective: Objective, start: Array | None, seed: int, monitor: Monitor) -> Outcome:
    """Minimise the objective, from `start` or from the intercept-only model."""
    with arithmetic(objective):
        reduction, solutions = _solutions(objective, start, seed)

        def record(solution: Solution) -> bool:
            rows = solution.rows or solution.design.n_rows
            return monitor.record(
                solution.objective,
                solution.step_size,
                rows,
                lambda: reduction.expand(solution.model),
            )

        for monitor.settings, solution in solutions:
            if solution.step_size and record(solution):
                break
        if not monitor.history:  # scikit-learn asks for one iteration at least.
            record(solution)
        model = reduction.expand(solution.model)
        if reduction.columns is None:
            whole = objective.with_settings(monitor.settings)
            solution = _carried_over(solution, prepared(whole, seed), model)
        known = [(iterate.point, iterate.curvature) for iterate in solution.iterates]
        memory = memory_of_fit(solution.problems, solution.model, reduction.columns, known)
        return _outcome(solution, model, monitor, memory)


def _solutions(
    objective: Objective, start: Array | None, seed: int
) -> tuple[Reduction, Iterator[tuple[Settings, Solution]]]:
    """The rounds of a fit, each with the settings whose penalty it is under."""
    if objective.settings.chooses_alpha:
        return tuned(objective, start, seed)
    reduction = reduced(objective)
    problems = prepared(reduction.objective, seed)
    solutions = rounds(problems, reduction.start(problems[0], start))
    return reduction, zip(itertools.repeat(objective.settings), solutions)


def _carried_over(solution: Solution, problems: list[Problem], model: Array) -> Solution:
    """A solution in the row space, judged again on the columns: rounding may have moved it."""
    x, iterates = problems[0].design.centred(model), []
    for problem, iterate in zip(problems, solution.iterates, strict=True):
        point = problem.evaluate(x[problem.outputs])
        certificate = carried(iterate.certificate, problem, point)
        iterates.append(iterate._replace(point=point, certificate=certificate, curvature=None))
    return Solution(problems, iterates)


def reach(objective: Objective, model: Array) -> float:
    """The J that a few automatic steps from a model arrive at."""
    with arithmetic(objective):
        problems = prepared(objective, 0)
        solutions = rounds(problems, problems[0].design.centred(model))
        return min(solution.objective for solution in itertools.islice(solutions, _REACH_STEPS + 1))


def _outcome(solution: Solution, model: Array, monitor: Monitor, memory: Fitted) -> Outcome:
    gap, stop = solution.gap, monitor.stopped_by
    optimizer = max(solution.iterates, key=lambda latest: latest.certificate.gap).optimizer
    if monitor.best_model is not None and monitor.best_iteration < len(monitor.history) - 1:
        # The model is an earlier iterate.
        excess = monitor.history[monitor.best_iteration][0] / (solution.objective or math.nan)
        gap = (1 + gap) * max(excess, 1.0) - 1
        stop = monitor.stopped_by = "early_stopping" if solution.converged else stop
    elif solution.converged:
        proved = all(iterate.certificate.proved for iterate in solution.iterates)
        stop = "proved" if proved else "estimated"
        reason = f"the {stop} gap, {gap:.1e}, is within tol"
        return Outcome(model, True, stop, reason, gap, optimizer, memory)
    reason = (monitor.explain() if stop else "") + _ADVICE.get(stop or "stalled", "")
    return Outcome(model, monitor.converged, stop or "stalled", reason, gap, optimizer, memory)
