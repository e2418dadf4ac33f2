"""Wide and many-output fits, against peers that must reach the same gap as we do."""

import functools
import signal
import time

import celer
import numpy as np
import real_data
import skglm
from scipy import sparse
from sklearn import linear_model as sk

from sklearn_gd import GDLinearClassifier, GDLinearRegressor

from .fits import one_hot, synthetic
from .measure import Figure, race

# The default `tol`.
GAP = 1e-6
# The correlation of neighbouring columns, and the number of columns that matter.
_CORRELATION, _USEFUL = 0.6, 50
# No peer reaches the gap at a looser tolerance.
_TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-10)
_race = functools.partial(race, gap=GAP, patience=8.0, tolerances=_TOLERANCES)


def correlated(n, d):
    """A chain of correlated columns, and a noisy target from a few of them."""
    rng = np.random.default_rng(d)
    X = rng.standard_normal((d, n))
    for j in range(1, d):
        X[j] = _CORRELATION * X[j - 1] + (1 - _CORRELATION**2) ** 0.5 * X[j]
    signal = rng.standard_normal(_USEFUL) @ X[rng.choice(d, _USEFUL, replace=False)]
    return np.ascontiguousarray(X.T), signal + signal.std() / 3 * rng.standard_normal(n)


def largest_alpha(X, y):
    """The L1 penalty from which on all weights are zero, for squared error or 0/1 log loss."""
    return abs((y - y.mean()) @ X).max() / len(y)


def _compiled(peers, X, y):
    """skglm compiles on its first fit, which would get it dropped as hopeless."""
    peers["skglm"](1e-2).fit(X[:50, :20].copy(), y[:50])
    return peers


def _lasso_peers(alpha, tall):
    peers = {
        "skglm": lambda tol: skglm.Lasso(alpha, tol=tol),
        "celer": lambda tol: celer.Lasso(alpha, tol=tol),
        "Lasso": lambda tol: sk.Lasso(alpha, tol=tol, max_iter=10_000),
    }
    if tall:
        peers["Lasso with Gram"] = lambda tol: sk.Lasso(alpha, tol=tol, precompute=True)
    return peers


def lasso(quick):
    for n, d in [(100, 500), (500, 100)] if quick else [(500, 10_000), (10_000, 1000)]:
        X, y = correlated(n, d)
        for share in 0.1, 0.01:
            ours = GDLinearRegressor(penalty="l1", alpha=share * largest_alpha(X, y))
            peers = _compiled(_lasso_peers(ours.alpha, n > d), X, y)
            case = f"{n:,} x {d:,} correlated, {share} of the largest alpha"
            yield _race("Lasso, equal gap", case, ours, peers, X, y, 2)


def _logistic_peers(alpha, n, fit_intercept):
    shared, C = {"fit_intercept": fit_intercept}, 1 / (alpha * n)
    peers = {
        "skglm": lambda tol: skglm.SparseLogisticRegression(alpha, tol=tol, **shared),
        "liblinear": lambda tol: sk.LogisticRegression(
            C=C, l1_ratio=1, solver="liblinear", tol=tol, intercept_scaling=100, **shared
        ),
    }
    if not fit_intercept:  # celer has none.
        peers["celer"] = lambda tol: celer.LogisticRegression(C=C, tol=tol)
    return peers


def l1_logistic(quick):
    n, d = (100, 500) if quick else (500, 10_000)
    X, y = correlated(n, d)
    y = (y > 0).astype(int)
    alpha = 0.1 * largest_alpha(X, y)
    for fit_intercept in True, False:
        ours = GDLinearClassifier(penalty="l1", alpha=alpha, fit_intercept=fit_intercept)
        peers = _compiled(_logistic_peers(alpha, n, fit_intercept), X, y)
        case = f"{n:,} x {d:,} correlated" + ("" if fit_intercept else ", no intercept")
        yield _race("L1 logistic, equal gap", case, ours, peers, X, y, 2)


