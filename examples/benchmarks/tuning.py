"""The time that choosing alpha takes, and that of a lasso path."""

import contextlib
import operator
import time

import celer
import numpy as np
import real_data
from sklearn import linear_model as sk
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

import sklearn_gd
from sklearn_gd import GDLinearClassifier, GDLinearRegressor

from .fits import synthetic
from .held_out import logistic_cv, scaled
from .measure import Row, best_times, fit_times
from .wide import GAP, correlated, largest_alpha

# A peer that takes longer than this many seconds is timed once.
_SLOW = 2.0


def _table(name, n):
    """A seeded sample of n rows."""
    X, y = real_data.table(name)
    rows = np.random.default_rng(0).permutation(len(y))[:n]
    return X[rows], y[rows]


def auto_against_numeric(quick):
    R, C = GDLinearRegressor, GDLinearClassifier
    cases = [("credit", C, real_data.table("credit"), 1.5)]
    if not quick:
        cases = [
            ("flights_late", C, real_data.table("flights_late"), 1.5),
            ("200,000 x 100 Gaussian", C, synthetic(200_000, 100)[::2], 1.5),
            ("flights, regressor", R, real_data.table("flights"), 1.5),
            ("IMDB tf-idf", C, real_data.imdb(True), 4),
            ("IMDB counts", C, real_data.imdb(False), 4),
            ("WordNet tf-idf", C, real_data.wordnet(True), 4),
        ]
    for case, Model, rows, factor in cases:
        auto, numeric = fit_times([Model(alpha="auto"), Model(alpha=1e-4)], *rows)
        yield Row('alpha="auto"', case, auto, "our fit at alpha=1e-4", numeric, 1 / factor)


def _against(case, ours, name, peer, rows, target):
    start = time.perf_counter()
    peer.fit(*rows)
    seconds = time.perf_counter() - start
    our_time, *again = fit_times([ours, peer] if seconds < _SLOW else [ours], *rows)
    return Row('alpha="auto"', case, our_time, name, min([seconds, *again]), target)


def auto_against_search(quick):
    n, auto = 300 if quick else 10_000, GDLinearClassifier(alpha="auto")
    iris = load_iris(return_X_y=True)
    yield _against("Iris", auto, "one LogisticRegression", sk.LogisticRegression(), iris, 1)
    name, peer = "scaler + LogisticRegressionCV", scaled(logistic_cv())
    for table, size in ("tv16", n), ("flights_late", n), ("flights_late", 10 * n):
        yield _against(f"{table}, {size:,} rows", auto, name, peer, _table(table, size), 30)

    lasso = GDLinearRegressor(penalty="l1", alpha="auto")
    cases = {
        f"L1, hotel_rates, {n:,} rows": _table("hotel_rates", n),
        f"L1, {n // 25 + 50} x {n // 5:,} correlated": correlated(n // 25 + 50, n // 5),
    }
    for case, rows in cases.items():
        yield _against(case, lasso, "scaler + LassoCV", scaled(sk.LassoCV()), rows, 3)
    rows = _table("credit", n)
    peer = scaled(logistic_cv(l1_ratios=(1,), solver="liblinear"))
    yield _against("L1 logistic, credit", clone(auto).set_params(penalty="l1"), name, peer, rows, 3)
    peer = scaled(GridSearchCV(LinearSVC(loss="hinge"), {"C": np.logspace(-4, 4, 10)}))
    hinge = clone(auto).set_params(loss="hinge")
    yield _against("hinge, credit", hinge, "scaler + GridSearchCV(LinearSVC)", peer, rows, 3)


def _path_peers(X, y, alphas):
    """By name, functions from a tolerance to the (alpha, column) weights of centred data."""
    peers = {}
    with contextlib.suppress(ImportError):  # It pins an older NumPy, so it is installed apart.
        import adelie

        fixed = {"lmda_path": alphas, "early_exit": False, "progress_bar": False}
        peers["adelie"] = lambda tol: adelie.grpnet(
            X, adelie.glm.gaussian(y), tol=tol, **fixed
        ).betas.toarray()
    peers["celer"] = lambda tol: celer.celer_path(X, y, "lasso", alphas=alphas, tol=tol)[1].T
    peers["lasso_path"] = lambda tol: sk.lasso_path(X, y, alphas=alphas, tol=tol)[1].T
    return peers


def lasso_path(quick):
    """Centred columns in Fortran order, as the peers want them. The gap is the path's worst."""
    n, d = (60, 500) if quick else (400, 15_000)
    X, y = correlated(n, d)
    X, y = np.asfortranarray(X - X.mean(axis=0)), y - y.mean()
    alphas = largest_alpha(X, y) * np.geomspace(1, 0.01, 50)

    def ours(tol=GAP):
        lasso = GDLinearRegressor(penalty="l1", alpha=1.0, tol=tol)
        return sklearn_gd.regularization_path(lasso, X, y, alphas=alphas).coefs

    def values(W):
        return ((W @ X.T - y) ** 2).mean(axis=1) / 2 + alphas * abs(W).sum(axis=1)

    best = values(ours(1e-9))
    our_gap = (values(ours()) / best - 1).max()
    for name, path in _path_peers(X, y, alphas).items():
        for tol in 10.0 ** -np.arange(3, 15):
            start = time.perf_counter()
            gap = (values(path(tol)) / best - 1).max()
            if gap <= GAP or time.perf_counter() - start > _SLOW:
                break
        times = best_times(operator.call, [ours, lambda path=path, tol=tol: path(tol)])
        peer = name if gap <= GAP else f"{name} (never arrives)"
        case = f"50 values, {n} x {d:,} correlated"
        yield Row("Lasso path, equal gap", case, times[0], peer, times[1], 1, our_gap, gap)
