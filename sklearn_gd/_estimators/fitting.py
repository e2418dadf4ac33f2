"""The skeleton of `fit`: from a user's arguments to fitted attributes."""

import copy
import functools
import math
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._automatic import driver as automatic
from .._classic import fit as classic_fit
from .._data import Dataset, holdout
from .._data.source import open_source
from .._kernels.compiler import Array
from .._problem.monitor import Monitor, Outcome
from .._problem.objective import NotFiniteError, Objective, Outputs
from .._problem.settings import Settings
from .callbacks import Hooks, Observer, run_observed
from .encodings import Encoding, LabelEncoding
from .protocol import Estimator
from .state import new_state
from .validation import inputs, size
from .validation.parameters import require_scale_for_each_column


def fit(
    estimator: Estimator,
    training: tuple[Any, Any, Any],
    initial: tuple[Any, Any],
    validation: tuple[Any, Any],
    hooks: Hooks,
) -> dict[str, Any]:
    """The tuples are (X, y, sample_weight), (coef_init, intercept_init) and (X_val, y_val)."""
    X, y, sample_weight = training
    settings = estimator._settings(streaming=False)
    common = inputs.feature_names(estimator, X)
    encoding, objective = load(estimator, settings, X, y, sample_weight)
    data, outputs, seed = objective.data, objective.outputs, estimator._seed()
    common["n_features_in_"] = data.n_features

    held_out = None
    if validation[0] is not None or validation[1] is not None:
        held_out = _load_validation(estimator, settings, *validation, encoding, common)
    elif settings.early_stopping:
        held_out = data.transform(holdout.validation_part, seed, settings.validation_fraction)
        data = data.transform(holdout.training_part, seed, settings.validation_fraction)
        objective = Objective(data, settings, outputs)
    monitored = Objective(held_out, settings, outputs) if held_out else None
    if monitored and not monitored.targets[0]:
        raise ValueError(
            f"There are no rows to validate on, with n_samples={data.n_rows}. "
            "early_stopping=True needs more rows, or X_val and y_val."
        )
    shape = len(outputs.columns), data.n_features + 1
    start = _start(estimator, settings, shape, encoding, *initial)
    monitor: Monitor
    baseline = functools.cache(objective.baseline)

    def describe(model: Array, n_iter: int) -> dict[str, Any]:
        """A whole model. Until the fit ends, it has no memory of the rows for a stream."""
        state, used = new_state(settings, encoding), monitor.settings
        state.update(memory=None, history=np.array(monitor.history[:n_iter]))
        fitted = {**common, **encoding.attributes(model), "_state": state}
        fitted.update(alpha_=used.alpha, penalty_scale_=used.penalty_scale)
        fitted.update(n_iter_=n_iter, converged_=False, gap_=math.nan, stop_reason_=None)
        fitted["optimizer_"] = "lbfgs" if settings.automatic else settings.optimizer
        if settings.record_path:
            path = [encoding.attributes(model) for model in monitor.path[:n_iter]]
            fitted["coef_path_"] = np.array([step["coef_"] for step in path])
            fitted["intercept_path_"] = np.array([step["intercept_"] for step in path])
            state["path_start"] = baseline() * settings.automatic if start is None else start
        return fitted

    def solve(observer: Observer | None) -> dict[str, Any]:
        nonlocal monitor
        monitor = Monitor(settings, shape[0] * shape[1], monitored, observer)
        if settings.automatic:
            # Any samples will do, so without a random_state they are always the same.
            chosen = 0 if estimator.random_state is None else seed
            outcome = automatic.fit(objective, start, chosen, monitor)
        else:
            outcome = classic_fit.fit(objective, start, seed, monitor, automatic.reach)
        _report(estimator, outcome, monitor)
        model = outcome.model if monitor.best_model is None else monitor.best_model
        fitted = describe(model, len(monitor.history))
        fitted["_state"]["memory"], fitted["converged_"] = outcome.memory, bool(outcome.converged)
        fitted.update(gap_=outcome.gap, stop_reason_=outcome.stop, optimizer_=outcome.optimizer)
        return fitted

    try:
        return run_observed(estimator, solve, describe, settings.max_iter, hooks)
    except NotFiniteError:
        inputs.refuse_overflow(data, common.get("feature_names_in_"))


