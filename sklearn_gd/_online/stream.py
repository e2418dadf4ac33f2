"""The automatic stream: each chunk minimises its loss plus a memory of earlier rows.

A memory is a dictionary of plain arrays. Its "method" says which kind it is:

- "matrix": a curvature matrix, for models small enough to afford one;
- "diagonal": one curvature per weight;
- "fit": what a full fit leaves, from which one of the others is built when needed.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._curvature.structure import own_blocks
from .._data import Block, InMemory
from .._data.threads import serial_blas
from .._kernels import stream
from .._kernels.compiler import Array
from .._kernels.quadratic import solve_smooth, solve_sparse
from .._kernels.stream_matrix import absorb_batch, matrix_scratch
from .._problem.objective import NotFiniteError, Objective, Outputs, loss_shape
from .._problem.settings import Settings
from . import diagonal as online_diagonal
from . import replay

Memory = dict[str, Any]

_MAX_WIDTH, _MAX_ENTRIES, _MAX_COUPLED = 1025, 2**23, 512
# A fit keeps less, as most fitted models never stream.
MAX_FIT_ENTRIES = 2**21
# The arrays that kernels change in place, and so the ones that each call copies.
_OVERWRITTEN = {
    "matrix": ("tally", "moments", "gradient", "hessian"),
    "diagonal": ("tally",),
}


def block_size(k: int, width: int, group: int) -> int:
    """The side of each curvature matrix; 0 if the model is too large for any."""
    if group > 1 and k * width <= _MAX_COUPLED:
        return k * width
    return width if width <= _MAX_WIDTH and k * width**2 <= _MAX_ENTRIES else 0


def _empty(k: int, width: int, size: int, is_sparse: bool = False) -> Memory:
    memory: Memory = {"tally": np.zeros(stream.LEVELS + 2 * k)}
    if not size:
        return {"method": "diagonal", **online_diagonal.empty(k, width, is_sparse), **memory}
    return {
        "method": "matrix",
        "moments": np.zeros((2, width - 1)),
        "gradient": np.zeros((k, width)),
        "hessian": np.zeros((k * width // size, size, size)),
        **memory,
    }


def from_fit(fit: Memory, model: Array) -> Memory:
    """A stream's memory from a fit's, which leaves out unused columns."""
    (k, width), used, curvature = model.shape, fit["columns"], fit["curvature"]
    if curvature.ndim == 3 and width > max(_MAX_WIDTH, len(used)):
        curvature = own_blocks(curvature, len(used)).diagonal(axis1=1, axis2=2)
    if curvature.ndim == 2:
        memory = {"method": "diagonal", **online_diagonal.from_fit(fit, curvature, width)}
    else:
        count = curvature.shape[1] // len(used)
        memory = _empty(k, width, count * width)
        places = np.add.outer(np.arange(count) * width, used).ravel()
        memory["hessian"][:, places[:, None], places] = curvature
        memory["gradient"][:, used] = fit["gradient"]
        memory["moments"][:, used[:-1]] = fit["moments"] * [[1.0], [fit["tally"][stream.WEIGHT]]]
    memory["tally"] = np.array(fit["tally"])
    return memory


class Stream:
    """The automatic update for fixed settings and outputs. It holds no state."""

    def __init__(self, settings: Settings, outputs: Outputs) -> None:
        self.settings, self.outputs = settings, outputs
        self.shape = loss_shape(settings)
        decay = 0.5 ** (1 / settings.half_life) if settings.half_life else 1.0
        numbers = [settings.l1, settings.l2, settings.positive, settings.fit_intercept, decay]
        self.options = np.array(numbers, dtype=np.float64)
        if settings.penalty_scale is not None:
            self.options = np.append(self.options, settings.penalty_scale)

    @functools.cached_property
    def _absorb_batch(self) -> Any:
        settings = self.settings
        solve = solve_sparse if settings.constrained else solve_smooth
        return absorb_batch("", self.outputs.evaluate, solve, settings.loss.quadratic)

    def update(
        self, block: Block, model: Array, memory: Memory | None, seed: Callable[[], int]
    ) -> tuple[Array, Memory, float]:
        """Learn from rows with positive weights, overwriting `model`.

        Returns the model, a new memory, and the rows' summed loss beforehand.
        """
        (k, width), before = model.shape, None
        if memory is None:
            before = self._loss(block, model)
            memory = _empty(k, width, block_size(k, width, self.outputs.group), block.sparse)
            self._begin(block, model, memory)
        elif memory["method"] == "fit":
            memory = from_fit(memory, model)
        else:
            memory = memory.copy()
            for name in _OVERWRITTEN[memory["method"]]:
                memory[name] = memory[name].copy()
        if memory["method"] == "matrix":
            absorb, size = self._with_matrix, memory["hessian"].shape[1]
            row_work = k * width * size
            if row_work * (block.n_rows + size) < 2**22 and block.n_rows <= 4096:
                loss = absorb(block, model, memory)
                return model, memory, loss if before is None else before
            length = max(min(2**31 // row_work, 2**20 // k, 4096), 64)
        else:
            absorb = self._with_diagonal
            length = max(2**24 * block.n_rows // (k * (block.size + 8 * block.n_rows)), 1)
        if before is None and block.n_rows > length:
            before = self._loss(block, model)
        with serial_blas() if memory["method"] == "matrix" else contextlib.nullcontext():
            for start in range(0, block.n_rows, length):
                part = block.take(slice(start, start + length)) if block.n_rows > length else block
                loss = absorb(part, model, memory)
        return model, memory, loss if before is None else before

    def _begin(self, block: Block, model: Array, memory: Memory) -> None:
        settings, (k, width) = self.settings, model.shape
        # Starting near the first rows keeps offsets in X and y from costing digits.
        if settings.fit_intercept and not block.labelled:
            mean = np.average(block.y, axis=0, weights=block.weights_of(slice(None)))
            model[:, -1] = np.log(np.where(mean > 0, mean, 1.0)) if settings.loss.domain else mean
        if memory["method"] != "matrix":
            return
        if settings.fit_intercept:
            memory["moments"][0] = block.take(slice(1)).dense()[0]
        if block.labelled and not settings.loss.quadratic and k * width <= _MAX_COUPLED:
            memory["pools"] = replay.no_pools(max(k, 2), width - 1)

    def _with_matrix(self, block: Block, model: Array, memory: Memory) -> float:
        pools = memory.get("pools")
        if pools is None:
            return self._absorb(block, model, memory)
        before = self._loss(block, model)
        if math.isnan(before):
            raise NotFiniteError
        batch = replay.with_stand_ins(pools, block)
        if batch is not None:
            for name in ("tally", "gradient", "hessian"):
                memory[name].fill(0.0)
            memory["moments"][1] = 0.0
        self._absorb(batch or block, model, memory)
        memory["pools"] = pools = replay.pooled(pools, block, rebuilt=batch is not None)
        memory["tally"][stream.COUNT] = pools["rows"]
        if not replay.looks_sorted(pools) or self.settings.half_life or model.size > _MAX_COUPLED:
            del memory["pools"]
        return before

    @np.errstate(all="ignore")
    def _loss(self, block: Block, model: Array) -> float:
        objective = Objective(InMemory(block, self.settings.n_jobs), self.settings, self.outputs)
        sums = objective.sums_at(model[None])
        return float(sums.loss.sum() * sums.weight)

    def _absorb(self, block: Block, model: Array, memory: Memory) -> float:
        X = block.X if block.layout == "C_float64" else block.dense()
        hessian = memory["hessian"]
        spare = matrix_scratch(len(X), *model.shape, self.outputs.group, hessian.shape[1])
        loss = self._absorb_batch(
            X, block.y, block.weights, block.labelled, self.outputs.columns,
            self.outputs.group, self.shape, self.options, model, memory["tally"],
            memory["moments"], memory["gradient"], hessian, np.empty(spare),
        )  # fmt: skip
        if math.isnan(loss):
            raise NotFiniteError
        return loss

    def _with_diagonal(self, block: Block, model: Array, memory: Memory) -> float:
        return online_diagonal.absorb(block, model, memory, self.outputs, self.shape, self.options)
