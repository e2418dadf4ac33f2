"""The progressive loss of a stream, thinned so that it stays bounded.

A curve is (closed, open, stride). Each row of `closed` sums the loss, the weight and
the rows of `stride` calls; `open` holds those sums, and the calls, since the last row.
"""

import math

import numpy as np

from .._kernels.compiler import Array

Curve = tuple[Array, tuple[float, float, int, int], int]

_MAX_POINTS = 512
EMPTY: Curve = (np.empty((0, 3)), (0.0, 0.0, 0, 0), 1)


def extended(curve: Curve, loss: float, weight: float, rows: int) -> Curve:
    """The curve after one more call."""
    closed, (open_loss, open_weight, open_rows, calls), stride = curve
    if calls < stride:
        return closed, (open_loss + loss, open_weight + weight, open_rows + rows, calls + 1), stride
    closed = np.concatenate([closed, [(open_loss, open_weight, open_rows)]])
    if len(closed) == _MAX_POINTS:
        closed, stride = closed[::2] + closed[1::2], 2 * stride
    return closed, (loss, weight, rows, 1), stride


def joined(curves: list[Curve]) -> Curve:
    """One point for all the rows of some streams."""
    points = [point for part in curves for point in (*part[0], part[1][:3])]
    if not points:
        return EMPTY[0], (math.nan, 1.0, 0, 1), 1
    loss, weight, rows = np.sum(points, axis=0).tolist()
    return extended(EMPTY, loss, weight, int(rows))


def as_history(curve: Curve) -> Array:
    """The curve in the columns of a fit's history; those that do not apply are NaN."""
    loss, weight, rows = np.concatenate([curve[0], [curve[1][:3]]]).T
    history = np.full((len(loss), 5), np.nan)
    calls = np.append(np.full(len(loss) - 1, curve[2]), curve[1][3])
    history[:, 0], history[:, 2] = loss / weight, rows / calls
    return history
