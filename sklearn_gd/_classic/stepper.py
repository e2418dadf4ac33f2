"""The textbook updates, with exactly the settings given."""

import math
import zlib

import numpy as np

from .._data import Block
from .._data.block import NO_STACK, aligned_zeros
from .._kernels import updates
from .._kernels.backend.simd import LANES, whole_vectors
from .._kernels.compiler import Array
from .._kernels.epochs import Visit, epoch_scratch, run_epochs
from .._kernels.updates import CLOCK_FIELDS, WEIGHT, Marks, Planes, Rule, Storage
from .._problem.objective import Objective, Outputs, loss_shape
from .._problem.settings import Settings

_NO_INDICES, _NO_SCALES = np.empty(0, np.int64), np.empty(0)
_NO_MARKS = np.empty((len(Marks._fields), 0))
_GRADIENT = Planes._fields.index("gradient")
_STEPS, _SCALE, _PENDING = map(CLOCK_FIELDS.index, ("steps", "scale", "pending"))
_START = np.array([float(name == "scale") for name in CLOCK_FIELDS])
# Multiply-adds per kernel call: few enough for Ctrl-C to be felt at once.
_CALL_WORK = 2**26
# A row costs as much as so many more entries, and an indirect step as so many direct ones.
_ROW_OVERHEAD, _INDIRECT_COST = 30, 8


class Update:
    """The settings and the outputs, as kernels take them."""

    def __init__(self, settings: Settings, outputs: Outputs) -> None:
        self.outputs, self.shape = outputs, loss_shape(settings)
        scales = settings.penalty_scale if settings.l1 or settings.l2 else None
        self.scaled, self.scales = scales is not None, _NO_SCALES if scales is None else scales
        plain = settings.optimizer == "plain"
        # Whether each step decays every weight, even on sparse rows.
        self.decays_all = self.scaled and plain and settings.l2 > 0
        extras = settings.constrained or settings.average or self.scaled
        # Whether each row updates the weights at once, with no other state.
        self.direct = plain and settings.batch_size == 1 and settings.solver == "sgd" and not extras
        rule = Rule(
            optimizer=updates.OPTIMIZERS.index(settings.optimizer),
            momentum=float(settings.momentum),
            power_t=settings.power_t,
            l1=settings.l1,
            l2=settings.l2,
            positive=settings.positive,
            intercept=float(settings.fit_intercept),
            batch_size=float(settings.batch_size),
            average_from=float(settings.average),
        )
        self.numbers = tuple(rule)
        # Names the settings whose change makes the optimizer's state meaningless.
        flags = (settings.batch_size, bool(settings.l1), settings.average, settings.positive)
        self.name = f"{settings.solver} {settings.optimizer} {flags}"
        if self.scaled:
            self.name += f" {zlib.crc32(self.scales.astype('<f8').tobytes())}"


class Stepper:
    """The optimizer's state, and the steps that advance it in place."""

    def __init__(
        self, update: Update, model: Array, block: Block | None, saved: Storage | None = None
    ) -> None:
        self.update, (k, width) = update, model.shape
        self.flipped = update.direct and block is not None and block.flips(k)
        if saved is not None:
            self.storage = Storage(*map(np.array, saved))
            return
        marks, touched = _NO_MARKS, _NO_INDICES
        if self.flipped:
            slots = aligned_zeros(width, whole_vectors(k), 1)
        elif update.direct:  # The intercept has a vector of its own.
            slots = aligned_zeros(1, k, whole_vectors(width - 1) + LANES)
        else:
            slots = aligned_zeros(len(Planes._fields), k, width)
            marks = np.zeros((len(Marks._fields) - (not update.scaled), width))
            touched = np.zeros(width, np.int64)
        weights = (slots.T[:, :k] if self.flipped else slots)[WEIGHT]
        weights[:, : width - 1], weights[:, -1] = model[:, :-1], model[:, -1]
        self.storage = Storage(slots, marks, _START.copy(), touched)

    @property
    def steps(self) -> float:
        return self.storage.clock.item(_STEPS)

    @steps.setter
    def steps(self, count: float) -> None:
        self.storage.clock[_STEPS] = count

    @property
    def pending(self) -> float:
        """The rows of an unfinished mini-batch."""
        return self.storage.clock.item(_PENDING)

    def epochs(
        self, block: Block, order: Array, seed: Array, rates: Array, finish: bool = True
    ) -> Array:
        """Run one epoch for each row of `rates`; return the model after each."""
        update, outputs = self.update, self.update.outputs
        k, n, direct = len(outputs.columns), len(order), update.direct
        kernel = run_epochs(
            block.layout, outputs.evaluate, direct, k == 1, self.flipped, update.scaled
        )
        models = np.empty((len(rates), k, block.n_features + 1))
        # A `Targets` and a `Visit`, unnamed: naming them would slow a call on one row.
        targets = block.y, block.weights, block.labelled, outputs.columns, update.shape
        state, room = (tuple(self.storage), update.numbers, update.scales), epoch_scratch(k)
        entries = block.size // block.n_rows + _ROW_OVERHEAD + update.decays_all * block.n_features
        length = _CALL_WORK // (k * entries * (1 if direct else _INDIRECT_COST)) + 1
        if n * len(rates) <= length:
            whole = order, seed, rates, 0, n, finish, models
            kernel(block.rows, targets, whole, *state, np.zeros(room))
            return models
        together = max(length // n, 1)
        for epoch in range(0, len(rates), together):
            some = slice(epoch, epoch + together)
            for start in range(0, n, length):
                stop = min(start + length, n)
                out = models[some] if stop == n else NO_STACK
                visit = Visit(order, seed, rates[some], start, stop, finish and stop == n, out)
                kernel(block.rows, targets, tuple(visit), *state, np.zeros(room))
        return models

    def iterate(self) -> Array:
        """The weights after a full-batch step; with averaging, not the model."""
        weights = self.storage.slots[WEIGHT].copy()
        weights[:, :-1] *= self.storage.clock[_SCALE]
        return weights

    def step(self, gradient: Array, rows: int, rate: float) -> Array:
        """Step on the mean gradient of some rows; return the model."""
        storage, update, out = self.storage, self.update, np.empty(gradient.shape)
        np.multiply(gradient, rows, out=storage.slots[_GRADIENT])
        storage.clock[_PENDING] = rows
        kernel = updates.full_step("", update.scaled)
        kernel(tuple(storage), update.numbers, update.scales, rate, out)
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
