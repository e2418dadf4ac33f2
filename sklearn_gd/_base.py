"""The one skeleton of fit, partial_fit and prediction.

A call works on new arrays and assigns them in one step once it has succeeded, so a
failure changes nothing and a concurrent `predict` sees one model or the other.
"""

import copy
import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from . import _curve
from ._callbacks import Observer, run_observed
from ._data import Block, Dataset, InMemory, holdout, tasks
from ._data.source import is_dask, open_source
from ._encodings import Encoding, LabelEncoding
from ._kernels.compiler import Array
from ._kernels.losses import Loss
from ._objective import NotFiniteError, Objective, Outputs
from ._settings import Settings
from ._solvers import automatic, classic_fit, classic_stream, growth, online
from ._solvers.monitor import HISTORY_COLUMNS, Monitor, Outcome
from ._validation import inputs
from ._validation.parameters import read_settings

# The version of the saved `_state`, which docs/architecture.md describes.
FORMAT = 1
_OPTIONAL = ("feature_names_in_", "coef_path_", "intercept_path_", "_plan")


class _Plan(NamedTuple):
    """What partial_fit derives from the parameters; kept until one of them is set."""

    encoding: Encoding
    stream: online.Stream | classic_stream.Stream


@functools.cache
def _defaults(cls: type) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(cls).parameters.items()}


