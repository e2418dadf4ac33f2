"""The skeleton of `partial_fit`: one chunk in, new fitted attributes out."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._classic import stream as classic_stream
from .._data import Block, InMemory
from .._kernels.compiler import Array
from .._online import stream as online
from .._online.growth import Growth
from .._online.handover import resumed
from .._online.memory import Fitted, Memory
from .._problem.objective import NotFiniteError, Outputs
from .._problem.settings import Settings
from . import curve as curves
from .encodings import Encoding, LabelEncoding
from .protocol import Estimator
from .state import new_state, trained_with
from .validation import inputs, size
from .validation.parameters import require_scale_for_each_column

# In a shorter chunk, most labels may well be new though the classes are real.
_TELLING_CHUNK = 500


class Plan(NamedTuple):
    """What follows from the parameters. The estimator keeps it until one of them is set."""

    encoding: Encoding
    stream: online.Stream | classic_stream.Stream

    @classmethod
    def of(cls, settings: Settings, encoding: Encoding) -> "Plan":
        outputs = Outputs.of(settings, encoding.n_columns, encoding.labelled)
        solver = online.Stream if settings.automatic else classic_stream.Stream
        return cls(encoding, solver(settings, outputs))


class Progress(NamedTuple):
    """What a call leaves."""

    model: Array
    memory: Memory | classic_stream.Progress
    curve: curves.Curve


def partial_fit(estimator: Estimator, X: Any, y: Any, sample_weight: Any, classes: Any) -> None:
    """Learn from a chunk; the estimator, whose lock the caller holds, changes in the last step."""
    attributes = estimator.__dict__
    state, plan = attributes.get("_state"), attributes.get("_plan")
    settings = plan.stream.settings if plan else estimator._settings(streaming=True)
    if state is None:
        names = inputs.feature_names(estimator, X).get("feature_names_in_")
        X, y, weights = inputs.as_parts("X", X, y, sample_weight, 1)
        plan = _first_plan(estimator, settings, y, classes)
        _check_growth(plan, plan.encoding.n_columns, X)
        model, memory = np.zeros((len(plan.stream.outputs.columns), X.shape[1] + 1)), None
    else:
        names = attributes.get("feature_names_in_")
        inputs.require_names(estimator, X, names)
        X, y, weights = inputs.as_parts("X", X, y, sample_weight, 0)
        inputs.require_width(type(estimator).__name__, X.shape[1], attributes["n_features_in_"])
        plan = plan or _resumed_plan(estimator, settings, state)
        if not len(y):
            return
        model, memory = current_model(attributes, len(plan.stream.outputs.columns)), state["memory"]

    require_scale_for_each_column(settings, X.shape[1])
    encoding, block = plan.encoding.chunk(settings, X, y, weights, classes)
    weight = block.total_weight()
    if len(block.weights) and not block.weights.all():
        block = _rows_with_weight(block, names, first=state is None)
        if not weight:
            return
    if encoding.n_columns != plan.encoding.n_columns:
        assert isinstance(plan.encoding, LabelEncoding) and isinstance(encoding, LabelEncoding)
        if isinstance(memory, Fitted):
            memory = resumed(memory, plan.stream.outputs, block.n_features, block.sparse)
        old, plan = plan.encoding.positions(encoding), Plan.of(settings, encoding)
        _check_growth(plan, np.count_nonzero(old < 0), X)
        growth = Growth.of(old, len(model), plan.stream.outputs)
        model = growth.model(model, settings.fit_intercept)
        if isinstance(memory, Memory):
            memory = growth.memory(memory)
        elif memory:  # A callback's model has none.
            memory = classic_stream.restarted(memory)
    elif encoding is not plan.encoding:
        plan = Plan(encoding, plan.stream)
    try:
        model, memory, loss = plan.stream.update(block, model, memory, estimator._seed)
    except NotFiniteError:
        inputs.refuse_overflow(InMemory(block, settings.n_jobs), names)

    curve = state.get("curve", curves.EMPTY) if state else curves.EMPTY
    progress = Progress(model, memory, curves.extended(curve, loss, weight, block.n_rows))
    adopt(estimator, plan, progress, attributes.get("n_iter_", 0) + 1, names)


def current_model(attributes: Mapping[str, Any], n_outputs: int) -> Array:
    """The public weights are the truth, so that users may edit them between calls."""
    model = np.empty((n_outputs, attributes["n_features_in_"] + 1))
    model[:, :-1], model[:, -1] = attributes["coef_"], attributes["intercept_"]
    return model


def adopt(
    estimator: Estimator, plan: Plan, progress: Progress, n_iter: int, names: Array | None
) -> None:
    """Make an estimator a stream that has come so far, in one step."""
    attributes, (encoding, stream), (model, memory, curve) = estimator.__dict__, plan, progress
    settings, routine = stream.settings, plan is attributes.get("_plan")
    fitted = encoding.attributes(model)
    fitted["_state"] = state = (
        attributes["_state"].copy() if routine else new_state(settings, encoding)
    )
    fitted["n_iter_"], state["memory"], state["curve"] = n_iter, memory, curve
    if settings.chooses_alpha:
        assert isinstance(stream, online.Stream) and isinstance(memory, Memory)
        fitted["alpha_"], fitted["penalty_scale_"] = stream.penalty(memory, model.shape[1] - 1)
    if routine:
        attributes.update(fitted)
        return
    common = {
        "alpha_": settings.alpha,
        "penalty_scale_": settings.penalty_scale,
        "optimizer_": "online-newton" if settings.automatic else settings.optimizer,
        "n_features_in_": model.shape[1] - 1,
        "converged_": False,
        "gap_": math.nan,
        "stop_reason_": None,
        "_plan": plan,
    }
    if names is not None:
        common["feature_names_in_"] = names
    estimator._adopt(common | fitted)


def _check_growth(plan: Plan, n_new_classes: Any, X: Any) -> None:
    encoding, (n_rows, n_features) = plan.encoding, X.shape
    size.require_room(len(plan.stream.outputs.columns), n_features)
    undeclared = isinstance(encoding, LabelEncoding) and encoding.labelled and not encoding.declared
    if undeclared and n_rows >= _TELLING_CHUNK:
        size.warn_of_many_classes(n_new_classes, n_rows)


def _rows_with_weight(block: Block, names: Array | None, first: bool) -> Block:
    inputs.refuse_not_finite(InMemory(block, 1), names)
    if first and not block.weights.any():
        raise ValueError(
            "Every sample weight in the first chunk is zero: there is nothing to learn."
        )
    return block.take(np.flatnonzero(block.weights))


def _first_plan(estimator: Estimator, settings: Settings, y: Array, classes: Any) -> Plan:
    kind = estimator._encoding_type
    # Zero weights, because the chunk is counted when it is learned.
    encoding = kind.of(settings, [kind.survey(settings, None, y, np.zeros(len(y)))], classes)
    if classes is not None:
        encoding.require_complete(settings)
    return Plan.of(settings, encoding)


def _resumed_plan(estimator: Estimator, settings: Settings, state: dict[str, Any]) -> Plan:
    """The plan for a fitted model, if its parameters still allow it to go on."""
    for name, value in trained_with(settings).items():
        if value != state["trained_with"][name]:
            raise ValueError(
                f"partial_fit cannot go on with {name}={value!r}: the model so far was trained "
                f"with {name}={state['trained_with'][name]!r}. Call fit, or start from a clone."
            )
    if settings.automatic and isinstance(state["memory"], dict):
        raise ValueError(
            "partial_fit cannot change from the classic mode to the automatic one, which needs "
            "the curvature of the rows already seen. Keep eta or optimizer set, call fit, or "
            "start from a clone."
        )
    return Plan.of(settings, estimator._encoding_type(**state["encoding"]))
