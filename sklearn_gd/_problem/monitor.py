"""One monitor for every fit: history, early stopping, progress lines and observers."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._kernels.compiler import Array
from .objective import NotFiniteError, Objective
from .settings import Settings

HISTORY_COLUMNS = ("objective", "step_size", "rows_per_step", "validation_loss", "seconds")
_MAX_PATH_BYTES = 2**31


class Outcome(NamedTuple):
    """How a fit ended."""

    model: Array
    converged: bool
    # `stop_reason_`, and the same in words, with any advice.
    stop: str
    reason: str
    gap: float
    optimizer: str
    # What partial_fit needs in order to carry on; each mode has its own kind.
    memory: object


class Monitor:
    """Records each iteration, and stops a fit for the reasons that all solvers share.

    `observer` is called with each iteration's model, and may return True to stop.
    """

    def __init__(
        self,
        settings: Settings,
        model_size: int,
        validation: Objective | None = None,
        observer: Callable[[Array], bool] | None = None,
    ) -> None:
        if settings.record_path and 8 * model_size * settings.max_iter > _MAX_PATH_BYTES:
            raise ValueError(
                f"record_path=True could need more than 2 GiB for {model_size} weights and "
                f"max_iter={settings.max_iter}. Lower max_iter to "
                f"{_MAX_PATH_BYTES // (8 * model_size)} or less, or turn record_path off."
            )
        self.settings, self.validation, self.observer = settings, validation, observer
        self.history: list[tuple[float, ...]] = []
        self.path: list[Array] = []
        self.best_model: Array | None = None
        self.best_iteration = 0
        # The parameter, or "callback", that ended the fit.
        self.stopped_by: str | None = None
        self.watched = bool(observer or validation or settings.verbose)
        self.best_loss, self._stalls = math.inf, 0
        self._start = time.perf_counter()

    @property
    def converged(self) -> bool:
        return self.stopped_by in ("atol", "early_stopping")

    def record(
        self, objective: float, step_size: float, rows: float, current: Callable[[], Array]
    ) -> bool:
        """Log an iteration, whose model is `current()`. Says whether to stop."""
        settings, history = self.settings, self.history
        model = current() if self.watched or settings.record_path else np.empty(0)
        held_out = self._validate(model) if self.validation else math.nan
        seconds = time.perf_counter() - self._start
        comparable = history and history[-1][2] == rows  # J on another sample is not.
        if comparable and abs(history[-1][0] - objective) < settings.atol:
            self.stopped_by = "atol"
        history.append((objective, step_size, rows, held_out, seconds))
        if settings.record_path:
            self.path.append(model)
        if settings.verbose:
            extra = f"  validation {held_out:<12.6g}" if self.validation else ""
            print(
                f"iter {len(history):>4}  objective {objective:<14.8g}  step "
                f"{step_size:<9.3g}  rows {rows:<9.0f}{extra}  {seconds:.3f} s"
            )
        if self.observer and self.observer(model):
            self.stopped_by = "callback"
        if len(history) >= settings.max_iter and not self.stopped_by:
            self.stopped_by = "max_iter"
        return self.stopped_by is not None

    def _validate(self, model: Array) -> float:
        assert self.validation is not None
        loss = float(self.validation.losses(model[None])[0])
        if math.isnan(loss):
            raise NotFiniteError
        if self.settings.early_stopping:
            improved = loss < self.best_loss * (1 - (self.settings.tol or 0.0))
            self._stalls = 0 if improved else self._stalls + 1
            if loss < self.best_loss:
                self.best_loss, self.best_model = loss, model
                self.best_iteration = len(self.history)
            if self._stalls >= self.settings.n_iter_no_change:
                self.stopped_by = "early_stopping"
        return loss

    def explain(self) -> str:
        """Why the monitor stopped the fit."""
        settings = self.settings
        return {
            "atol": f"the objective changed by less than atol={settings.atol}",
            "callback": "a callback asked to stop",
            "early_stopping": "the validation loss did not improve for "
            f"n_iter_no_change={settings.n_iter_no_change} iterations",
            "max_iter": f"max_iter={settings.max_iter} was reached",
        }[self.stopped_by or ""]
