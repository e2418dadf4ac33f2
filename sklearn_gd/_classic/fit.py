"""A classic fit: epochs or full-batch steps, until they stop helping."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from .._data import Block, InMemory
from .._data.threads import thread_map
from .._kernels.compiler import Array
from .._problem.monitor import Monitor, Outcome
from .._problem.objective import NotFiniteError, Objective
from . import rates
from . import stepper as classic
from . import stream as classic_stream

# J has diverged once it is this many times its start; at the end of a fit, far fewer.
_EXPLODED, _ENDED_HIGH = 1e8, 100.0

# From an objective and a model, a value of J that is known to be within reach.
Reach = Callable[[Objective, Array], float]


class _Run:
    """The iterations of one fit, and the test for whether they still improve J."""

    def __init__(self, objective: Objective, model: Array, seed: int, monitor: Monitor) -> None:
        self.objective, self.monitor, self.model = objective, monitor, model
        self.settings = settings = objective.settings
        self.block: Block | None = None
        weight, self.n_rows, _ = objective.targets
        if settings.solver == "sgd":
            block = classic.row_major(objective)
            self.block = block.replace(weights=block.weights * (self.n_rows / weight))
        self.first_eta = self.eta = settings.eta or rates.stable_rate(objective, self.block)
        self.stepper = classic.Stepper(
            classic.Update(settings, objective.outputs), model, self.block
        )
        self.seed = classic.seed_array(settings, seed)
        self.values: list[float] = []
        self.best, self.stalls = math.inf, 0

    def _rate(self, ahead: int = 0) -> float:
        return classic.scheduled(self.settings, self.eta, len(self.values) + ahead)

    def epochs(self, block: Block) -> Iterator[tuple[Array, float, float]]:
        """Yield each epoch's model, J and rate."""
        settings, objective = self.settings, self.objective
        advance = partial(self.stepper.epochs, block, classic.row_order(block), self.seed)
        aside = Objective(InMemory(block, n_jobs=1), settings, objective.outputs)
        while True:
            # Epochs that cannot be the last run together, and one pass scores them all.
            count = min(settings.max_iter - len(self.values), 2**20 // self.model.size, 32)
            if self.monitor.watched or settings.atol:
                count = 1
            elif settings.tol is not None or settings.learning_rate == "adaptive":
                count = min(count, settings.n_iter_no_change - self.stalls)
            planned = [self._rate(ahead) for ahead in range(max(count, 1))]
            table = np.array(planned)[:, None]
            large = len(planned) > 1 and (block.size + 8 * block.n_rows) * len(self.model) > 2**19
            cut = 2 * len(planned) // 3 if large else len(planned)
            models = advance(table[:cut])
            if large:  # Another core scores the first epochs while this one runs the rest.
                jobs = partial(advance, table[cut:]), partial(aside.values, models)
                later, values = thread_map(operator.call, jobs, settings.n_jobs)
                yield from zip(models, values, planned[:cut], strict=True)
                models, planned = later, planned[cut:]
            yield from zip(models, objective.values(models), planned, strict=True)

    def steps(self) -> Iterator[tuple[Array, float, float]]:
        """Yield each full-batch step's model, J and rate."""
        gradient = self.objective.sums_at(self.model[None], with_gradient=True).gradient
        while True:
            rate = self._rate()
            model = self.stepper.step(gradient, self.n_rows, rate)
            models = (
                np.array([model, self.stepper.iterate()]) if self.settings.average else model[None]
            )
            sums = self.objective.sums_at(models, with_gradient=True)
            gradient = sums.gradient[-len(self.model) :]
            loss = sums.loss[: len(self.model) // self.objective.outputs.group].sum()
            yield model, float(loss + self.objective.penalties(model[None])[0]), rate

    def stalled(self, value: float) -> bool:
        """Take the next J; say whether it is time to stop."""
        settings = self.settings
        improved = value < self.best - (settings.tol or 0.0) * abs(value)
        self.stalls, self.best = 0 if improved else self.stalls + 1, min(self.best, value)
        self.values.append(value)
        if self.stalls < settings.n_iter_no_change:
            return False
        if settings.learning_rate == "adaptive" and self.eta > min(1e-6, 1e-4 * self.first_eta):
            self.eta, self.stalls = self.eta / 5, 0
            return False
        if settings.tol is None:
            self.stalls = 0
        return settings.tol is not None


@np.errstate(all="ignore")
def fit(
    objective: Objective, start: Array | None, seed: int, monitor: Monitor, reach: Reach
) -> Outcome:
    """Run the classic update from `start`, or from zero."""
    settings, baseline = objective.settings, objective.baseline()
    model = np.zeros_like(baseline) if start is None else start
    flat = np.stack([baseline[:, -1:], np.zeros((len(model), 1))])
    baseline_loss, reference = objective.losses(flat).tolist()
    if start is not None:
        reference = max(reference, objective.values(start[None])[0])
    if not math.isfinite(reference):
        raise NotFiniteError
    run = _Run(objective, model, seed, monitor)
    rows = min(settings.batch_size, run.n_rows) if run.block else run.n_rows
    steps_per_epoch = -(-run.n_rows // rows)

    for model, value, rate in run.epochs(run.block) if run.block else run.steps():
        if rates.has_diverged(settings, value, _EXPLODED * reference):
            rates.diverged(objective, run.block, rate, value)
        stalled = run.stalled(value)
        step = rate / (len(run.values) * steps_per_epoch) ** settings.power_t
        if monitor.record(value, step, rows, model.view) or stalled:
            break
    growing = not run.block and len(run.values) > 2 and _monotone(run.values[-6:], 1)
    if rates.has_diverged(settings, value, (1 if growing else _ENDED_HIGH) * reference):
        rates.diverged(objective, run.block, rate, value)
    lowest = cache(lambda: min(reach(objective, model), baseline_loss))
    converged, reason = _verdict(run, stalled, lowest, baseline_loss, reference)
    gap = max(value / lowest() - 1, 0.0) if lowest.cache_info().currsize and lowest() else math.nan
    stop, memory = monitor.stopped_by or "stalled", _memory(run, model, seed, reference)
    return Outcome(model, converged, stop, reason, gap, settings.optimizer, memory)


def _memory(run: _Run, model: Array, seed: int, reference: float) -> classic_stream.Progress:
    settings, weight = run.settings, float(run.objective.targets[0])
    memory = classic_stream.begin(run.seed.item() if settings.shuffle else seed)
    memory["calls"], memory["weight"], memory["count"] = len(run.values), weight, int(run.n_rows)
    memory["scale"] = float(reference * weight)
    memory["eta"] = math.inf if settings.eta else run.eta
    return classic_stream.remember(memory, run.stepper, model)


def _verdict(
    run: _Run, stalled: bool, lowest: Callable[[], float], baseline_loss: float, reference: float
) -> tuple[bool, str]:
    """Whether the fit converged, and why it stopped."""
    monitor, settings = run.monitor, run.settings
    # A validation loss that still falls was stopped by tol, not by overfitting.
    overfitting = monitor.best_model is not None and monitor.history[-1][3] > monitor.best_loss
    deliberate = monitor.stopped_by == "callback" or (monitor.converged and overfitting)
    if deliberate or (settings.tol is None and not monitor.converged):
        return monitor.converged, monitor.explain()
    patience = f"n_iter_no_change={settings.n_iter_no_change} iterations"
    reason = (
        f"the objective did not improve by tol for {patience}" if stalled else monitor.explain()
    )
    settled = stalled or monitor.converged
    doubt = _doubt(run, lowest, baseline_loss, reference, settled)
    return settled and not doubt, f"{reason}, and {doubt}" if doubt else reason


def _monotone(values: list[float], sign: int) -> bool:
    return bool((sign * np.diff(values) >= 0).all())


def _doubt(
    run: _Run, lowest: Callable[[], float], baseline_loss: float, reference: float, settled: bool
) -> str:
    """Why the model is not to be trusted, with the likely cure; empty if it is."""
    settings, value = run.settings, run.values[-1]
    if settings.loss_name == "perceptron":
        return "" if settled else "the rows may not be separable"
    creeping = _monotone(run.values[-6:], -1)
    if creeping:
        cure = (
            f"eta={run.eta:.3g} is probably too small. Raise eta or max_iter, or scale the columns"
        )
    else:
        cure = f"eta={run.eta:.3g} is probably too large. Lower it, or use learning_rate='adaptive'"
    if not settled:
        return cure + "; the default settings need no tuning"
    # Tiny or noisy steps also stop improving. A few automatic steps tell them apart.
    reachable = lowest()
    excess = value - reachable
    if excess > 0.25 * (baseline_loss - reachable) + 1e-3 * reachable + 1e-12 * reference:
        worse = " (worse than predicting a constant)" if value > baseline_loss else ""
        return f"it is {value:.4g}{worse} where {reachable:.4g} is within reach: {cure}"
    return ""
