"""The `_state` of a fitted estimator, and the plain values as which it is saved.

docs/architecture.md describes the format. A change to it needs a new version, a step in
`restored`, and a new fixture beside the old ones.
"""

import math
from typing import Any

import numpy as np

from .._online.memory import Choice, Fitted, Memory, Tally
from .._online.pools import Pools, Powers, Scatters
from .._online.quadratics import Bordered, Root, Separable, Whole
from .._problem.settings import Settings
from .encodings import Encoding

FORMAT = 3
# The names of these records, and of their fields, are part of the format.
_RECORDS: dict[str, Any] = {
    record.__name__: record
    for records in (
        (Memory, Fitted, Tally, Choice),
        (Root, Whole, Bordered, Separable),
        (Pools, Scatters, Powers),
    )
    for record in records
}


def trained_with(settings: Settings) -> dict[str, Any]:
    """The parameters that give the weights their meaning, and so cannot change in a stream."""
    fixed: dict[str, Any] = {"loss": settings.loss_name, "fit_intercept": settings.fit_intercept}
    if settings.loss.parameter:
        fixed[settings.loss.parameter] = settings.loss_parameter
    return fixed


def new_state(settings: Settings, encoding: Encoding) -> dict[str, Any]:
    """All that prediction needs. Solvers add their memory and their history."""
    return {
        "format": FORMAT,
        "trained_with": trained_with(settings),
        "encoding": encoding._asdict(),
    }


def _plain(value: Any) -> Any:
    if type(value).__name__ not in _RECORDS:
        return value
    fields = {name: _plain(part) for name, part in value._asdict().items()}
    return {"record": type(value).__name__, **fields}


def _typed(value: Any) -> Any:
    if not (isinstance(value, dict) and "record" in value):
        return value
    record = _RECORDS[value["record"]]
    return record(*(_typed(value[name]) for name in record._fields))


def saved(attributes: dict[str, Any]) -> dict[str, Any]:
    """A fitted estimator's attributes, with nothing that names a private class."""
    state = attributes["_state"]
    return {**attributes, "_state": {**state, "memory": _plain(state["memory"])}}


def restored(attributes: dict[str, Any]) -> dict[str, Any]:
    """Today's attributes, from those saved in any format so far."""
    state = attributes["_state"]
    if state["format"] > FORMAT:
        raise ValueError(
            f"This model was saved in format {state['format']}, but this version of sklearn_gd "
            f"reads formats up to {FORMAT}. Upgrade sklearn_gd."
        )
    memory = state.get("memory")
    if state["format"] < 3:
        later = {"gap_": math.nan, "stop_reason_": None, "penalty_scale_": None}
        attributes = {**later, "alpha_": attributes["alpha"], **attributes}
        if memory and memory["method"] != "classic":
            memory = _from_format_2(memory, attributes["n_features_in_"])
    return {**attributes, "_state": {**state, "format": FORMAT, "memory": _typed(memory)}}


def _from_format_2(old: dict[str, Any], d: int) -> Fitted:
    """Every automatic memory of formats 1 and 2 is a quadratic, as a fit's is."""
    weight, count = map(float, old["tally"][:2])
    tally, levels = Tally(weight, count, count), np.array(old["tally"][4:]).reshape(-1, 2)
    columns = old.get("columns")
    columns = np.arange(d + 1) if columns is None else np.array(columns)
    if old["method"] == "fit":
        (centre, variance), gradient, curvature = old["moments"], old["gradient"], old["curvature"]
    elif old["method"] == "matrix":
        centre, variance = old["moments"][0], old["moments"][1] / weight
        gradient, curvature = old["gradient"], old["hessian"]
    else:
        gradient, curvature, peak = np.moveaxis(old["weights"], 2, 0)
        centre, variance = np.zeros(len(columns) - 1), peak[0, :-1]
        if old["full"] is not None:
            centre[columns.searchsorted(old["full"])] = old["centre"]
    pools = None
    if kept := old.get("pools"):
        totals = np.array([kept["weight"], kept["weight"] * kept["rows"] / kept["weight"].sum()])
        anchor = kept["rebuilt_at"] / kept["rebuilt_at"].sum()
        pools = Pools(totals, anchor, Scatters(kept["mean"], np.tril(kept["scatter"])))
    # The share that a dummy with these moments would have, which is all that can be known.
    density = np.maximum(centre**2 / (centre**2 + variance + 1e-300), 1 / max(count, 1.0))
    density = np.ones(len(centre)) if curvature.ndim == 3 else density
    return Fitted(
        columns, tally, levels, centre, variance, density, gradient, curvature, pools, None
    )