def _levels_and_numbers(n, n_levels):
    """One factor beside eight numeric columns in raw units."""
    rng = np.random.default_rng(n_levels)
    levels = sparse.eye_array(n_levels, format="csr")[rng.integers(n_levels, size=n)]
    numbers = rng.standard_normal((n, 8))
    y = levels @ rng.standard_normal(n_levels) + numbers.sum(axis=1) + rng.standard_normal(n)
    return sparse.hstack([levels, (numbers + 2) * np.geomspace(1, 100, 8)], "csr"), y


def _ridge_race(case, X, y, alpha, target):
    solvers = ["sparse_cg", "lsqr"] if sparse.issparse(X) else ["cholesky"]
    peers = {
        f"Ridge {name}": lambda tol, name=name: sk.Ridge(alpha * len(y), solver=name, tol=tol)
        for name in solvers
    }
    job = "Ridge, equal gap" if alpha else "Least squares, equal gap"
    return _race(job, case, GDLinearRegressor(alpha=alpha), peers, X, y, target)


def ridge(quick):
    shrink, rng = 10 if quick else 1, np.random.default_rng(0)
    n, d, k, n_levels = (size // shrink for size in (20_000, 500, 300, 3500))
    X = correlated(n, d)[0]
    Y = X @ rng.standard_normal((d, k)) / d**0.5 + rng.standard_normal((n, k))
    yield _ridge_race(f"{n:,} x {d}, {k} outputs", X, Y, 1e-4, 1.5)
    case = f"{n:,} rows, {n_levels:,} one-hot and 8 numeric columns"
    yield _ridge_race(case, *_levels_and_numbers(n, n_levels), 1e-4, 3)
    X, y = one_hot(50_000 // shrink, 200 // shrink)
    yield _ridge_race(f"{len(y):,} x {X.shape[1]:,} one-hot, CSR", X, y, 0.0, 1.5)
    if not quick:
        X, y = real_data.flights_wide()
        yield _ridge_race("flights_wide, alpha = 1 / n", X, y, 1 / len(y), 20)


def many_classes(quick):
    n, counts, seconds = *((2000, (5, 50)) if quick else (50_000, (100, 1000))), []
    # The first fit compiles the kernels.
    for n_classes in counts[0], *counts:
        X, _, y = synthetic(n, 50, n_classes=n_classes)
        start = time.perf_counter()
        GDLinearClassifier(alpha=1e-4).fit(X, y)
        seconds.append(time.perf_counter() - start)
    few, many = min(seconds[:2]), seconds[2]
    case = f"{n:,} x 50, {counts[1]:,} classes against {counts[0]}"
    measured = f"{many / few:.3g} times: {many:.3g} s and {few:.3g} s"
    yield Figure("Growth with the classes", case, measured, "at most 15 times")


def _longest_wait(call, seconds):
    """The longest that a signal waits for its handler, in about the first `seconds` of a call."""
    moments = [time.perf_counter()]

    def note(*_):
        moments.append(time.perf_counter())
        if moments[-1] - moments[0] > seconds:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, note)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        call()
    except KeyboardInterrupt:
        if moments[-1] - moments[0] <= seconds:  # The user's own.
            raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    return np.diff([*moments, time.perf_counter()]).max()


def interrupts(quick):
    side, width = (300, 100) if quick else (3000, 1024)
    cases = {
        f"lasso on {side:,} x {side:,}, alpha=1e-5": (
            lambda X, y: GDLinearRegressor(penalty="l1", alpha=1e-5).fit(X, y),
            correlated(side, side),
        ),
        f"lasso stream on {width:,} columns": (
            lambda X, y: GDLinearRegressor(penalty="l1", alpha=1e-5).partial_fit(X, y),
            correlated(side // 3, width),
        ),
    }
    for case, (learn, (X, y)) in cases.items():
        learn(X[:40, :60].copy(), y[:40])  # Compiles the kernels.
        wait = _longest_wait(functools.partial(learn, X, y), 5.0)
        yield Figure("Longest wait for Ctrl-C", case, f"{wait:.2g} s", "1 s")
