"""Joining models that learned from different rows."""

import copy
import functools
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._data.threads import serial_blas
from .._kernels.compiler import Array
from .._online import merging
from .._online.growth import Growth
from .._online.handover import resumed
from .._online.memory import Fitted, Memory
from .._online.stream import Stream
from .._problem.objective import Outputs
from .._problem.settings import Settings
from . import curve as curves
from . import streaming
from .base import BaseGD
from .encodings import Encoding, LabelEncoding
from .locks import updating
from .state import trained_with

Model = TypeVar("Model", bound=BaseGD)

# The parameters that define the objective, beside those that a model was trained with.
_SHARED = ("alpha", "penalty", "l1_ratio", "penalty_scale", "positive", "class_weight", "half_life")


def merge(models: Iterable[Model]) -> Model:
    """Join models that learned from different rows into one that has seen them all.

    Least squares is joined exactly, wherever one stream would be exact. Other losses come
    about as close to the full fit as one stream does.

    Parameters
    ----------
    models : iterable of GDLinearRegressor or GDLinearClassifier
        Models in the automatic mode, trained by `partial_fit` or `fit`, with the same
        columns, loss and penalty. Each classifier may have seen only some of the classes.
        They are left unchanged.

    Returns
    -------
    GDLinearRegressor or GDLinearClassifier
        A new model, with the parameters of the first. It can go on learning.

    Raises
    ------
    ValueError
        If the models cannot be joined. The message names the model and what differs.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_gd import GDLinearRegressor, merge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> shards = [GDLinearRegressor().partial_fit(X[i::4], y[i::4]) for i in range(4)]
    >>> np.allclose(merge(shards).coef_, GDLinearRegressor().fit(X, y).coef_)
    True
    """
    shards = [_snapshot(model, index) for index, model in enumerate(models)]
    if not shards:
        raise ValueError("merge needs at least one model, but models is empty.")
    result, settings = shards[0], shards[0]._settings(streaming=True)
    for index, shard in enumerate(shards):
        _require_alike(shard, index, result, settings)
    encodings = [shard._encoding_type(**shard._state["encoding"]) for shard in shards]
    encoding = _joined(encodings)
    plan = streaming.Plan.of(settings, encoding)
    assert isinstance(plan.stream, Stream)
    with serial_blas(), np.errstate(all="ignore"):
        pairs = zip(shards, encodings, strict=True)
        parts = [_grown(shard, member, encoding, settings) for shard, member in pairs]
        model, memory = merging.merged(plan.stream, *map(list, zip(*parts, strict=True)))
    curve = curves.joined([member._state["curve"] for member in shards if "curve" in member._state])
    n_iter, names = (
        sum(vars(member)["n_iter_"] for member in shards),
        vars(result).get("feature_names_in_"),
    )
    streaming.adopt(result, plan, streaming.Progress(model, memory, curve), n_iter, names)
    return result


def _snapshot(model: Model, index: int) -> Model:
    if not isinstance(model, BaseGD):
        raise TypeError(
            f"merge joins GDLinearRegressor or GDLinearClassifier models, but models[{index}] is "
            f"a {type(model).__name__}."
        )
    check_is_fitted(model, msg=f"models[{index}] has not learned from any rows yet.")
    with updating(model):
        return copy.copy(model)


def _traits(model: BaseGD) -> dict[str, Any]:
    """All that models must have in common, by name."""
    attributes, encoding = vars(model), model._state["encoding"]
    multilabel = bool(encoding.get("indicator"))
    return {
        "type": type(model).__name__,
        "n_features_in_": attributes["n_features_in_"],
        "feature_names_in_": attributes.get("feature_names_in_"),
        "multilabel targets": multilabel,
        "outputs": len(encoding["classes"]) if multilabel else encoding.get("n_columns"),
        **model._state["trained_with"],
        **{name: getattr(model, name, None) for name in _SHARED},
    }


def _require_alike(model: BaseGD, index: int, first: BaseGD, settings: Settings) -> None:
    if not (settings.automatic and isinstance(model._state["memory"], Memory | Fitted)):
        raise ValueError(
            f"merge needs the curvature that the automatic mode remembers, but models[{index}] "
            "has none: it is in the classic mode, or its fit had not ended."
        )
    found, expected = _traits(model), {**_traits(first), **trained_with(settings)}
    for name, value in expected.items():
        if not np.array_equal(found.get(name), value):  # type: ignore[arg-type]
            raise ValueError(
                f"merge cannot join models that differ in {name}: models[{index}] has "
                f"{found.get(name)!r}, but models[0] has {value!r}."
            )


def _joined(encodings: list[Encoding]) -> Encoding:
    labelled = [part for part in encodings if isinstance(part, LabelEncoding) and part.labelled]
    return functools.reduce(LabelEncoding.joined, labelled) if labelled else encodings[0]


def _grown(
    shard: BaseGD, encoding: Encoding, joint: Encoding, settings: Settings
) -> tuple[Memory, Array]:
    """A shard's memory and model, with an output for each of all the classes."""
    outputs = Outputs.of(settings, encoding.n_columns, encoding.labelled)
    memory = shard._state["memory"]
    model = streaming.current_model(vars(shard), len(outputs.columns))
    if isinstance(memory, Fitted):
        memory = resumed(memory, outputs, model.shape[1] - 1, sparse=False)
    if encoding.n_columns == joint.n_columns:
        return memory, model
    assert isinstance(encoding, LabelEncoding) and isinstance(joint, LabelEncoding)
    if memory.pools is None and not settings.loss.quadratic:
        raise ValueError(
            "merge cannot join a model that has seen only the classes "
            f"{encoding.classes.tolist()} of "
            f"{joint.classes.tolist()}, as it is too large to have kept their moments, or its fit "
            "had too few rows of one. Train it by partial_fit, or give every shard every class."
        )
    growth = Growth.of(
        encoding.positions(joint), len(model), Outputs.of(settings, joint.n_columns, True)
    )
    return growth.memory(memory), growth.model(model, settings.fit_intercept)
