"""Every loss: its formula in terms of a target y and a score z, and its table row.

A formula returns (value, slope, curvature) with respect to z. Class targets are +1
or -1. Kernels see a loss through one interface, that of `softmax`.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from .compiler import Array, Function, inline
from .elementary import exp, log, log1p
from .rows import unsigned

Triple = tuple[float, float, float]
# The four numbers of `Loss.shape`, then the smoothing and the tail of `_ramp`.
Shape = tuple[float, float, float, float, float, float]
MARGIN, CAP_ABOVE, CAP_BELOW, WIDTH, SMOOTHING, TAIL = range(6)


def pointwise(formula: Callable[[float, float, Shape], Triple]) -> Function:
    """Lift a formula for one score to the interface of `softmax`."""
    inline(formula)

    def evaluate(
        targets: Array,
        scores: Array,
        curvatures: Array,
        weights: Array,
        first: int,
        last: int,
        n_rows: int,
        shape: Array,
    ) -> Triple:
        smooth = (shape[0], shape[1], shape[2], shape[3], shape[4], shape[5])
        sharp = (shape[0], shape[1], shape[2], shape[3], 0.0, 0.0)
        total = smoothed = squares = 0.0
        for c in range(first, last):
            for i in range(n_rows):
                y, z, weight = targets[c, i], scores[c, i], weights[i]
                value, slope, curvature = formula(y, z, smooth)
                exact = formula(y, z, sharp)[0]
                if weight == 0:  # Such a row may overflow, and 0 * inf is NaN.
                    exact = value = slope = curvature = 0.0
                total += weight * exact + 0.0 * z  # A score that is not finite shows.
                smoothed += weight * value
                squares += weight * slope * slope
                scores[c, i] = weight * slope
                curvatures[c, i] = weight * curvature
        return total, smoothed, squares

    # Numba's cache finds a function by its name.
    evaluate.__name__ = evaluate.__qualname__ = formula.__name__
    return inline(evaluate)


@inline
def _fold(values: Array, first: int, last: int, n: int, largest: bool, out: Array, r: int) -> None:
    """out[r] = the sum, or the maximum, of values[first:last]."""
    if n == 1:  # A lone row's result can stay in a register.
        result = values[first, 0]
        for c in range(first + 1, last):
            new = values[unsigned(c), 0]
            result = (new if new > result else result) if largest else result + new
        out[r, 0] = result
        return
    for c in range(first, last):
        for i in range(n):
            old, new = out[r, i], values[c, i]
            out[r, i] = new if c == first else (new if new > old else old) if largest else old + new


@inline
def softmax(
    targets: Array,
    scores: Array,
    curvatures: Array,
    weights: Array,
    first: int,
    last: int,
    n_rows: int,
    shape: Array,
) -> Triple:
    """Multinomial log loss of outputs [first, last) in (output, row) arrays.

    Overwrites `scores` with weighted slopes and `curvatures` with weighted second
    derivatives; the last two rows of `curvatures` are scratch. Returns the weighted
    sums of the loss, of the smoothed loss and of the squared slopes.
    """
    top, norm = len(curvatures) - 1, len(curvatures) - 2
    _fold(scores, first, last, n_rows, True, curvatures, top)
    total = squares = 0.0
    for c in range(first, last):
        for i in range(n_rows):
            z = scores[c, i] - curvatures[top, i]
            total -= z * (weights[i] if targets[c, i] > 0 else 0.0)
            scores[c, i] = exp(z)
    _fold(scores, first, last, n_rows, False, curvatures, norm)
    for i in range(n_rows):
        total += weights[i] * log(curvatures[norm, i])
        curvatures[norm, i] = 1 / curvatures[norm, i]
    for c in range(first, last):
        for i in range(n_rows):
            p = scores[c, i] * curvatures[norm, i]
            slope = p - 1 if targets[c, i] > 0 else p
            scores[c, i] = weights[i] * slope
            squares += weights[i] * slope * slope
            curvatures[c, i] = weights[i] * p * (1 - p)
    return total, total, squares


@pointwise
def squared(y: float, z: float, shape: Shape) -> Triple:
    """(z - y)^2 / 2."""
    return 0.5 * (z - y) * (z - y), z - y, 1.0


@pointwise
def logistic(y: float, z: float, shape: Shape) -> Triple:
    """log(1 + exp(-y z))."""
    small = exp(-abs(z))
    large = 1 / (1 + small)
    wrong = y * z < 0
    value = log1p(small) + (abs(z) if wrong else 0.0)
    return value, -y * (large if wrong else small * large), small * large * large


@pointwise
def poisson(y: float, z: float, shape: Shape) -> Triple:
    """Half the Poisson deviance of the mean exp(z)."""
    mean = exp(z)
    return mean - y + y * (log(y) - z), mean - y, mean


@pointwise
def gamma(y: float, z: float, shape: Shape) -> Triple:
    """Half the gamma deviance of the mean exp(z)."""
    ratio = y * exp(-z)
    return ratio - 1 + z - log(y), 1 - ratio, ratio


@inline
def _ramp(t: float, cap: float, shape: Shape) -> Triple:
    """The maximum of u t - width u^2 / 2 over 0 <= u <= cap: flat, curved, straight.

    Smoothing adds to the width, which gives the Moreau envelope. A positive tail
    lends the flat and straight parts some curvature, to keep Newton steps short.
    """
    width = shape[WIDTH] + shape[SMOOTHING]
    bend = cap * width
    slope = 0.0 if t < 0 else (cap if t >= bend else t / width)
    reach = bend if cap < math.inf else shape[MARGIN]
    distance = -t if t < 0 else t - bend
    borrowed = shape[TAIL] * reach / (reach + distance)
    curvature = (borrowed if distance > 0 else 1.0) / width if width > 0 else 0.0
    return slope * (t - 0.5 * width * slope), slope, curvature


@pointwise
def residual_ramp(y: float, z: float, shape: Shape) -> Triple:
    """A ramp in |z - y| - margin, with one cap above the target and one below."""
    cap = shape[CAP_ABOVE] if z > y else shape[CAP_BELOW]
    value, slope, curvature = _ramp(abs(z - y) - shape[MARGIN], cap, shape)
    return value, slope if z > y else (-slope if z < y else 0.0), curvature


@pointwise
def margin_ramp(y: float, z: float, shape: Shape) -> Triple:
    """A ramp in margin - y z."""
    value, slope, curvature = _ramp(shape[MARGIN] - y * z, shape[CAP_ABOVE], shape)
    return value, -y * slope, curvature


class Loss(NamedTuple):
    """What the solvers and the estimators need to know about a loss."""

    evaluate: Function
    # For the ramps: margin, largest slope above and below the target, and width.
    shape: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    # The curvature that a constant step must allow for.
    stiffness: float = 1.0
    # Whether the slope is bounded, so that no step size can make the descent explode.
    bounded: bool = False
    # For a log link, the targets allowed: "non-negative" or "positive".
    domain: str | None = None
    # The parameter of the estimator that the loss reads.
    parameter: str | None = None

    @property
    def quadratic(self) -> bool:
        return self.evaluate is squared

    @property
    def piecewise(self) -> bool:
        return self.evaluate in (residual_ramp, margin_ramp)

    @property
    def kinked(self) -> bool:
        return self.piecewise and self.shape[WIDTH] == 0


def regression_losses(epsilon: float = 0.1, quantile: float = 0.5) -> dict[str, Loss]:
    """The regressor's losses by name."""
    ramp = functools.partial(Loss, residual_ramp, bounded=True, parameter="epsilon")
    return {
        "squared_error": Loss(squared),
        "huber": ramp((0.0, epsilon, epsilon, 1.0)),
        "epsilon_insensitive": ramp((epsilon, 1.0, 1.0, 0.0)),
        "squared_epsilon_insensitive": ramp(
            (epsilon, math.inf, math.inf, 0.5), stiffness=2.0, bounded=False
        ),
        "quantile": ramp((0.0, 1 - quantile, quantile, 0.0), parameter="quantile"),
        "poisson": Loss(poisson, domain="non-negative"),
        "gamma": Loss(gamma, domain="positive"),
    }


def classification_losses() -> dict[str, Loss]:
    """The classifier's losses by name. With three classes, logistic becomes softmax."""
    ramp = functools.partial(Loss, margin_ramp, bounded=True)
    return {
        "log_loss": Loss(logistic, stiffness=0.5, bounded=True),
        "squared_error": Loss(squared),
        "hinge": ramp((1.0, 1.0, 1.0, 0.0)),
        "squared_hinge": ramp((1.0, math.inf, math.inf, 0.5), stiffness=2.0, bounded=False),
        "modified_huber": ramp((1.0, 4.0, 4.0, 0.5), stiffness=2.0),
        "perceptron": ramp((0.0, 1.0, 1.0, 0.0)),
    }
