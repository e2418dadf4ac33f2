"""What the driver knows of a method."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._curvature.structure import Curvature
from .._kernels.compiler import Array
from .._problem.centred import Point, Problem
from .certificate import Certificate


class Iterate(NamedTuple):
    """Where a method stands."""

    # What `optimizer_` calls the step that led here.
    optimizer: str
    point: Point
    certificate: Certificate
    # Of that step; 0 if the point did not move.
    step_size: float
    rows: int
    finished: bool
    # The latest that the method has measured.
    curvature: Curvature | None
    # The method's own record, for its next step.
    state: Any


class Method(NamedTuple):
    """`start` takes a point, or None for its own choice. `step` gives None once it is stuck."""

    start: Callable[[Problem, Array | None], Iterate]
    step: Callable[[Problem, Any], Iterate | None]
    # A start from its own state under another penalty; None from another method's state.
    resume: Callable[[Any, Problem], Iterate | None] | None = None
