"""A slow, sure minimiser for the oracles: Newton's method along a barrier path.

Kinks, L1 terms and sign constraints are smoothed as a logarithmic barrier of weight `mu`
smooths them, which costs about `mu` in the objective, and `mu` falls to nearly nothing.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special
from scipy.sparse.linalg import splu

# The last `mu`, as a share of the objective.
_ACCURACY = 1e-10
# An objective that falls to this share of its start is taken to reach zero.
_NOTHING = 1e-11
# Shares of each column's curvature, added to keep a QR or a sparse LU factor regular.
_QR_DAMPING, _LU_DAMPING = 1e-19, 1e-13
# A squared pivot above this leaves Cholesky's factor enough digits for a Newton step.
_SAFE_PIVOT = 1e-8
# A sparse column with entries in more than this share of the rows is treated as dense.
_HEAVY = 0.05
_STEPS_FOR_EACH_MU, _TRIALS_FOR_EACH_STEP = 50, 80


class Terms(NamedTuple):
    """sum_i s_i loss(y_i, z_i) + l1 @ |v| + l2 @ v**2 / 2, where z = A @ v and v[signed] >= 0.

    For a softmax, z and y hold one class after another.
    """

    A: object
    y: np.ndarray
    s: np.ndarray
    loss: str
    shape: dict
    l1: np.ndarray
    l2: np.ndarray
    signed: np.ndarray


def _step(t, width):
    """The slope and the curvature of a smoothed max(t, 0)."""
    root = np.hypot(t, width)
    low = (width + width**2 / (root + abs(t))) / (2 * (root + width))
    return np.where(t > 0, 1 - low, low), width / (2 * root * (root + width))


def _bend(t, width):
    """What smoothing adds to the slope of max(t, 0)**2 / 2, and the smoothed curvature."""
    root = np.hypot(t, width)
    excess = width**2 / (2 * (root + abs(t)))
    return excess, (np.maximum(t, 0) + excess) / root


def _clipped(t, low, high, width):
    """A smoothed clip(t, low, high), and its derivative."""
    (below, rise), (above, fall) = _bend(t - low, width), _bend(t - high, width)
    return t.clip(low, high) + below - above, np.maximum(rise - fall, 0)


def _ramp(t, width):
    excess, curvature = _bend(t, width)
    return np.maximum(t, 0) + excess, curvature


def _derivatives(terms, z, mu):
    """The smoothed loss's slopes and curvatures; a softmax gives its probabilities for these."""
    y, e = terms.y, terms.shape.get("epsilon")
    match terms.loss:
        case "squared_error":
            return z - y, np.ones_like(z)
        case "poisson":
            return np.exp(z) - y, np.exp(z)
        case "gamma":
            return 1 - y * np.exp(-z), y * np.exp(-z)
        case "log_loss":
            return -y * special.expit(-y * z), special.expit(z) * special.expit(-z)
        case "softmax":
            p = special.softmax(z.reshape(-1, len(terms.s)), axis=0)
            others = p * (y.reshape(p.shape) < 0)  # 1 - p would lose a confident row's digits.
            return np.where(y.reshape(p.shape) > 0, -others.sum(axis=0), p).ravel(), p.ravel()
        case "huber":
            return _clipped(z - y, -e, e, mu**0.5 + mu / e)
        case "quantile":
            slope, curvature = _step(z - y, mu)
            return slope - terms.shape["quantile"], curvature
        case "epsilon_insensitive":
            over, under = _step(z - y - e, mu), _step(y - z - e, mu)
            return over[0] - under[0], over[1] + under[1]
        case "squared_epsilon_insensitive":
            over, under = _ramp(z - y - e, mu**0.5), _ramp(y - z - e, mu**0.5)
            return 2 * (over[0] - under[0]), 2 * (over[1] + under[1])
        case "hinge":
            slope, curvature = _step(1 - y * z, mu)
            return -y * slope, curvature
        case "squared_hinge":
            slope, curvature = _ramp(1 - y * z, mu**0.5)
            return -2 * y * slope, 2 * curvature
        case "modified_huber":
            slope, curvature = _clipped(1 - y * z, 0, 2, mu**0.5)
            return -2 * y * slope, 2 * curvature
    raise ValueError(terms.loss)


def _penalty(terms, v, weight, unit):
    """The slopes and curvatures of the smoothed penalty, with a barrier of this weight."""
    # A pull that fades with the barrier keeps weights finite where the objective is flat.
    root = np.hypot(v, unit)
    slope = terms.l2 * v + weight * v / (unit * root)
    curvature = terms.l2 + weight * unit / root**3
    if terms.signed.any():
        inverse = terms.signed / np.where(terms.signed, v, 1)
        return slope + terms.l1 - weight * inverse, curvature + weight * inverse**2
    if terms.l1.any():
        step, bend = _step(terms.l1 * v, weight)
        return slope + terms.l1 * (2 * step - 1), curvature + 2 * terms.l1**2 * bend
    return slope, curvature


