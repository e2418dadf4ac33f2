"""The textbook updates, with exactly the settings given."""

import math
from typing import Any

import numpy as np

from .._data import Block
from .._data.block import NO_STACK, aligned_zeros
from .._kernels import updates
from .._kernels.backend.simd import LANES, whole_vectors
from .._kernels.compiler import Array
from .._kernels.epochs import epoch_scratch, run_epochs
from .._problem.objective import Objective, Outputs
from .._problem.settings import Settings

_NO_INDICES, _NO_MARKS = np.empty(0, np.int64), np.empty((updates.LISTED + 1, 0))
_STATE = "slots", "marks", "clock", "touched"
# Multiply-adds per kernel call: few enough for Ctrl-C to be felt at once.
_CALL_WORK = 2**26


def can_explode(settings: Settings) -> bool:
    """Whether errors can feed on themselves: the step must grow with the error."""
    return not settings.loss.bounded and settings.optimizer not in ("adagrad", "adam")


class Rule:
    """The settings as kernels take them."""

    def __init__(self, settings: Settings) -> None:
        simple = settings.optimizer == "plain" and settings.batch_size == 1
        extras = settings.constrained or settings.average
        # Whether each row updates the weights at once, with no other state.
        self.direct = simple and settings.solver == "sgd" and not extras
        numbers = (
            updates.OPTIMIZERS.index(settings.optimizer), settings.momentum, settings.power_t,
            settings.l1, settings.l2, settings.positive, settings.fit_intercept,
            settings.batch_size, settings.average,
        )  # fmt: skip
        self.options = np.array(numbers, np.float64)
        # Names the settings whose change makes the optimizer's state meaningless.
        flags = (settings.batch_size, bool(settings.l1), settings.average, settings.positive)
        self.name = f"{settings.solver} {settings.optimizer} {flags}"


class Stepper:
    """The optimizer's state, and the steps that advance it in place."""

    def __init__(
        self, rule: Rule, model: Array, block: Block | None, saved: dict[str, Any] | None = None
    ) -> None:
        self.rule, (k, width) = rule, model.shape
        self.flipped = rule.direct and block is not None and block.flips(k)
        if saved is not None:
            self.slots, self.marks, self.clock, self.touched = (
                np.array(saved[name]) for name in _STATE
            )
            return
        self.marks, self.touched = _NO_MARKS, _NO_INDICES
        if self.flipped:
            self.slots = aligned_zeros(width, whole_vectors(k), 1)
        elif rule.direct:  # The intercept has a vector of its own.
            self.slots = aligned_zeros(1, k, whole_vectors(width - 1) + LANES)
        else:
            self.slots = aligned_zeros(updates.PAID + 1, k, width)
            self.marks = np.zeros((updates.LISTED + 1, width))
            self.touched = np.zeros(width, np.int64)
        weights = (self.slots.T[:, :k] if self.flipped else self.slots)[updates.WEIGHT]
        weights[:, : width - 1], weights[:, -1] = model[:, :-1], model[:, -1]
        self.clock = np.zeros(updates.TOUCHED + 1)
        self.clock[updates.SCALE] = 1.0

    def state(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _STATE}

    def epochs(
        self, block: Block, outputs: Outputs, shape: Array, order: Array, seed: Array,
        rates: Array, finish: bool = True,
    ) -> Array:  # fmt: skip
        """Run one epoch for each row of `rates`; return the model after each."""
        k, n, direct = len(outputs.columns), len(order), self.rule.direct
        kernel = run_epochs(block.layout, outputs.evaluate, direct, k == 1, self.flipped)
        models = np.empty((len(rates), k, block.n_features + 1))

        def visit(start: int, stop: int, rates: Array, models: Array) -> None:
            kernel(
                block.rows, block.y, block.weights, block.labelled, outputs.columns, shape, order,
                seed, start, stop, finish and stop == n, rates, self.rule.options, self.slots,
                self.marks, self.clock, self.touched, models, np.zeros(epoch_scratch(k)),
            )  # fmt: skip

        row_work = k * (block.size // block.n_rows + 30) * (1 if direct else 8)
        length = _CALL_WORK // row_work + 1
        if n * len(rates) <= length:
            visit(0, n, rates, models)
            return models
        together = max(length // n, 1)
        for epoch in range(0, len(rates), together):
            own = slice(epoch, epoch + together)
            for start in range(0, n, length):
                stop = min(start + length, n)
                visit(start, stop, rates[own], models[own] if stop == n else NO_STACK)
        return models

    def iterate(self) -> Array:
        """The weights after a full-batch step; with averaging, not the model."""
        weights = self.slots[updates.WEIGHT].copy()
        weights[:, :-1] *= self.clock[updates.SCALE]
        return weights

    def step(self, gradient: Array, rows: int, rate: float) -> Array:
        """Step on the mean gradient of some rows; return the model."""
        np.multiply(gradient, rows, out=self.slots[updates.GRADIENT])
        self.clock[updates.PENDING] = rows
        out = np.empty(gradient.shape)
        updates.full_step()(self.slots, self.marks, self.clock, self.rule.options, rate, out)
        return out


def scheduled(settings: Settings, eta: float, epoch: int) -> float:
    """The rate of an epoch, before any decay by step."""
    if not callable(settings.learning_rate):
        return eta
    factor = settings.learning_rate(epoch)
    if not (isinstance(factor, int | float | np.number) and 0 <= factor < math.inf):
        raise ValueError(
            f"learning_rate({epoch}) returned {factor!r}; it must return a finite, "
            "non-negative number, which multiplies eta."
        )
    return eta * float(factor)


def row_order(block: Block) -> Array:
    """The rows that take part: those with any weight."""
    if len(block.weights):
        return np.flatnonzero(block.weights).astype(np.int64, copy=False)
    return np.arange(block.n_rows, dtype=np.int64)


def seed_array(settings: Settings, seed: int) -> Array:
    """The state of the shuffle; empty if there is none."""
    return np.array([seed], np.int64) if settings.shuffle else _NO_INDICES


def row_major(objective: Objective) -> Block:
    """The rows of an objective, in the order that row-by-row steps need."""
    if objective.data.block is None:
        raise ValueError(
            "The classic solver='sgd' visits rows one after another, which has no "
            "distributed form. For Dask input use solver='batch', or leave eta, optimizer, "
            "learning_rate, batch_size and average at their defaults, or pass the "
            "partitions to partial_fit one by one."
        )
    return objective.data.block.row_major()
