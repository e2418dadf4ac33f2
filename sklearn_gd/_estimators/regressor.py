"""The regressor: targets in, predictions out."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from .._data.detection import is_dask
from .._kernels.compiler import Array
from .._kernels.losses import regression_losses
from . import streaming
from .base import BaseGD
from .docstrings import with_shared_docs
from .encodings import RealEncoding
from .locks import updating

_LOG_LINK = {name for name, loss in regression_losses().items() if loss.domain}


def _means(scores: Array, state: dict[str, Any]) -> Array:
    if state["trained_with"]["loss"] in _LOG_LINK:
        np.exp(scores, out=scores)
    return scores[:, 0] if state["encoding"]["flat"] else scores


def _residual_sums(y: Array, predictions: Array, weights: Array) -> tuple[Any, ...]:
    """The weight, and by output the mean target, its scatter and the squared error."""
    y, weight = y.reshape(len(y), -1).astype(np.float64), weights.sum()
    mean = weights @ y / (weight or 1.0)
    return (
        weight,
        mean,
        weights @ (y - mean) ** 2,
        weights @ (y - predictions.reshape(y.shape)) ** 2,
    )


@with_shared_docs
class GDLinearRegressor(RegressorMixin, BaseGD):
    """Linear regression by gradient descent.

    {objective}

    Parameters
    ----------
    loss : str, default="squared_error"
        "squared_error", "huber", "epsilon_insensitive",
        "squared_epsilon_insensitive", "quantile", or "poisson" or "gamma", which
        have a log link.
    {steps}
    alpha : float or "auto", default=0.0
        The strength of the penalty. The default is ordinary least squares. "auto"
        chooses it for new rows, along with `penalty_scale` unless that is given. In the
        classic mode, "auto" is 1e-4.
    epsilon : float, default=0.1
        The width of "huber" and of the insensitive losses, in the units of y.
    quantile : float, default=0.5
        The quantile that the "quantile" loss predicts.
    positive : bool, default=False
        Keep the coefficients non-negative.
    {control}

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The weights.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept.
    {attributes}

    Examples
    --------
    >>> from sklearn_gd import GDLinearRegressor
    >>> X, y = [[1000.0], [2000.0], [3000.0]], [5.0, 7.0, 9.0]
    >>> GDLinearRegressor().fit(X, y).predict([[4000.0]]).round(6)
    array([11.])
    """

    __module__ = "sklearn_gd"  # Pickles name the public path.
    _encoding_type = RealEncoding
    _losses = staticmethod(regression_losses)
    penalty_scale: Any = None  # For models saved before the parameter existed.

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        solver: str = "sgd",
        eta: float | str = "auto",
        optimizer: str = "auto",
        momentum: float = 0.9,
        learning_rate: str | Callable[[int], float] = "constant",
        power_t: float = 0.25,
        batch_size: int | None = None,
        average: bool | int = False,
        penalty: str | None = "l2",
        l1_ratio: float = 0.15,
        penalty_scale: Any = None,
        alpha: float | str = 0.0,
        epsilon: float = 0.1,
        quantile: float = 0.5,
        positive: bool = False,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-6,
        atol: float = 0.0,
        n_iter_no_change: int = 5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        shuffle: bool = True,
        half_life: float | None = None,
        warm_start: bool = False,
        record_path: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The chunk. After the first, it may be empty.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Its targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, on one scale for the whole stream.

        Returns
        -------
        self : object
            The updated estimator.

        Examples
        --------
        >>> from sklearn_gd import GDLinearRegressor
        >>> model = GDLinearRegressor()
        >>> for x in [1.0, 2.0, 3.0]:
        ...     model = model.partial_fit([[x]], [2 * x + 3])
        >>> model.coef_.round(6)
        array([2.])
        """
        with updating(self):
            streaming.partial_fit(self, X, y, sample_weight, None)
        return self

    def predict(self, X: Any) -> Array:
        """Predict the targets; with a log link, their mean.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The predictions; a lazy array for Dask input.
        """
        return self._predict(X, _means)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination, R², averaged over the outputs.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_samples, n_features)
            The rows. Dask input is scored where it lies.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            The score; 1 is best.
        """
        if not is_dask(X):
            return super().score(X, y, sample_weight)
        parts = self._compare_partitions(X, y, sample_weight, _means, _residual_sums)
        weight, mean, scatter, error = map(np.array, zip(*parts, strict=True))
        total = scatter.sum(axis=0) + weight @ (mean - weight @ mean / weight.sum()) ** 2
        error = error.sum(axis=0)
        # As in r2_score, a constant target scores 1 if it is met exactly, and otherwise 0.
        return float(np.mean(1 - np.divide(error, total, out=np.sign(error), where=total > 0)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = isinstance(self.loss, str) and self.loss in _LOG_LINK
        return tags
