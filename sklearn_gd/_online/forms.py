"""Which form of memory a model can afford. Accuracy falls gradually as it grows wider."""

import numpy as np

from .._kernels import stream
from .._kernels.compiler import Array
from .._kernels.losses import squared
from .._problem.objective import Outputs
from .quadratics import NO_COLUMNS, Bordered, Quadratic, Root, Separable, Whole

# The columns of a matrix that every call factorises, and of a factor that calls only update.
_MATRIX_COLUMNS, _ROOT_COLUMNS = 1024, 4096
# The entries of all the matrices or borders (67 MB), and the side of one across a softmax.
MAX_ENTRIES, _MAX_COUPLED = 2**23, 512
# The multiply-adds for eliminating dense heavy columns: as for the widest whole matrix.
_MAX_ELIMINATION = _MATRIX_COLUMNS**3
# The heavy columns of sparse rows: enough for a table's numbers and its common levels.
_SPARSE_HEAVY = 48
# With more sparse columns in use, as in text, a border would cost far more than the rows.
_BORDERED_COLUMNS = 2**14
# A heavy column makes way only for one with this many times its non-zeros.
_LOYALTY = 2.0


def block_size(k: int, width: int, group: int) -> int:
    """The side of each whole matrix; 0 if the model is too large for any."""
    if group > 1 and k * width <= _MAX_COUPLED:
        return k * width
    return width if width - 1 <= _MATRIX_COLUMNS and k * width**2 <= MAX_ENTRIES else 0


def has_root(outputs: Outputs, d: int, sparse: bool) -> bool:
    """Whether least squares is kept exactly."""
    return outputs.evaluate is squared and d <= (_MATRIX_COLUMNS if sparse else _ROOT_COLUMNS)


def covers_all(outputs: Outputs, d: int, sparse: bool) -> bool:
    """Whether the memory covers every column, and not only those that rows have used."""
    whole = block_size(len(outputs.columns), d + 1, outputs.group)
    return not sparse or bool(whole) or has_root(outputs, d, sparse)


def empty(outputs: Outputs, centre: Array, covering: bool) -> Quadratic:
    """The quadratic of no rows."""
    k, d = len(outputs.columns), len(centre)
    if covering and has_root(outputs, d, sparse=False):
        return Root(centre, np.zeros((d + k, d)), np.zeros(d), 0.0)
    gradient, size = np.zeros((k, d + 1)), block_size(k, d + 1, outputs.group)
    if covering and size:
        return Whole(centre, gradient, np.zeros((k * (d + 1) // size, size, size)))
    return Bordered(centre, gradient, NO_COLUMNS, np.zeros((k, 1, d + 1)), np.zeros((k, d + 1)))


def heaviest(profile: Array, count: int, present: Array = NO_COLUMNS) -> Array:
    """The columns that most rows use; among equals, an even spread."""
    used = stream.profile_of(profile).used
    if count >= len(used):
        return np.arange(len(used))
    priority = used + np.arange(len(used)) * (np.sqrt(5) - 1) / 2 % 1
    priority[present] *= _LOYALTY
    return np.sort(np.argpartition(-priority, count)[:count])


def fitting(
    quadratic: Bordered, profile: Array, seen: float, columns: Array | None
) -> Bordered | Separable:
    """A bordered quadratic with the heavy columns that suit its present width."""
    k, width = quadratic.gradient.shape
    used, covering = stream.profile_of(profile).used, columns is None
    if columns is not None:
        # Long rows will soon have used that many, if X has them.
        expected = columns[-1] if used.sum() > _SPARSE_HEAVY * seen else width
        if expected > _BORDERED_COLUMNS:
            return quadratic.separable(used >= seen)
    most = (_MAX_ELIMINATION / (k * width)) ** 0.5 if covering else _SPARSE_HEAVY
    count = int(min(most, MAX_ENTRIES / (k * width)))
    return quadratic.with_heavy(heaviest(profile, count, quadratic.heavy))