class BaseGD(CallbackSupportMixin, BaseEstimator):
    """What the regressor and the classifier share. They differ in their encoding."""

    _encoding_type: ClassVar[Any]
    _losses: ClassVar[Callable[..., dict[str, Loss]]]
    _state: dict[str, Any]
    coef_: Array
    intercept_: Any
    loss: str
    n_jobs: int | None
    random_state: Any
    warm_start: bool

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of __init__, given as its locals."""
        vars(self).update(item for item in arguments.items() if item[0] != "self")

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop("_plan", None)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_plan"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        found = state.get("_state", {}).get("format", FORMAT)
        if found != FORMAT:
            raise ValueError(
                f"This model was saved in format {found}, but this version of sklearn_gd reads "
                f"format {FORMAT}. Upgrade sklearn_gd."
            )
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    @property
    def history_(self) -> pd.DataFrame:
        """One row for each iteration of the fit, or for each point of a stream's curve."""
        history = pd.DataFrame(self._history(), columns=list(HISTORY_COLUMNS))
        return history.set_axis(pd.RangeIndex(1, len(history) + 1, name="iteration"))

    @property
    def loss_curve_(self) -> Array:
        """The objective after each iteration, or the progressive loss of a stream."""
        return self._history()[:, 0].copy()

    def _history(self) -> Array:
        check_is_fitted(self)
        state = self._state
        return _curve.as_history(state["curve"]) if "curve" in state else state["history"]

    def _settings(self, streaming: bool) -> Settings:
        # A subclass may take fewer parameters; the defaults are those of our own class.
        own = next(cls for cls in type(self).__mro__ if "_encoding_type" in vars(cls))
        defaults = _defaults(own)
        params = {name: getattr(self, name) for name in defaults}
        return read_settings(params, defaults, own._losses, streaming)  # type: ignore[attr-defined]

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _adopt(self, fitted: dict[str, Any]) -> None:
        """Become the result of a successful call, in one step."""
        vars(self).update(fitted)
        for name in _OPTIONAL:
            if name not in fitted:
                vars(self).pop(name, None)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Fit the model by gradient descent.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_samples, n_features)
            Training rows. The automatic mode needs no scaling.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Targets or labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. Only their ratios matter.
        coef_init : array-like shaped like `coef_`, default=None
            Where to start the weights.
        intercept_init : array-like shaped like `intercept_`, default=None
            Where to start the intercept.
        X_val : array-like of shape (n_validation, n_features), default=None
            Validation rows. Their loss goes in `history_`, and early stopping uses
            them in place of `validation_fraction`.
        y_val : array-like, default=None
            The targets of `X_val`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        settings = self._settings(streaming=False)
        common = inputs.feature_names(self, X)
        encoding, data = self._load(settings, X, y, sample_weight)
        common["n_features_in_"] = data.n_features
        outputs, seed = Outputs.of(settings, encoding.n_columns, encoding.labelled), self._seed()
        validation = None
        if X_val is not None or y_val is not None:
            validation = self._load_validation(settings, X_val, y_val, encoding, common)
        elif settings.early_stopping:
            split = seed, settings.validation_fraction
            validation = data.transform(holdout.validation_part, *split)
            data = data.transform(holdout.training_part, *split)
        objective = Objective(data, settings, outputs)
        held_out = Objective(validation, settings, outputs) if validation else None
        if not objective.targets[0]:
            raise ValueError(
                "Every sample weight is zero (after class_weight), so there is nothing to fit."
            )
        if held_out and not held_out.targets[0]:
            raise ValueError(
                f"early_stopping=True has no rows to validate on among n_samples={data.n_rows}. "
                "Pass more rows, or X_val and y_val."
            )
        shape = len(outputs.columns), data.n_features + 1
        start = self._start(settings, shape, encoding, coef_init, intercept_init)

        def describe(model: Array) -> dict[str, Any]:
            return {**common, **encoding.attributes(model), "_state": _state(settings, encoding)}

        def solve(observer: Observer | None) -> dict[str, Any]:
            monitor = Monitor(settings, shape[0] * shape[1], held_out, observer)
            if settings.automatic:
                # Any samples will do, so without a random_state they are always the same.
                chosen = 0 if self.random_state is None else seed
                outcome = automatic.fit(objective, start, chosen, monitor)
            else:
                outcome = classic_fit.fit(objective, start, seed, monitor)
            self._report(outcome, monitor)
            fitted = describe(outcome.model if monitor.best_model is None else monitor.best_model)
            fitted["_state"].update(memory=outcome.memory, history=np.array(monitor.history))
            fitted.update(n_iter_=len(monitor.history), converged_=bool(outcome.converged))
            fitted["optimizer_"] = "lbfgs" if settings.automatic else settings.optimizer
            if settings.record_path:
                path = [encoding.attributes(model) for model in monitor.path]
                fitted["coef_path_"] = np.array([step["coef_"] for step in path])
                fitted["intercept_path_"] = np.array([step["intercept_"] for step in path])
            return fitted

        try:
            self._adopt(run_observed(self, solve, describe, settings.max_iter, X, y, sample_weight))
        except NotFiniteError:
            inputs.refuse_overflow(data, common.get("feature_names_in_"))
        return self

    def _load(self, settings: Settings, X: Any, y: Any, weights: Any) -> tuple[Encoding, Dataset]:
        source = open_source(
            X, y, weights, functools.partial(inputs.as_parts, "X"), settings.n_jobs
        )
        surveys = source.survey(functools.partial(self._encoding_type.survey, settings))
        encoding = self._encoding_type.of(settings, surveys)
        encoding.require_complete(settings)
        return encoding, source.dataset(functools.partial(encoding.block, settings))

    def _load_validation(
        self, settings: Settings, X: Any, y: Any, encoding: Encoding, common: dict[str, Any]
    ) -> Dataset:
        if X is None or y is None:
            raise ValueError("X_val and y_val must be passed together; one of them is None.")
        names, fitted_like = common.get("feature_names_in_"), copy.copy(self)
        fitted_like._adopt(common)
        inputs.require_names(fitted_like, X, names)
        source = open_source(
            X, y, None, functools.partial(inputs.as_parts, "X_val"), settings.n_jobs
        )
        data = source.dataset(functools.partial(encoding.block, settings))
        inputs.require_width(self, data.n_features, common["n_features_in_"], "X_val")
        inputs.refuse_not_finite(data, names, "X_val")
        return data

    def _start(
        self,
        settings: Settings,
        shape: tuple[int, int],
        encoding: Encoding,
        coef: Any,
        intercept: Any,
    ) -> Array | None:
        """The model to start from; None leaves it to the solver."""
        names = "coef_init", "intercept_init"
        if intercept is not None and not settings.fit_intercept and np.any(intercept):
            raise ValueError(
                f"intercept_init={intercept!r} cannot be used with fit_intercept=False."
            )
        if coef is None and self.warm_start and self.__sklearn_is_fitted__():
            if isinstance(encoding, LabelEncoding):
                old, new = self._state["encoding"]["classes"].tolist(), encoding.classes.tolist()
                if old != new:
                    raise ValueError(
                        f"warm_start=True needs the classes of the last fit, {old}, but y has {new}."
                    )
            coef, names = self.coef_, ("With warm_start=True, coef_", names[1])
            if intercept is None and settings.fit_intercept:
                intercept = self.intercept_
        if coef is None and intercept is None:
            return None
        start = inputs.as_model(coef, intercept, shape, names)
        if settings.positive:
            start[:, :-1] = start[:, :-1].clip(min=0)
        return start

    def _report(self, outcome: Outcome, monitor: Monitor) -> None:
        settings = monitor.settings
        if settings.verbose:
            print(f"Stopped after {len(monitor.history)} iterations: {outcome.reason}.")
        if not outcome.converged and settings.tol is not None and monitor.stopped_by != "callback":
            message = f"{type(self).__name__} did not converge: {outcome.reason}."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        own = vars(self)
        state, plan = own.get("_state"), own.get("_plan")
        settings = plan.stream.settings if plan else self._settings(streaming=True)
        if state is None:
            fitted = inputs.feature_names(self, X)
            names = fitted.get("feature_names_in_")
        else:
            names = own.get("feature_names_in_")
            fitted = {} if names is None else {"feature_names_in_": names}
            inputs.require_names(self, X, names)
        X, y, weights = inputs.as_parts("X", X, y, sample_weight, 0 if state else 1)
        if state is None:
            plan = self._first_plan(settings, y, classes)
            model, memory = np.zeros((len(plan.stream.outputs.columns), X.shape[1] + 1)), None
            state = _state(settings, plan.encoding)
            fitted["n_features_in_"] = X.shape[1]
        else:
            inputs.require_width(self, X.shape[1], own["n_features_in_"])
            plan = plan or self._resumed_plan(settings, state)
            if not len(y):
                return self
            model = np.empty((len(plan.stream.outputs.columns), X.shape[1] + 1))
            model[:, :-1], model[:, -1], memory = own["coef_"], own["intercept_"], state["memory"]

        encoding, block = plan.encoding.chunk(settings, X, y, weights, classes)
        weight = float(block.n_rows)
        if len(block.weights):
            weight = float(block.weights.sum())
            if not block.weights.all():
                inputs.refuse_not_finite(InMemory(block, 1), names)
                if not weight and memory is not None:
                    return self
                if not weight:
                    raise ValueError(
                        "Every sample weight in the first chunk is zero, so there is nothing to learn."
                    )
                block = block.take(np.flatnonzero(block.weights))
        if encoding is not plan.encoding:
            if encoding.n_columns != plan.encoding.n_columns:
                grown = _new_plan(settings, encoding)
                old = plan.encoding.positions(encoding)
                model, memory = growth.grow(model, memory, old, grown.stream.outputs, settings.fit_intercept)
                plan = grown
            plan = plan._replace(encoding=encoding)
        try:
            model, memory, loss = plan.stream.update(block, model, memory, self._seed)
        except NotFiniteError:
            inputs.refuse_overflow(InMemory(block, settings.n_jobs), names)

        curve = _curve.extended(state.get("curve", _curve.EMPTY), loss, weight, block.n_rows)
        fitted.update(encoding.attributes(model))
        fitted["n_iter_"] = own.get("n_iter_", 0) + 1
        fitted["_plan"] = plan
        if plan is own.get("_plan"):
            fitted["_state"] = {**state, "memory": memory, "curve": curve}
            own.update(fitted)
        else:
            fitted["_state"] = {**_state(settings, encoding), "memory": memory, "curve": curve}
            fitted["optimizer_"] = "online-newton" if settings.automatic else settings.optimizer
            self._adopt({**fitted, "converged_": False})
        return self

    def _first_plan(self, settings: Settings, y: Array, classes: Any) -> _Plan:
        survey = self._encoding_type.survey(settings, y, np.zeros(len(y)))
        encoding = self._encoding_type.of(settings, [survey], classes)
        if classes is not None:
            encoding.require_complete(settings)
        return _new_plan(settings, encoding)

    def _resumed_plan(self, settings: Settings, state: dict[str, Any]) -> _Plan:
        """The plan for a fitted model, if the parameters still allow it to go on."""
        for name, value in _state(settings, None)["trained_with"].items():
            if value != state["trained_with"][name]:
                raise ValueError(
                    f"partial_fit cannot go on with {name}={value!r}: the model so far was trained with "
                    f"{name}={state['trained_with'][name]!r}. Call fit, or start again from a clone."
                )
        if settings.automatic and state["memory"]["method"] == "classic":
            raise ValueError(
                "partial_fit cannot change from the classic mode to the automatic one, which needs the "
                "curvature of the rows already seen. Keep eta (or optimizer='plain') set, call fit, or "
                "start again from a clone."
            )
        return _new_plan(settings, self._encoding_type(**state["encoding"]))

    def _snapshot(self) -> dict[str, Any]:
        """The attributes of one consistent model, whatever other threads are doing."""
        own = vars(self).copy()
        if "_state" not in own:
            check_is_fitted(self)
        return own

    def _predict(self, X: Any, finish: Callable[[Array, dict[str, Any]], Array]) -> Any:
        """Score X, then apply ``finish(scores, state)``; lazily if X is a Dask collection."""
        own = self._snapshot()
        names, width = own.get("feature_names_in_"), own["n_features_in_"]
        inputs.require_names(self, X, names)
        if is_dask(X):
            from ._data.distributed import map_rows

            inputs.require_width(self, X.shape[1] if X.ndim == 2 else 0, width)
            # Workers need no memory of the training rows.
            state = {name: part for name, part in own["_state"].items() if name != "memory"}
            light = {**own, "_state": state, "_plan": None, "n_jobs": 1}
            return map_rows(X, functools.partial(_scores, light, finish, 0), width)
        X = inputs.as_matrix(X)
        inputs.require_width(self, X.shape[1], width)
        return _scores(own, finish, 1, X)


