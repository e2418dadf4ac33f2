"""The textbook updates, with exactly the settings given."""

import math
from typing import Any

import numpy as np

from .._data import Block
from .._data.block import NO_STACK, aligned_zeros
from .._kernels import updates
from .._kernels.compiler import Array
from .._kernels.epochs import run_epochs
from .._kernels.simd import LANES
from .._objective import Objective, Outputs
from .._settings import Settings

_NO_INDICES = np.empty(0, np.int64)
# Multiply-adds per kernel call: few enough for Ctrl-C to be felt at once.
_CALL_WORK = 2**26


def is_direct(settings: Settings) -> bool:
    """Whether each row updates the weights at once, with no other state."""
    simple = settings.optimizer == "plain" and settings.batch_size == 1
    extras = settings.constrained or settings.average
    return simple and settings.solver == "sgd" and not extras


def can_explode(settings: Settings) -> bool:
    """Whether errors can feed on themselves: the step must grow with the error."""
    return not settings.loss.bounded and settings.optimizer not in ("adagrad", "adam")


def _options(settings: Settings) -> Array:
    numbers = (
        updates.OPTIMIZERS.index(settings.optimizer), settings.momentum, settings.power_t,
        settings.l1, settings.l2, settings.positive, settings.fit_intercept,
        settings.batch_size, settings.average,
    )  # fmt: skip
    return np.array(numbers, np.float64)


class Stepper:
    """The optimizer's state, and the steps that advance it in place."""

    def __init__(
        self, settings: Settings, model: Array, saved: dict[str, Any] | None = None
    ) -> None:
        self.settings, self.direct = settings, is_direct(settings)
        self.options = _options(settings)
        if saved is not None:
            self.arrays = {
                name: np.array(saved[name]) for name in ("slots", "marks", "clock", "touched")
            }
            return
        k, width = model.shape
        extra = 0 if self.direct else width
        # Direct steps pad the weights to whole vectors, and then keep the intercept apart.
        shape = (
            (1, k, (width + 14) // LANES * LANES) if self.direct else (updates.PAID + 1, k, width)
        )
        slots = aligned_zeros(*shape)
        slots[updates.WEIGHT, :, : width - 1] = model[:, :-1]
        slots[updates.WEIGHT, :, -1] = model[:, -1]
        clock = np.zeros(updates.TOUCHED + 1)
        clock[updates.SCALE] = 1.0
        self.arrays = {
            "slots": slots,
            "marks": np.zeros((updates.LISTED + 1, extra)),
            "clock": clock,
            "touched": np.zeros(extra, np.int64),
        }

    def epochs(
        self, block: Block, outputs: Outputs,
        shape: Array,
        order: Array, seed: Array, rates: Array,
        finish: bool = True,
    ) -> Array:  # fmt: skip
        """Run one epoch for each row of `rates`; return the model after each."""
        arrays = self.arrays
        k, n = len(outputs.columns), len(order)
        kernel = run_epochs(block.layout, outputs.evaluate, self.direct, k == 1)
        models = np.empty((len(rates), k, block.n_features + 1))
        row_work = k * (block.size / block.n_rows + 30) * (1 if self.direct else 8)
        length = max(int(_CALL_WORK / row_work), 1)
        together = max(length // max(n, 1), 1)
        for epoch in range(0, len(rates), together):
            own = slice(epoch, epoch + together)
            for start in range(0, max(n, 1), length):
                last = start + length >= n
                kernel(
                    block.rows, block.y, block.weights, block.labelled, outputs.columns,
                    shape, order, seed, start, min(start + length, n),
                    finish and last, rates[own], self.options, arrays["slots"],
                    arrays["marks"], arrays["clock"], arrays["touched"],
                    models[own] if last else NO_STACK,
                )  # fmt: skip
        return models

    def iterate(self) -> Array:
        """The weights after a full-batch step; with averaging, not the model."""
        weights = self.arrays["slots"][updates.WEIGHT].copy()
        weights[:, :-1] *= self.arrays["clock"][updates.SCALE]
        return weights

    def step(self, gradient: Array, rows: int, rate: float) -> Array:
        """Step on the mean gradient of some rows; return the model."""
        arrays = self.arrays
        np.multiply(gradient, rows, out=arrays["slots"][updates.GRADIENT])
        arrays["clock"][updates.PENDING] = rows
        out = np.empty(gradient.shape)
        updates.full_step()(
            arrays["slots"], arrays["marks"], arrays["clock"], self.options, rate, out
        )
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
