"""The easier problems on the way: growing samples of the rows, and rounded kinks."""

from .._problem.centred import Point, Problem

# The smallest sample: in rows, in rows for each column and each class, and in entries.
_ROWS, _ROWS_PER_COLUMN, _ROWS_PER_CLASS, _ENTRIES = 4000, 15, 200, 2e5
# A sample of distributed rows costs a whole round trip, so those grow faster.
_GROWTH, _DISTRIBUTED_GROWTH = 4, 32
# A sample that has not settled in so many steps is too small to have a useful optimum.
_MAX_STEPS = 30
_SHARPENING = 4


def _growth(problem: Problem) -> int:
    return _DISTRIBUTED_GROWTH if problem.design.data.block is None else _GROWTH


def first(problem: Problem, warm: bool) -> Problem:
    """The first stage. A given start, or a summary of all the rows, gains nothing from samples."""
    design, every, growth = problem.design, 1, _growth(problem)
    smallest = max(
        _ROWS,
        _ROWS_PER_COLUMN * design.width,
        _ROWS_PER_CLASS * problem.group,
        _ENTRIES / design.width,
    )
    if design.settings.solver == "sgd" and not (warm or design.summary):
        while design.n_rows >= every * growth * smallest:
            every *= growth
    return problem._replace(every=every, smoothing=problem.first_smoothing)


def larger(stage: Problem) -> Problem:
    return stage._replace(every=stage.every // _growth(stage))


def goal(stage: Problem, point: Point, allowed: float) -> float:
    """The gap worth reaching: a sample's optimum is itself about this far from the true one."""
    if stage.every == 1:
        return allowed
    return allowed + sum(point.levels.tolist()) * point.x.size * stage.every / stage.design.n_rows


def following(
    stage: Problem, decrease: float, slack: float, goal: float, steps: int
) -> Problem | None:
    """The next stage, if the predicted decrease says that this one has no more to give."""
    if slack > goal / 2 and 3 * decrease < slack:
        return stage._replace(smoothing=stage.smoothing / _SHARPENING)
    if stage.every > 1 and (decrease + slack <= goal or steps >= _MAX_STEPS):
        return larger(stage)
    return None