def _scores(own: dict[str, Any], finish: Callable[..., Array], min_rows: int, X: Any) -> Array:
    block = Block(X if min_rows else inputs.as_matrix(X, min_rows=0))
    coef = np.ascontiguousarray(own["coef_"], np.float64).reshape(-1, block.n_features)
    intercept = np.empty(len(coef))
    intercept[:] = own["intercept_"]
    scores, finite = tasks.scores(block, coef, intercept, own["n_jobs"])
    if not finite:
        inputs.refuse_overflow(InMemory(block, 1), own.get("feature_names_in_"))
    return finish(scores, own["_state"])


def _new_plan(settings: Settings, encoding: Encoding) -> _Plan:
    outputs = Outputs.of(settings, encoding.n_columns, encoding.labelled)
    return _Plan(
        encoding, (online if settings.automatic else classic_stream).Stream(settings, outputs)
    )


def _state(settings: Settings, encoding: Encoding | None) -> dict[str, Any]:
    """The saved state, less the solver's memory and the history."""
    trained_with = {"loss": settings.loss_name, "fit_intercept": settings.fit_intercept}
    if parameter := settings.loss.parameter:
        trained_with[parameter] = settings.loss_parameter
    return {
        "format": FORMAT,
        "trained_with": trained_with,
        "encoding": encoding and encoding._asdict(),
    }
