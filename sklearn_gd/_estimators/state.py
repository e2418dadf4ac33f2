"""The `_state` of a fitted estimator: plain arrays and numbers, with a format version.

docs/architecture.md describes the format. A change to it needs a new version, a
step in `migrated`, and a new fixture beside the old ones.
"""

from typing import Any

from .._problem.settings import Settings
from .encodings import Encoding

FORMAT = 2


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


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """A state in today's format, from one in any so far."""
    if state["format"] > FORMAT:
        raise ValueError(
            f"This model was saved in format {state['format']}, but this version of sklearn_gd "
            f"reads formats up to {FORMAT}. Upgrade sklearn_gd."
        )
    if state["format"] == 1 and state.get("memory", {}).get("method") == "diagonal":
        state = {**state, "memory": {**state["memory"], "columns": None}}
    return {**state, "format": FORMAT}
