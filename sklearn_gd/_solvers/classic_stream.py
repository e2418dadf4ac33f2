"""The classic stream. For "sgd", the chunks together make one long epoch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._data import Block, InMemory
from .._kernels import updates
from .._kernels.compiler import Array
from .._objective import NotFiniteError, Objective, Outputs
from .._settings import Settings
from . import classic, rates

Memory = dict[str, Any]

# The loss has diverged once it is this many times that of the zero model.
_EXPLODED = 1e3


def _rule(settings: Settings) -> str:
    """Names the settings whose change makes the optimizer's state meaningless."""
    flags = (settings.batch_size, bool(settings.l1), settings.average, settings.positive)
    return f"{settings.solver} {settings.optimizer} {flags}"


def remember(stepper: classic.Stepper, model: Array, **numbers: Any) -> Memory:
    """The memory of a classic fit or stream; `numbers` are those of `_begin`."""
    memory = {
        **numbers,
        "method": "classic",
        "steps": float(stepper.arrays["clock"][updates.STEPS]),
    }
    if not stepper.direct:
        memory["optimizer"] = {
            "rule": _rule(stepper.settings),
            "model": model.copy(),
            **stepper.arrays,
        }
    return memory


def _begin(seed: int) -> Memory:
    # `eta` is the lowest stable rate so far, and `scale` the zero model's summed loss.
    return {"seed": seed, "calls": 0, "weight": 0.0, "count": 0, "eta": math.inf, "scale": 0.0}


class Stream:
    """The classic update for fixed settings and outputs. It holds no state."""

    def __init__(self, settings: Settings, outputs: Outputs) -> None:
        self.settings, self.outputs = settings, outputs

    def update(
        self, block: Block, model: Array, memory: Memory | None, seed: Callable[[], int]
    ) -> tuple[Array, Memory, float]:
        """Learn from rows with positive weights.

        Returns the model, a new memory, and the rows' summed loss beforehand.
        """
        settings = self.settings
        if memory is None or memory["method"] != "classic":
            memory = _begin(seed())
        numbers = {name: memory[name] for name in _begin(0)}
        stepper = self._resume(model, memory)
        objective = Objective(InMemory(block, settings.n_jobs), settings, self.outputs)
        with np.errstate(all="ignore"):
            if settings.solver == "sgd":
                moved, rate, rows = self._epoch(objective, stepper, numbers)
            else:
                gradient = objective.sums_at(stepper.iterate()[None], True).gradient
                if settings.eta is None:
                    numbers["eta"] = min(numbers["eta"], rates.stable_rate(objective, None))
                rate = classic.scheduled(settings, settings.eta or numbers["eta"], numbers["calls"])
                moved, rows = stepper.step(gradient, block.n_rows, rate), None
            sums = objective.sums_at(np.array([model, moved, np.zeros_like(model)]))
            before, after, zero = (sums.loss.reshape(3, -1).sum(axis=1) * sums.weight).tolist()
            if not math.isfinite(before):
                raise NotFiniteError
            scale = zero if numbers["calls"] else max(zero, before)
            numbers["scale"] += scale
            numbers["weight"] += sums.weight
            numbers["count"] += block.n_rows
            numbers["calls"] += 1
            usual = max(scale, numbers["scale"] * sums.weight / numbers["weight"])
            exploded = classic.can_explode(settings) and after > _EXPLODED * usual > 0
            if exploded or not math.isfinite(after):
                rates.diverged(objective, rows, rate, after / sums.weight)
        return moved, remember(stepper, moved, **numbers), before

    def _resume(self, model: Array, memory: Memory) -> classic.Stepper:
        """Carry on with the saved optimizer, unless its settings or the weights were changed."""
        saved = memory.get("optimizer")
        if (
            saved
            and saved["rule"] == _rule(self.settings)
            and np.array_equal(saved["model"], model)
        ):
            return classic.Stepper(self.settings, model, saved)
        stepper = classic.Stepper(self.settings, model)
        if self.settings.optimizer == "plain":
            stepper.arrays["clock"][updates.STEPS] = memory.get("steps", 0.0)
        return stepper

    def _epoch(
        self, objective: Objective, stepper: classic.Stepper, numbers: Memory
    ) -> tuple[Array, float, Block]:
        settings, block = self.settings, classic.row_major(objective)
        n, order = block.n_rows, np.arange(block.n_rows, dtype=np.int64)
        # Weights and automatic rates depend on earlier rows only, never on the cuts.
        if len(block.weights) or numbers["weight"] != numbers["count"]:
            weights = block.weights_of(slice(None))
            means = (numbers["weight"] + weights.cumsum()) / (numbers["count"] + 1.0 + order)
            block = block.replace(weights=weights / means)
        etas = np.array([settings.eta])
        if settings.eta is None:
            stable = rates.rate_for(rates.row_curvatures(block, order, settings), settings)
            etas = np.minimum.accumulate(np.minimum(stable, numbers["eta"]))
            numbers["eta"] = float(etas[-1])
            etas = etas[-1:] if settings.shuffle else etas
        table = classic.scheduled(settings, 1.0, numbers["calls"]) * etas[None]
        seed = classic.seed_array(settings, numbers["seed"])
        model = stepper.epochs(block, objective, order, seed, table, finish=settings.shuffle)[0]
        numbers["seed"] = int(seed[0]) if settings.shuffle else numbers["seed"]
        if stepper.arrays["clock"][updates.PENDING]:
            # The model shows the unfinished mini-batch; the next chunk completes it.
            spare = classic.Stepper(settings, model, stepper.arrays)
            model = spare.epochs(block, objective, order[:0], seed[:0], table)[0]
        return model, float(table[0, -1]), block
