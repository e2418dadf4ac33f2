"""The classic stream. For "sgd", the chunks together make one long epoch."""

import math
from collections.abc import Callable
from typing import NotRequired, TypedDict, cast

import numpy as np

from .._data import Block, InMemory
from .._kernels.compiler import Array
from .._kernels.stream import batch_scratch, chunk_losses
from .._kernels.updates import Storage
from .._problem.objective import NotFiniteError, Objective, Outputs
from .._problem.settings import Settings
from . import rates
from . import stepper as classic

# The loss has diverged once it is this many times that of the zero model.
_EXPLODED = 1e3


class SavedOptimizer(TypedDict):
    """The fields of a `Storage`, with the update's name and the model that they stand for."""

    rule: str
    model: Array
    slots: Array
    marks: Array
    clock: Array
    touched: Array


class Progress(TypedDict):
    """The memory of a classic model, as it is saved."""

    method: str
    seed: int
    # The lowest stable rate so far.
    eta: float
    # The zero model's summed loss.
    scale: float
    calls: int
    steps: float
    # The total weight, and the number, of the rows seen.
    weight: float
    count: int
    optimizer: NotRequired[SavedOptimizer]


def begin(seed: int) -> Progress:
    """The memory before any row."""
    return Progress(
        method="classic",
        seed=seed,
        eta=math.inf,
        scale=0.0,
        calls=0,
        steps=0.0,
        weight=0.0,
        count=0,
    )


def restarted(memory: Progress) -> Progress:
    """For a model with more outputs: the optimizer starts again from the current weights."""
    memory = memory.copy()
    memory.pop("optimizer", None)
    return memory


def remember(memory: Progress, stepper: classic.Stepper, model: Array) -> Progress:
    """Add the optimizer's state to a memory."""
    memory["steps"] = stepper.steps
    memory.pop("optimizer", None)
    if not stepper.update.direct:
        slots, marks, clock, touched = stepper.storage
        memory["optimizer"] = {
            "rule": stepper.update.name,
            "model": model.copy(),
            "slots": slots,
            "marks": marks,
            "clock": clock,
            "touched": touched,
        }
    return memory


class Stream:
    """The classic update for fixed settings and outputs. It holds no state."""

    def __init__(self, settings: Settings, outputs: Outputs) -> None:
        self.settings, self.outputs = settings, outputs
        self._update = classic.Update(settings, outputs)

    def update(
        self, block: Block, model: Array, saved: object, seed: Callable[[], int]
    ) -> tuple[Array, Progress, float]:
        """Learn from rows with positive weights.

        Returns the model, a new memory, and the rows' summed loss beforehand.
        """
        settings, outputs, block = self.settings, self.outputs, block.row_major()
        resumed = isinstance(saved, dict)
        memory = cast(Progress, saved).copy() if resumed else begin(seed())
        stepper = self._resume(block, model, memory)
        if settings.solver == "sgd":
            moved, rate, rows = self._epoch(block, stepper, memory)
        else:
            moved, rate, rows = *self._step(self._objective(block), stepper, memory), None

        targets = block.y, block.weights, block.labelled, outputs.columns, outputs.group
        spare = np.empty(batch_scratch(len(model), block.n_rows))
        before, after, zero = chunk_losses(block.layout, outputs.evaluate)(
            block.rows, *targets, self._update.shape, model, moved, spare
        )
        if not math.isfinite(before):
            raise NotFiniteError
        weight, scale = block.total_weight(), zero if memory["calls"] else max(zero, before)
        memory["scale"] += scale
        memory["weight"] += weight
        memory["count"] += block.n_rows
        memory["calls"] += 1
        usual = max(scale, memory["scale"] * weight / memory["weight"])
        if rates.has_diverged(settings, after, _EXPLODED * usual):
            rates.diverged(self._objective(block), rows, rate, after / weight)
        return moved, remember(memory, stepper, moved), before

    def _objective(self, block: Block) -> Objective:
        return Objective(InMemory(block, self.settings.n_jobs), self.settings, self.outputs)

    @np.errstate(all="ignore")
    def _step(
        self, objective: Objective, stepper: classic.Stepper, memory: Progress
    ) -> tuple[Array, float]:
        settings = self.settings
        gradient = objective.sums_at(stepper.iterate()[None], with_gradient=True).gradient
        if settings.eta is None:
            memory["eta"] = min(memory["eta"], rates.stable_rate(objective, None))
        rate = classic.scheduled(settings, settings.eta or memory["eta"], memory["calls"])
        return stepper.step(gradient, objective.data.n_rows, rate), rate

    def _resume(self, block: Block, model: Array, memory: Progress) -> classic.Stepper:
        """Carry on with the saved optimizer, unless its settings or the weights were changed."""
        saved = memory.get("optimizer")
        if saved and saved["rule"] == self._update.name and np.array_equal(saved["model"], model):
            storage = Storage(saved["slots"], saved["marks"], saved["clock"], saved["touched"])
            return classic.Stepper(self._update, model, block, storage)
        stepper = classic.Stepper(self._update, model, block)
        if self.settings.optimizer == "plain":
            stepper.steps = memory["steps"]
        return stepper

    def _epoch(
        self, block: Block, stepper: classic.Stepper, memory: Progress
    ) -> tuple[Array, float, Block]:
        settings, order = self.settings, np.arange(block.n_rows, dtype=np.int64)
        # Weights and automatic rates depend on earlier rows only, never on the cuts.
        if len(block.weights) or memory["weight"] != memory["count"]:
            weights = block.weights_of(slice(None))
            means = (memory["weight"] + weights.cumsum()) / (memory["count"] + 1.0 + order)
            block = block.replace(weights=weights / means)
        rate = classic.scheduled(settings, settings.eta or 1.0, memory["calls"])
        table = np.array(rate, ndmin=2)
        if settings.eta is None:
            stable = rates.rate_for(rates.row_curvatures(block, settings), settings)
            etas = np.minimum.accumulate(np.minimum(stable, memory["eta"]))
            memory["eta"] = float(etas[-1])
            table = table * (etas[-1:] if settings.shuffle else etas)
        seed = classic.seed_array(settings, memory["seed"])
        model = stepper.epochs(block, order, seed, table, settings.shuffle)[0]
        if settings.shuffle:
            memory["seed"] = seed.item()
        elif stepper.pending:
            # The model shows the unfinished mini-batch; the next chunk completes it.
            spare = classic.Stepper(self._update, model, block, stepper.storage)
            model = spare.epochs(block, order[:0], seed, table)[0]
        return model, table.item(-1), block
