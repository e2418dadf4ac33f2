"""What a stream keeps of earlier rows."""

from typing import NamedTuple

from .._kernels.compiler import Array
from .pools import Pools
from .quadratics import Quadratic


class Tally(NamedTuple):
    """The weight and the number of the rows, as far as they are remembered; then their number."""

    weight: float
    rows: float
    seen: float


class Choice(NamedTuple):
    """The penalty that alpha="auto" stands for."""

    # alpha times the weight of the rows.
    strength: float
    # Whether it acts in each column's robust scale. If not, in `scales`; None leaves that to
    # the parameter.
    robust: bool
    scales: Array | None
    # The number of rows seen at which to choose again.
    due: float


class Memory(NamedTuple):
    """All its arrays cover only `columns` of the model, the intercept last; None means all."""

    columns: Array | None
    tally: Tally
    # For each output, running means of the loss and of the squared slope.
    levels: Array
    # The rows of a `stream.Profile`.
    profile: Array
    quadratic: Quadratic
    pools: Pools | None
    choice: Choice | None
    # Whether it began with a full fit, which needs no prior.
    fitted: bool


class Fitted(NamedTuple):
    """What a full fit leaves. It becomes a `Memory` only if the model goes on learning."""

    columns: Array
    tally: Tally
    levels: Array
    centre: Array
    variance: Array
    # The share of non-zeros in each column.
    density: Array
    gradient: Array
    # A stack of matrices, or else a diagonal.
    curvature: Array
    pools: Pools | None
    choice: Choice | None