def _curvature_root(terms, curvatures):
    """B such that B' B is the curvature of the mean loss."""
    n, A = len(terms.s), terms.A
    roots = np.sqrt(np.resize(terms.s, len(curvatures)) * curvatures)[:, None]
    if terms.loss == "softmax":
        k = len(curvatures) // n
        mean = sparse.hstack([sparse.diags_array(p) for p in curvatures.reshape(k, n)]) @ A
        A = A - (sparse if sparse.issparse(A) else np).vstack([mean] * k)
    return sparse.csc_array(A.multiply(roots)) if sparse.issparse(A) else roots * A


def _solve_tall(B, diagonal, g):
    gram = B.T @ B
    gram[np.diag_indices_from(gram)] += diagonal
    factor, failed = linalg.lapack.dpotrf(gram)
    if failed or (factor.diagonal() ** 2 < _SAFE_PIVOT * gram.diagonal()).any():
        factor = np.linalg.qr(np.vstack([B, np.diag(np.sqrt(diagonal))]), "r")
    return linalg.lapack.dpotrs(factor, g)[0]


def row_space(B):
    """Q and R with B' = Q R. Taking the largest columns first keeps the small ones' digits."""
    order = np.argsort(-np.linalg.norm(B, axis=0))
    Q, R = linalg.qr(B[:, order].T, mode="economic", check_finite=False)
    return Q[np.argsort(order)], R


def _solve_wide(B, diagonal, g):
    root = np.sqrt(diagonal)
    Q, R = row_space(B / root)
    inside = Q.T @ (g / root)
    outside = g / root - Q @ inside
    outside -= Q @ (Q.T @ outside)
    return (Q @ _solve_tall(R.T, np.ones(len(R)), inside) + outside) / root


def _solve_sparse(B, diagonal, g):
    """Eliminate the light columns by a sparse LU factor, and solve for the rest densely."""
    heavy = np.diff(B.indptr) > _HEAVY * B.shape[0]
    heavy[-1], heavy[0] = True, False  # Neither part may be empty.
    light, dense = B[:, ~heavy], B[:, heavy].toarray()
    gram = light.T @ light
    damped = diagonal[~heavy] + _LU_DAMPING * gram.diagonal()
    solve = splu(
        sparse.csc_array(gram + sparse.diags_array(damped)),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    ).solve
    explained, x = solve(light.T @ dense), np.empty(len(g))
    rest = np.vstack([dense - light @ explained, np.sqrt(damped)[:, None] * explained])
    x[heavy] = _solve_tall(rest, diagonal[heavy], g[heavy] - g[~heavy] @ explained)
    x[~heavy] = solve(g[~heavy]) - explained @ x[heavy]
    return x


def _solve(B, diagonal, g):
    """The solution of (B' B + diag(diagonal)) x = g."""
    diagonal = diagonal + _QR_DAMPING * (B * B).sum(axis=0)
    if sparse.issparse(B):
        return _solve_sparse(B, diagonal, g)
    return (_solve_wide if B.shape[1] > 2 * len(B) else _solve_tall)(B, diagonal, g)


def _length(slope_at, first, limit):
    """A length below `limit` at which a convex function's slope has risen most of the way to 0."""
    low, high, length = 0.0, limit, min(1.0, 0.9 * limit)
    for _ in range(_TRIALS_FOR_EACH_STEP):
        slope = slope_at(length)
        if 0.3 * first <= slope <= -0.1 * first:
            return length
        low, high = (length, high) if slope < 0 else (low, length)
        length = min(2 * length, (low + high) / 2)
    return low


@np.errstate(over="ignore", invalid="ignore")
def minimise(terms, v, unit, value):
    """The minimum, from a strictly feasible v. `unit` is a typical score, and `value` is J."""
    A, n = terms.A, len(terms.s)
    s, z = np.resize(terms.s, A.shape[0]), A @ v
    smooth = terms.loss in ("squared_error", "poisson", "gamma", "log_loss", "softmax")
    fall = 1e-3 if smooth and not (terms.l1.any() or terms.signed.any()) else 0.1

    def derivatives(v, z, mu):
        return *_derivatives(terms, z, mu), *_penalty(terms, v, mu / n, unit)

    def newton_step(v, z, mu, curved_as):
        slopes, curvatures, pull, diagonal = derivatives(v, z, mu)
        if curved_as != mu:
            _, curvatures, _, diagonal = derivatives(v, z, curved_as)
        g = A.T @ (s * slopes) + pull
        step = -_solve(_curvature_root(terms, curvatures), diagonal, g)
        moves, falling = A @ step, terms.signed & (step < 0)

        def slope_at(length):
            slopes, _, pull, _ = derivatives(v + length * step, z + length * moves, mu)
            return (s * slopes) @ moves + pull @ step

        limit = (-v[falling] / step[falling]).min(initial=np.inf)
        length = _length(slope_at, g @ step, limit) if g @ step < 0 else 0.0
        return v + length * step, z + length * moves, -g @ step if length else 0.0

    start = mu = value(v)
    while mu * (1 + len(v) / n) > _ACCURACY * max(value(v), _NOTHING * start):
        # The last barrier's curvature gives the tangent of the path.
        v, z, _ = newton_step(v, z, fall * mu, mu)
        mu *= fall
        for _ in range(_STEPS_FOR_EACH_MU):
            v, z, decrease = newton_step(v, z, mu, mu)
            if decrease <= mu / n:
                break
    return v
