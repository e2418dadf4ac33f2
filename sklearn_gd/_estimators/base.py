"""The estimator that the regressor and the classifier share.

`fitting` and `streaming` work on new arrays and return fitted attributes, which are
assigned in one step. So a failure changes nothing, and a concurrent `predict` sees the
old model or the new one.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._data import Block, InMemory, tasks
from .._data.detection import is_dask
from .._data.source import open_source
from .._kernels.compiler import Array
from .._kernels.losses import Loss
from .._problem.monitor import HISTORY_COLUMNS
from .._problem.settings import Settings
from . import curve as curves
from . import fitting
from .callbacks import Hooks
from .locks import updating
from .state import restored, saved
from .validation import inputs
from .validation.parameters import read_settings

# From scores and the saved state to what a prediction method returns.
Finish = Callable[[Array, dict[str, Any]], Array]
_OPTIONAL = ("feature_names_in_", "coef_path_", "intercept_path_", "_plan")


@functools.cache
def _defaults(cls: type) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(cls).parameters.items()}


def _score_rows(attributes: dict[str, Any], finish: Finish, X: Any, min_rows: int = 1) -> Array:
    X = inputs.as_matrix(X, "X", min_rows)
    # Users may have replaced these, and the kernel checks no shapes.
    coef = np.array(attributes["coef_"], np.float64, copy=None, order="C", ndmin=2)
    intercept = np.array(attributes["intercept_"], np.float64, ndmin=1)
    if X.shape[1] != coef.shape[1] or len(intercept) != len(coef):
        inputs.require_width(attributes["_name"], X.shape[1], coef.shape[1])
        intercept = np.broadcast_to(intercept, len(coef)).copy()
    scores, finite = tasks.scores(X, coef, intercept, attributes["n_jobs"])
    if not finite:
        inputs.refuse_overflow(InMemory(Block(X), 1), attributes.get("feature_names_in_"))
    return finish(scores, attributes["_state"])


class BaseGD(CallbackSupportMixin, BaseEstimator):
    """Subclasses choose the losses and the encoding of the targets."""

    _encoding_type: ClassVar[Any]
    _losses: ClassVar[Callable[..., dict[str, Loss]]]
    _state: dict[str, Any]
    coef_: Array
    intercept_: Any
    loss: str
    penalty: str | None
    random_state: Any
    warm_start: bool

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of __init__, given as its locals."""
        self.__dict__.update(item for item in arguments.items() if item[0] != "self")

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__.pop("_plan", None)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {
            name: value for name, value in super().__getstate__().items() if name != "_plan"
        }
        return saved(attributes) if "_state" in attributes else attributes

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(restored(state) if "_state" in state else state)

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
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
        return curves.as_history(state["curve"]) if "curve" in state else state["history"]

    def _settings(self, streaming: bool, **overrides: Any) -> Settings:
        # A subclass may take fewer parameters; the defaults are those of our own class.
        public_class = next(cls for cls in type(self).__mro__ if "_encoding_type" in vars(cls))
        defaults = _defaults(public_class)
        params = {name: getattr(self, name) for name in defaults} | overrides
        return read_settings(params, defaults, public_class._losses, streaming)  # type: ignore[attr-defined]

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _adopt(self, fitted: dict[str, Any]) -> None:
        """Become the result of a successful call, in one step."""
        self.__dict__.update(fitted)
        for name in _OPTIONAL:
            if name not in fitted:
                self.__dict__.pop(name, None)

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
        **params: Any,
    ) -> Self:
        """Fit the model by gradient descent.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_samples, n_features)
            Training rows. The automatic mode needs no scaling.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Targets or labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. At a numeric `alpha`, only their ratios matter. To
            "auto", a weight of 2 is a repeated row.
        coef_init : array-like shaped like `coef_`, default=None
            Where to start the weights.
        intercept_init : array-like shaped like `intercept_`, default=None
            Where to start the intercept.
        X_val : array-like of shape (n_validation, n_features), default=None
            Validation rows. Their loss goes in `history_`, and early stopping uses
            them in place of `validation_fraction`.
        y_val : array-like, default=None
            The targets of `X_val`.
        **params : dict
            Metadata for callbacks, with metadata routing and scikit-learn 1.10 or later.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        metadata = {"sample_weight": sample_weight, "X_val": X_val, "y_val": y_val}
        hooks = Hooks.of(self, X, y, metadata, params)
        start, validation = (coef_init, intercept_init), (X_val, y_val)
        fitted = fitting.fit(self, (X, y, sample_weight), start, validation, hooks)
        with updating(self):
            self._adopt(fitted)
        return self

    def _snapshot(self, X: Any) -> dict[str, Any]:
        """The attributes of one consistent model, whatever other threads are doing."""
        attributes = vars(self).copy()
        if "_state" not in attributes:
            check_is_fitted(self)
        inputs.require_names(self, X, attributes.get("feature_names_in_"))
        attributes["_name"] = type(self).__name__
        return attributes

    def _for_workers(self, X: Any, finish: Finish) -> Callable[[Any], Array]:
        """A function that predicts for one partition, without the solver's memory."""
        attributes = self._snapshot(X)
        state = {name: attributes["_state"][name] for name in ("trained_with", "encoding")}
        needed = ("coef_", "intercept_", "feature_names_in_", "_name")
        light = {"_state": state, "n_jobs": 1, **{name: attributes.get(name) for name in needed}}
        return functools.partial(_score_rows, light, finish, min_rows=0)

    def _predict(self, X: Any, finish: Finish) -> Any:
        """Score X and apply `finish`; lazily if X is a Dask collection."""
        if type(X) is not np.ndarray and is_dask(X):
            from .._data.distributed import map_rows

            return map_rows(X, self._for_workers(X, finish))
        return _score_rows(self._snapshot(X), finish, X)

    def _compare_partitions(
        self, X: Any, y: Any, sample_weight: Any, finish: Finish, compare: Callable[..., Any]
    ) -> list[Any]:
        """``compare(y, predictions, weights)`` for each partition of Dask input."""
        predict = self._for_workers(X, finish)
        source = open_source(X, y, sample_weight, functools.partial(inputs.as_parts, "X"), 1)
        return source.survey(
            lambda X, y, weights: compare(
                y, predict(X), weights if len(weights) else np.ones(len(y))
            )
        )
