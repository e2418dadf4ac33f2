"""Targets and labels: checked, and turned into the numbers that losses take."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from ..._kernels.compiler import Array
from ..._problem.settings import Settings


def in_native_order(y: Array) -> Array:
    """An array that pandas can hash, even if a file gave it in another byte order."""
    return y if y.dtype.isnative else y.astype(y.dtype.newbyteorder("="))


def _refuse_missing(y: Array) -> None:
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise ValueError("Input y contains infinity.")
    if pd.isna(y).any():
        raise ValueError("Input y contains NaN or another missing value. Drop those rows.")


def real_targets(y: Array, settings: Settings) -> Array:
    """A regressor's targets, as one float column for each output."""
    try:
        values = np.ascontiguousarray(y if y.ndim == 2 else y[:, None], np.float64)
    except (TypeError, ValueError) as error:
        _refuse_missing(y)
        raise ValueError(
            f"y must hold numbers ({error}). For labels, use GDLinearClassifier."
        ) from None
    if not (math.isfinite(values.item()) if values.size == 1 else np.isfinite(values).all()):
        _refuse_missing(values)
    domain = settings.loss.domain
    if domain and values.size:
        least = values.min()
        if least < 0 or (least == 0 and domain == "positive"):
            raise ValueError(
                f"loss={settings.loss_name!r} needs {domain} targets, but y contains {least}."
            )
    return values


def require_columns(y: Array, expected: int) -> None:
    found = y.shape[1] if y.ndim == 2 else 1
    if found != expected:
        raise ValueError(f"y has {found} columns, but the model is for targets with {expected}.")


def as_labels(y: Array, warn: bool = True) -> Array:
    """One label for each row, or for multilabel targets a matrix of 0 and 1."""
    if y.ndim == 2 and y.shape[1] == 1:
        if warn:
            message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=5)
        return y[:, 0]
    if y.ndim == 2:
        _refuse_missing(y)
        if len(others := y[(y != 0) & (y != 1)]):
            raise ValueError(
                "A y with several columns must be multilabel, with only 0 and 1; it holds "
                f"{others[:1].tolist()[0]!r}. "
                "For several multiclass targets, use MultiOutputClassifier."
            )
    return y


def distinct_labels(y: Array) -> Array:
    """The sorted classes of a vector of labels."""
    y = in_native_order(y)
    if len(y) and y.dtype.kind in "iub":
        least, most = y.min(), y.max()
        if int(most) - int(least) == 1:
            return np.array([least, most])
    labels = pd.unique(y) if len(y) > 1000 and y.dtype.kind in "Oiuf" else y
    if y.dtype.kind not in "iubUS":
        _refuse_missing(labels)
    try:
        classes = np.unique(labels)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in labels})
        raise ValueError(
            f"The labels in y must be of one type that can be sorted. Got {kinds}."
        ) from None
    if y.dtype.kind in "fO":
        for label in classes:
            if isinstance(label, float | np.floating) and not float(label).is_integer():
                raise ValueError(
                    f"Unknown label type: continuous. y contains {label}, but a classifier needs "
                    "discrete labels. For numeric targets, use GDLinearRegressor."
                )
    return classes


def merge_labels(*groups: Array) -> Array:
    """The sorted union of several sets of classes."""
    if len({group.dtype.kind in "US" for group in groups}) > 1:
        groups = tuple(group.astype(object) for group in groups)  # Or 1 would become "1".
    return distinct_labels(np.concatenate(groups))


def class_indices(y: Array, classes: Array) -> Array:
    """Each label's position in `classes`, as a float; -1 for a stranger."""
    if len(y) <= 32:
        positions = {label: float(i) for i, label in enumerate(classes.tolist())}
        return np.array([positions.get(label, -1.0) for label in y.tolist()])
    kinds = {y.dtype.kind, classes.dtype.kind}
    if kinds <= set("iubf") or kinds == {"U"}:
        if len(classes) <= 8:
            found = np.full(len(y), -1, np.int8)
            for count, label in enumerate(classes, 1):
                found += (y == label).view(np.int8) * count
            return found.astype(np.float64)
        found = np.minimum(classes.searchsorted(y), len(classes) - 1)
        return np.where(classes[found] == y, found, -1.0)
    # Without the dtype, pandas would first convert every label to its own kind of string.
    known, given = (pd.Index(labels, object, copy=False) for labels in (classes, y))
    return known.get_indexer(given).astype(np.float64)


def refuse_strangers(y: Array, indices: Array, classes: Array) -> None:
    if len(strangers := y[indices < 0]):
        raise ValueError(
            f"y contains the labels {distinct_labels(strangers)[:10].tolist()}, which are not "
            f"among the classes {classes[:50].tolist()}."
        )


def check_class_weight(class_weight: Any, classes: Array) -> None:
    """Refuse keys that look like typos. Spare ones are fine: a fold may lack a class."""
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        unknown = [label for label in class_weight if label not in labels]
        if unknown and any(label not in class_weight for label in labels):
            raise ValueError(
                f"class_weight names {unknown}, which are not among the classes {labels}."
            )


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """The weight of each class, given each one's total sample weight."""
    if isinstance(class_weight, Mapping):
        return np.array([class_weight.get(label, 1.0) for label in classes.tolist()], np.float64)
    present = totals > 0
    return present * totals.sum() / (max(present.sum(), 1) * np.where(present, totals, 1.0))
