"""exp and log without branches: a loop that calls libm's cannot vectorise."""

import math

import numpy as np

from .compiler import inline_in_order

_LN2 = math.log(2)
_LN2_HIGH = math.floor(_LN2 * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inline_in_order
def exp(x: float) -> float:
    """e^x to a few ulps; 0 below -708 and infinity above 709."""
    bounded = -708.0 if x < -708.0 else (709.0 if x > 709.0 else x)
    # Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits.
    shifted = bounded * (1 / _LN2) + 1.5 * 2.0**52
    power = shifted - 1.5 * 2.0**52
    r = bounded - power * _LN2_HIGH - power * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = 1 / 2 + r * (1 / 6) + r2 * (1 / 24 + r * (1 / 120))
    middle = 1 / 720 + r * (1 / 5040) + r2 * (1 / 40320 + r * (1 / 362880))
    high = 1 / 3628800 + r * (1 / 39916800) + r2 * (1 / 479001600)
    series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)))
    bits = (np.float64(shifted).view(np.int64) + 1023) << 52
    value = series * np.int64(bits).view(np.float64)
    return 0.0 if x < -708.0 else (math.inf if x > 709.0 else value)


@inline_in_order
def log(x: float) -> float:
    """ln(x) to a few ulps, for a positive normal x; about -709 at zero."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    t2 = t * t
    low = 1 / 3 + t * (1 / 5) + t2 * (1 / 7 + t * (1 / 9))
    high = 1 / 11 + t * (1 / 13) + t2 * (1 / 15 + t * (1 / 17) + t2 * (1 / 19))
    return power * _LN2 + 2 * (s + s * t * (low + t2 * t2 * high))


@inline_in_order
def log1p(x: float) -> float:
    """ln(1 + x) for x in [0, 1], accurate for tiny x."""
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) * (1 - 0.5 * x)
