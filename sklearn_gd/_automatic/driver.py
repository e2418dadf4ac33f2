"""The automatic fit: descents in lockstep, on growing samples and then on all rows."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._curvature.structures import Matrix, own_blocks
from .._data import Block
from .._data.threads import serial_blas
from .._kernels import stream
from .._kernels.compiler import Array
from .._online import stream as online
from .._problem.monitor import Monitor, Outcome
from .._problem.objective import NotFiniteError, Objective
from . import dual, interior
from .descent import Descent, Run
from .search import Reading
from .terrain import Terrain


def fit(objective: Objective, start: Array | None, seed: int, monitor: Monitor) -> Outcome:
    """Minimise the objective, from `start` or from the intercept-only model."""
    data, k = objective.data, len(objective.outputs.columns)
    small = data.n_rows * data.n_features * k < 2**12 and k * data.n_features < 64
    with contextlib.nullcontext() if small else serial_blas(), np.errstate(all="ignore"):
        objective, kept = _without_empty_columns(objective)
        terrain = Terrain(objective, seed)
        descents = _descents(terrain, None if start is None else start[:, kept])

        def current() -> Array:
            x = np.concatenate([descent.x for descent in descents])
            x[:, -1] -= x[:, :-1] @ terrain.centre
            model = np.zeros((k, data.n_features + 1))
            model[:, kept] = x
            return model

        for every in _samples(terrain) if all(map(_gains_from_samples, descents)) else [1]:
            if not _descend(terrain, descents, every, monitor, current):
                break
        finished = all(descent.converged for descent in descents)
        # A fit has at least one iteration, and without `tol` it has all of them.
        while not monitor.stopped_by and (objective.settings.tol is None or not monitor.history):
            monitor.record(_objective(descents), 0.0, objective.targets[1], current)
        memory = _memory(terrain, descents, kept, data.n_features)
        if finished:
            return Outcome(current(), True, "the estimated gap is within tol", memory)
        if monitor.stopped_by:
            reason = monitor.explain()
            if monitor.stopped_by == "max_iter":
                reason += ". Raise max_iter, or raise alpha to make the problem better conditioned"
            return Outcome(current(), monitor.converged, reason, memory)
        reason = (
            "rounding errors prevent further progress. Remove nearly collinear columns, "
            "or raise alpha or tol"
        )
        return Outcome(current(), False, reason, memory)


def _select_columns(block: Block, position: int, columns: Array) -> Block:
    return block.replace(X=sparse.csr_array(block.X)[:, columns])


def _without_empty_columns(objective: Objective) -> tuple[Objective, Array | slice]:
    """Drop the unused columns of hashed features; say which model columns remain."""
    data = objective.data
    if data.dense:
        return objective, slice(None)
    centre, variance = objective.moments
    used = np.flatnonzero(variance)
    if not 0 < 2 * len(used) < len(variance):
        return objective, slice(None)
    fewer = data.transform(_select_columns, used, n_features=len(used))
    narrow = Objective(fewer, objective.settings, objective.outputs)
    narrow.moments, narrow.targets = (centre[used], variance[used]), objective.targets
    return narrow, np.append(used, data.n_features)


def _descents(terrain: Terrain, start: Array | None) -> list[Descent]:
    objective, group = terrain.objective, terrain.group
    baseline, columns = objective.baseline(), objective.outputs.columns
    sums = terrain.summary and terrain.summary.sums(baseline, columns)
    sums = sums or objective.sums_at(baseline[None, :, -1:])
    if not np.isfinite(sums.loss).all():
        raise NotFiniteError
    if start is not None:
        start = start.copy()
        start[:, -1] += start[:, :-1] @ terrain.centre
        start *= terrain.live
        if group > 1 and not terrain.constrained:
            start -= start.mean(axis=0)
    descents = []
    for index, first in enumerate(range(0, len(columns), group)):
        own = slice(first, first + group)
        origin = baseline[own]
        descent = Descent(terrain, columns[own], origin, origin if start is None else start[own])
        descent.calibrate(sums.loss[index], sums.squared_slope[index])
        descents.append(descent)
    return descents


def _gains_from_samples(descent: Descent) -> bool:
    """Not if it has a start already, or if its first method begins afresh."""
    afresh = dual.suits(descent.terrain) or (
        interior.suits(descent) and not interior.patience(descent)
    )
    return not (descent.warm or afresh)


def _run(descent: Descent, every: int) -> Run:
    """Try the methods that suit, in turn. Those for kinks need all the rows, in memory."""
    if every == 1 and dual.suits(descent.terrain):
        yield from dual.ascend(descent, patience=3 if interior.suits(descent) else 25)
    if every == 1 and interior.suits(descent) and not descent.converged:
        if steps := interior.patience(descent):
            yield from descent.run(every, steps)
        if not descent.converged:
            yield from interior.approach(descent)
    if not descent.converged:
        yield from descent.run(every)


def _samples(terrain: Terrain) -> list[int]:
    """The samples of a fit, each as "one tile in so many"; the last is all the rows."""
    samples, rows = [1], terrain.objective.targets[1]
    smallest = max(4000, 15 * terrain.width, 2e5 / terrain.width, 200 * terrain.group)
    if terrain.summary:
        return samples  # One step on all the rows is exact.
    # A sample of a distributed data set costs a whole round trip, so there are fewer.
    growth = 32 if terrain.objective.data.block is None else 4
    while terrain.settings.solver == "sgd" and rows / (samples[0] * growth) >= smallest:
        samples.insert(0, samples[0] * growth)
    return samples


def _objective(descents: list[Descent]) -> float:
    return sum(descent.here.objective for descent in descents)


def _descend(
    terrain: Terrain, descents: list[Descent], every: int, monitor: Monitor,
    current: Callable[[], Array],
) -> bool:  # fmt: skip
    """Serve every descent from shared passes. Says whether the fit may go on."""
    objective, group = terrain.objective, terrain.group
    runs = {descent: _run(descent, every) for descent in descents}
    requests = {descent: next(run) for descent, run in runs.items()}
    while requests:
        active = list(requests)
        sums = terrain.sums(
            np.concatenate(list(requests.values())),
            np.concatenate([descent.columns for descent in active]),
            np.array([descent.shape for descent in active]),
            every,
            any(descent.exact for descent in active),
        )
        step_sizes = []
        numbers = zip(
            sums.loss.tolist(),
            sums.smoothed_loss.tolist(),
            sums.squared_slope.tolist(),
            strict=True,
        )
        for i, (descent, totals) in enumerate(zip(active, numbers, strict=True)):
            own, n_steps = sums.gradient[i * group : (i + 1) * group], descent.n_steps
            try:
                requests[descent] = runs[descent].send(Reading(*totals, own, sums.weight))
            except StopIteration:
                del requests[descent]
            if descent.n_steps > n_steps:
                step_sizes.append(descent.step_size)
        rows = objective.targets[1] // every
        if step_sizes and monitor.record(_objective(descents), min(step_sizes), rows, current):
            return False
    return True


def _memory(
    terrain: Terrain, descents: list[Descent], kept: Array | slice, n_features: int
) -> dict[str, Any]:
    """What a stream needs to treat the fitted rows as already seen."""
    settings, width, group = terrain.settings, terrain.width, terrain.group
    weight, count, _ = terrain.objective.targets
    x = np.concatenate([descent.x for descent in descents])
    slack = np.concatenate([descent.here.gradient for descent in descents])
    # The gradient that makes x the optimum, so that the stream starts at rest.
    slack = np.clip(slack, -settings.l1, np.inf if settings.positive else settings.l1)
    gradient = np.where(x == 0, slack, -settings.l2 * x - settings.l1 * np.sign(x))
    gradient[:, -1] = 0.0

    curvatures = [descent.final_curvature() for descent in descents]
    parts = [own.blocks for own in curvatures if isinstance(own, Matrix)]
    if len(parts) < len(descents) or len(x) * width**2 > online.MAX_FIT_ENTRIES:
        parts = [own.diagonal(width) for own in curvatures]
    elif sum(part.size for part in parts) > online.MAX_FIT_ENTRIES:
        parts = [own_blocks(part, width) for part in parts]
    tally = np.zeros(stream.LEVELS + 2 * len(x))
    tally[[stream.WEIGHT, stream.COUNT, stream.FITTED]] = weight, count, 1
    for i, descent in enumerate(descents):
        reading, place = descent.here.reading, stream.LEVELS + 2 * i * group
        tally[place : place + 2] = reading.loss, reading.squared_slope
    return {
        "method": "fit",
        "columns": np.arange(n_features + 1) if isinstance(kept, slice) else kept,
        "moments": np.array([terrain.centre, terrain.variance]),
        "gradient": weight * gradient,
        "curvature": weight * np.concatenate(parts),
        "tally": tally,
    }