def load(
    estimator: Estimator, settings: Settings, X: Any, y: Any, weights: Any
) -> tuple[Encoding, Objective]:
    """Validate training data, and encode its targets."""
    kind = estimator._encoding_type
    source = open_source(X, y, weights, functools.partial(inputs.as_parts, "X"), settings.n_jobs)
    encoding = kind.of(settings, source.survey(functools.partial(kind.survey, settings)))
    encoding.require_complete(settings)
    data = source.dataset(functools.partial(encoding.block, settings))
    if encoding.labelled:
        size.warn_of_many_classes(encoding.n_columns, data.n_rows)
    require_scale_for_each_column(settings, data.n_features)
    outputs = Outputs.of(settings, encoding.n_columns, encoding.labelled)
    size.require_room(len(outputs.columns), data.n_features)
    objective = Objective(data, settings, outputs)
    if not objective.targets[0]:
        raise ValueError(
            "Every sample weight is zero, after class_weight: there is nothing to fit."
        )
    return encoding, objective


def _load_validation(
    estimator: Estimator,
    settings: Settings,
    X: Any,
    y: Any,
    encoding: Encoding,
    common: dict[str, Any],
) -> Dataset:
    if X is None or y is None:
        raise ValueError("X_val and y_val must be passed together, but one of them is None.")
    names, as_if_fitted = common.get("feature_names_in_"), copy.copy(estimator)
    as_if_fitted._adopt(common)
    inputs.require_names(as_if_fitted, X, names)
    source = open_source(X, y, None, functools.partial(inputs.as_parts, "X_val"), settings.n_jobs)
    data = source.dataset(functools.partial(encoding.block, settings))
    inputs.require_width(
        type(estimator).__name__, data.n_features, common["n_features_in_"], "X_val"
    )
    inputs.refuse_not_finite(data, names, "X_val")
    return data


def _start(
    estimator: Estimator,
    settings: Settings,
    shape: tuple[int, int],
    encoding: Encoding,
    coef: Any,
    intercept: Any,
) -> Array | None:
    """The model to start from; None leaves it to the solver."""
    names = "coef_init", "intercept_init"
    if intercept is not None and not settings.fit_intercept and np.any(intercept):
        raise ValueError(f"intercept_init={intercept!r} cannot be used with fit_intercept=False.")
    if coef is None and estimator.warm_start and estimator.__sklearn_is_fitted__():
        if isinstance(encoding, LabelEncoding):
            old, new = estimator._state["encoding"]["classes"].tolist(), encoding.classes.tolist()
            if old != new:
                raise ValueError(
                    f"warm_start=True needs the classes of the last fit, {old}, but y has {new}."
                )
        coef, names = estimator.coef_, ("With warm_start=True, coef_", names[1])
        if intercept is None and settings.fit_intercept:
            intercept = estimator.intercept_
    if coef is None and intercept is None:
        return None
    start = inputs.as_model(coef, intercept, shape, names)
    if settings.positive:
        start[:, :-1] = start[:, :-1].clip(min=0)
    return start


def _report(estimator: Estimator, outcome: Outcome, monitor: Monitor) -> None:
    settings = monitor.settings
    if settings.verbose:
        print(f"Stopped after {len(monitor.history)} iterations: {outcome.reason}.")
    if not outcome.converged and settings.tol is not None and monitor.stopped_by != "callback":
        message = f"{type(estimator).__name__} did not converge: {outcome.reason}."
        warnings.warn(message, ConvergenceWarning, stacklevel=6)
