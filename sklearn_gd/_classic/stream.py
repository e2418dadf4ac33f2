"""The classic stream. For "sgd", the chunks together make one long epoch."""

import math
from collections.abc import Callable

import numpy as np

from .._data import Block, InMemory
from .._kernels import updates
from .._kernels.compiler import Array
from .._kernels.stream import batch_scratch, chunk_losses
from .._online.stream import Memory
from .._problem.objective import NotFiniteError, Objective, Outputs, loss_shape
from .._problem.settings import Settings
from . import rates
from . import stepper as classic

# The loss has diverged once it is this many times that of the zero model.
_EXPLODED = 1e3


def begin(seed: int) -> Memory:
    """`eta` is the lowest stable rate so far, and `scale` the zero model's summed loss."""
    counts = {"calls": 0, "steps": 0.0, "weight": 0.0, "count": 0}
    return {"method": "classic", "seed": seed, "eta": math.inf, "scale": 0.0, **counts}


def remember(memory: Memory, stepper: classic.Stepper, model: Array) -> Memory:
    """Add the optimizer's state to a memory."""
    memory["steps"] = stepper.clock.item(updates.STEPS)
    memory.pop("optimizer", None)
    if not stepper.rule.direct:
        memory["optimizer"] = {"rule": stepper.rule.name, "model": model.copy(), **stepper.state()}
    return memory


class Stream:
    """The classic update for fixed settings and outputs. It holds no state."""

    def __init__(self, settings: Settings, outputs: Outputs) -> None:
        self.settings, self.outputs = settings, outputs
        self.shape, self.rule = loss_shape(settings), classic.Rule(settings)

    def update(
        self, block: Block, model: Array, memory: Memory | None, seed: Callable[[], int]
    ) -> tuple[Array, Memory, float]:
        """Learn from rows with positive weights.

        Returns the model, a new memory, and the rows' summed loss beforehand.
        """
        settings, outputs, block = self.settings, self.outputs, block.row_major()
        memory = memory.copy() if memory and memory["method"] == "classic" else begin(seed())
        stepper = self._resume(block, model, memory)
        if settings.solver == "sgd":
            moved, rate, rows = self._epoch(block, stepper, memory)
        else:
            moved, rate, rows = *self._step(self._objective(block), stepper, memory), None

        before, after, zero = chunk_losses(block.layout, outputs.evaluate)(
            block.rows, block.y, block.weights, block.labelled, outputs.columns, outputs.group,
            self.shape, model, moved, np.empty(batch_scratch(len(model), block.n_rows)),
        )  # fmt: skip
        if not math.isfinite(before):
            raise NotFiniteError
        weight, scale = block.total_weight(), zero if memory["calls"] else max(zero, before)
        memory["scale"] += scale
        memory["weight"] += weight
        memory["count"] += block.n_rows
        memory["calls"] += 1
        usual = max(scale, memory["scale"] * weight / memory["weight"])
        if not math.isfinite(after) or (
            after > _EXPLODED * usual > 0 and classic.can_explode(settings)
        ):
            rates.diverged(self._objective(block), rows, rate, after / weight)
        return moved, remember(memory, stepper, moved), before

    def _objective(self, block: Block) -> Objective:
        return Objective(InMemory(block, self.settings.n_jobs), self.settings, self.outputs)

    @np.errstate(all="ignore")
    def _step(
        self, objective: Objective, stepper: classic.Stepper, memory: Memory
    ) -> tuple[Array, float]:
        settings = self.settings
        gradient = objective.sums_at(stepper.iterate()[None], with_gradient=True).gradient
        if settings.eta is None:
            memory["eta"] = min(memory["eta"], rates.stable_rate(objective, None))
        rate = classic.scheduled(settings, settings.eta or memory["eta"], memory["calls"])
        return stepper.step(gradient, objective.data.n_rows, rate), rate

    def _resume(self, block: Block, model: Array, memory: Memory) -> classic.Stepper:
        """Carry on with the saved optimizer, unless its settings or the weights were changed."""
        saved = memory.get("optimizer")
        if saved and saved["rule"] == self.rule.name and np.array_equal(saved["model"], model):
            return classic.Stepper(self.rule, model, block, saved)
        stepper = classic.Stepper(self.rule, model, block)
        if self.settings.optimizer == "plain":
            stepper.clock[updates.STEPS] = memory["steps"]
        return stepper

    def _epoch(
        self, block: Block, stepper: classic.Stepper, memory: Memory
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
        model = stepper.epochs(
            block, self.outputs, self.shape, order, seed, table, settings.shuffle
        )[0]
        if settings.shuffle:
            memory["seed"] = seed.item()
        elif stepper.clock[updates.PENDING]:
            # The model shows the unfinished mini-batch; the next chunk completes it.
            spare = classic.Stepper(self.rule, model, block, stepper.state())
            model = spare.epochs(block, self.outputs, self.shape, order[:0], seed, table)[0]
        return model, table.item(-1), block
