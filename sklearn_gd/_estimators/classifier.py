"""The classifier: labels in; labels, scores and probabilities out."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._data.detection import is_dask
from .._kernels.compiler import Array
from .._kernels.losses import classification_losses
from .._kernels.passes import best_columns, normalise_scores
from . import streaming
from .base import BaseGD
from .docstrings import with_shared_docs
from .encodings import LabelEncoding
from .locks import updating


def _decisions(scores: Array, state: dict[str, Any]) -> Array:
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _labels(scores: Array, state: dict[str, Any]) -> Array:
    encoding = state["encoding"]
    if encoding["indicator"]:
        return (scores > 0).astype(encoding["indicator"])
    if scores.shape[1] == 1:
        chosen = scores[:, 0] > 0
    else:
        chosen = np.empty(len(scores), np.int64)
        best_columns()(scores, chosen)
    # A stream may have met one class only.
    return encoding["classes"].take(chosen, mode="clip")


def _probabilities(scores: Array, state: dict[str, Any]) -> Array:
    encoding = state["encoding"]
    n_classes, logistic = len(encoding["classes"]), state["trained_with"]["loss"] == "log_loss"
    if encoding["indicator"]:
        return special.expit(scores) if logistic else (scores.clip(-1, 1) + 1) / 2
    if n_classes == 1:
        return np.ones_like(scores)
    if logistic:
        out = np.empty((len(scores), 2)) if n_classes == 2 else scores
        normalise_scores()(scores, out)
        return out
    shares = (np.hstack([-scores, scores]) if n_classes == 2 else scores).clip(-1, 1) + 1
    shares[~shares.any(axis=1)] = 1.0
    return shares / shares.sum(axis=1, keepdims=True)


def _log_probabilities(scores: Array, state: dict[str, Any]) -> Array:
    encoding = state["encoding"]
    if state["trained_with"]["loss"] != "log_loss" or len(encoding["classes"]) == 1:
        return np.log(_probabilities(scores, state).clip(min=np.finfo(float).tiny))
    if encoding["indicator"]:
        return special.log_expit(scores)
    if scores.shape[1] == 1:
        return special.log_expit(np.hstack([-scores, scores]))
    return special.log_softmax(scores, axis=1)


def _weight_right(y: Array, predictions: Array, weights: Array) -> tuple[float, float]:
    right = y.reshape(predictions.shape) == predictions
    return weights @ right.reshape(len(y), -1).all(axis=1), weights.sum()


def _has_probabilities(model: "GDLinearClassifier") -> bool:
    trained_with = vars(model).get("_state", {}).get("trained_with", vars(model))
    if trained_with["loss"] not in ("log_loss", "modified_huber"):
        raise AttributeError(
            f"loss={trained_with['loss']!r} gives no probabilities. Use 'log_loss' or "
            "'modified_huber', or wrap the model in CalibratedClassifierCV."
        )
    return True


@with_shared_docs
class GDLinearClassifier(ClassifierMixin, BaseGD):
    """Linear classification by gradient descent.

    {objective}

    Parameters
    ----------
    loss : str, default="log_loss"
        "log_loss", which is multinomial, or one of the one-against-rest losses
        "squared_error", "hinge", "squared_hinge", "modified_huber" and "perceptron".
        "perceptron" always runs the classic update.
    {steps}
    alpha : float or "auto", default="auto"
        The strength of the penalty: ``1 / (C * n_samples)`` for LogisticRegression's C.
        "auto" chooses it for new rows, along with `penalty_scale` unless that is given.
        In the classic mode, "auto" is 1e-4.
    class_weight : dict or "balanced", default=None
        A factor on the weight of each class's rows. On a stream, "balanced" uses the
        counts so far.
    {control}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels; for multilabel targets, the column numbers.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights; one row for two classes.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_gd import GDLinearClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> GDLinearClassifier().fit(X, y).predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    __module__ = "sklearn_gd"  # Pickles name the public path.
    _encoding_type = LabelEncoding
    _losses = staticmethod(classification_losses)
    penalty_scale: Any = None  # For models saved before the parameter existed.
    classes_: Array

    def __init__(
        self,
        loss: str = "log_loss",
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
        alpha: float | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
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

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The chunk. After the first, it may be empty.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Its labels.
        classes : array-like, default=None
            All the labels that may occur; any other is then an error. Without it,
            each new label grows the model.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, on one scale for the whole stream.

        Returns
        -------
        self : object
            The updated estimator.

        Examples
        --------
        >>> from sklearn_gd import GDLinearClassifier
        >>> model = GDLinearClassifier().partial_fit([[1.0], [2.0]], ["low", "low"])
        >>> model.partial_fit([[8.0], [9.0]], ["high", "high"]).predict([[10.0]])
        array(['high'], dtype='<U4')
        """
        with updating(self):
            streaming.partial_fit(self, X, y, sample_weight, classes)
        return self

    def decision_function(self, X: Any) -> Array:
        """Compute the scores ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_samples, n_features)
            The rows. Dask input gives a lazy array.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the score of the second.
        """
        return self._predict(X, _decisions)

    def predict(self, X: Any) -> Array:
        """Predict the labels.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_samples, n_features)
            The rows. Dask input gives a lazy array.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            The class with the highest score, or a multilabel indicator.
        """
        return self._predict(X, _labels)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """Estimate probabilities; for "log_loss" and "modified_huber" only.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_samples, n_features)
            The rows. Dask input gives a lazy array.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probability of each class, or of each label being present.
        """
        return self._predict(X, _probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """Compute the logarithm of `predict_proba`, which stays finite.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_samples, n_features)
            The rows. Dask input gives a lazy array.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The log-probabilities.
        """
        return self._predict(X, _log_probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy; a multilabel row counts if all its labels are right.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_samples, n_features)
            The rows. Dask input is scored where it lies.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            The score; 1 is best.
        """
        if not is_dask(X):
            return super().score(X, y, sample_weight)
        parts = self._compare_partitions(X, y, sample_weight, _labels, _weight_right)
        right, weight = np.sum(parts, axis=0)
        return float(right / weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
