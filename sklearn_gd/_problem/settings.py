"""An estimator's parameters after validation, in the terms that solvers use."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .._kernels.compiler import Array
from .._kernels.losses import Loss


@dataclass(frozen=True)
class Settings:
    """Fields named as parameters mean the same; the others are derived from them."""

    loss_name: str
    loss: Loss
    # The value of `loss.parameter`.
    loss_parameter: float | None
    # With `chooses_alpha`, this stands only until the automatic mode has made its choice.
    alpha: float
    chooses_alpha: bool
    l1_ratio: float
    # None stands for ones.
    penalty_scale: Array | None
    positive: bool
    fit_intercept: bool
    class_weight: Any

    automatic: bool
    solver: str
    optimizer: str
    momentum: float
    # None asks for a stable rate.
    eta: float | None
    learning_rate: str | Callable[[int], float]
    # Zero unless the schedule is "invscaling".
    power_t: float
    batch_size: int
    # Averaging starts with this row, counted from 1; zero turns it off.
    average: int
    shuffle: bool
    half_life: float | None

    max_iter: int
    tol: float | None
    atol: float
    n_iter_no_change: int
    early_stopping: bool
    validation_fraction: float
    record_path: bool
    verbose: int
    n_jobs: int | None

    @functools.cached_property
    def l1(self) -> float:
        """The factor on |V|_1, where V = penalty_scale * W."""
        return self.alpha * self.l1_ratio

    @functools.cached_property
    def l2(self) -> float:
        """The factor on |V|^2 / 2."""
        return self.alpha * (1 - self.l1_ratio)

    def with_penalty(self, alpha: float, penalty_scale: Array | None) -> "Settings":
        return replace(self, alpha=alpha, penalty_scale=penalty_scale, chooses_alpha=False)

    @property
    def constrained(self) -> bool:
        """Whether some weights may come to rest at exactly zero."""
        return self.l1 > 0 or self.positive
