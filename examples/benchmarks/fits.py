"""Whole fits: classic epochs, default fits, each loss, and grid search."""

import functools

import numpy as np
import pandas as pd
import real_data
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale

from sklearn_gd import GDLinearClassifier, GDLinearRegressor

from . import peers
from .measure import Row, bandwidth_floor, fit_times, objective, optimum, race

EPOCHS = 5


def synthetic(n, d, dtype=float, n_classes=2):
    """Standard normal columns, a noisy linear target, and labels from a softmax model."""
    rng = np.random.default_rng(d)
    X = rng.standard_normal((n, d), dtype)
    scores = 2 * X @ rng.standard_normal((d, n_classes)) / np.sqrt(d)
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return X, scores[:, 0] + rng.standard_normal(n), labels


def one_hot(n, n_levels):
    """Ten categories with a few common levels and many rare ones, and a noisy target."""
    rng = np.random.default_rng(n_levels)
    X = OneHotEncoder().fit_transform(rng.zipf(1.2, (n, 10)) % n_levels)
    return X, X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(n)


def _same_update(regression, eta, epochs=EPOCHS):
    shared = {"alpha": 1e-4, "max_iter": epochs, "tol": None, "random_state": 0}
    theirs = {"learning_rate": "constant", "eta0": eta, **shared}
    if regression:
        return GDLinearRegressor(eta=eta, **shared), SGDRegressor(**theirs)
    return GDLinearClassifier(eta=eta, **shared), SGDClassifier("log_loss", n_jobs=2, **theirs)


def _epochs(job, case, X, y, target, eta):
    ours, theirs = _same_update(y.dtype.kind == "f", eta)
    times = [seconds / EPOCHS for seconds in fit_times([ours, theirs], X, y)]
    best = optimum(type(ours)(alpha=1e-4), X, y)
    gaps = [objective(ours, model, X, y) / best - 1 for model in (ours, theirs)]
    return Row(
        job, case, times[0], type(theirs).__name__, times[1], target, *gaps, bandwidth_floor(X)
    )


def classic_epochs(quick):
    job, size = "Classic epoch", 2e6 if quick else 2e7
    for d in (10, 100, 1000):
        for dtype in ("float64", "float32"):
            X, y, labels = synthetic(int(min(size / d, size / 20)), d, dtype)
            for name, targets in ("squared", y), ("logistic", labels):
                yield _epochs(job, f"{len(X):,} x {d} {dtype}, {name}", X, targets, 4, 0.01 / d)
    X, y, _ = synthetic(int(size / 100), 100)
    yield _epochs(job, f"{len(X):,} x 100 DataFrame, squared", pd.DataFrame(X), y, 4, 1e-4)
    X, _, labels = synthetic(int(size / 100), 100, n_classes=10)
    yield _epochs(job, f"{len(X):,} x 100, 10 classes", X, labels, 12, 1e-3)
    if not quick:
        yield _epochs(job, "Fashion-MNIST, 10 classes", *real_data.fashion_mnist(), 12, 1e-3)
        yield _epochs(job, "IMDB tf-idf, CSR", *real_data.imdb(), 2.5, 0.1)


def _default_classifier(job, case, X, y, target):
    return race(
        job,
        case,
        GDLinearClassifier(alpha=1e-4),
        peers.logistic(X, len(np.unique(y))),
        X,
        y,
        target,
    )


def logistic(quick):
    job = "Default fit, logistic"
    for name in ["credit"] if quick else real_data.BINARY:
        yield _default_classifier(job, name, *real_data.table(name), 8)
    if not quick:
        X, _, labels = synthetic(200_000, 100)
        yield _default_classifier(job, "200,000 x 100 Gaussian", X, labels, 8)
        X, y = real_data.frame("flights_late")
        yield _default_classifier(job, "flights_late DataFrame", X, y.astype(int), 8)
        X, y = real_data.frame("tv16")
        words = y.map({0: "no", 1: "yes"})
        yield _default_classifier(job, "tv16 DataFrame, text labels", X, words, 8)
        X, y = real_data.table("flights_late")
        default = {"newton-cholesky": peers.logistic(X, 2)["newton-cholesky"]}
        yield race(job, "flights_late, one peer", GDLinearClassifier(alpha=1e-4), default, X, y, 5)


def least_squares(quick):
    names = ["concrete"] if quick else ["flights", "diamonds", "ames", "hotel_rates"]
    cases = {name: real_data.table(name) for name in names}
    if not quick:
        cases["flights DataFrame"] = real_data.frame("flights")
        cases["200,000 x 100 Gaussian"] = synthetic(200_000, 100)[:2]
        cases["50,000 x 1,000 Gaussian"] = synthetic(50_000, 1000)[:2]
        cases["50,000 x 2,000 one-hot, CSR"] = one_hot(50_000, 200)
    for case, (X, y) in cases.items():
        yield race(
            "Default fit, least squares", case, GDLinearRegressor(), peers.least_squares(X), X, y, 2
        )


def softmax(quick):
    job = "Default fit, softmax"
    yield _default_classifier(job, "hpc", *real_data.table("hpc"), 4)
    if not quick:
        yield _default_classifier(job, "leaf", *real_data.table("leaf"), 4)
        yield _default_classifier(job, "Fashion-MNIST", *real_data.fashion_mnist(), 4)


def sparse_text(quick):
    if not quick:
        job = "Default fit, sparse"
        yield _default_classifier(job, "IMDB tf-idf", *real_data.imdb(), 3)
        yield _default_classifier(job, "IMDB counts", *real_data.imdb(False), 3)
        yield _default_classifier(job, "WordNet tf-idf", *real_data.wordnet(), 3)


def losses(quick):
    """Scaled columns, without which most of these peers never arrive."""
    R, C = GDLinearRegressor, functools.partial(GDLinearClassifier, alpha=1e-4)
    X, y = real_data.table("concrete" if quick else "diamonds")
    prices = "regression table", scale(X), y / y.std()
    X, y = real_data.table("credit" if quick else "tv16")
    votes = "binary table", scale(X), y
    ridge = "huber", "epsilon_insensitive", "squared_epsilon_insensitive", "poisson", "gamma"
    cases = [
        *((R(loss, alpha=1e-4), prices) for loss in ridge),
        (R("quantile"), prices),
        (R(penalty="l1", alpha=1e-3), prices),
        (R(penalty="elasticnet", alpha=1e-3), prices),
        (R(positive=True), prices),
        *(
            (C(loss), votes)
            for loss in ("squared_error", "hinge", "squared_hinge", "modified_huber")
        ),
        (C(penalty="l1", alpha=1e-3), votes),
        (C(penalty="elasticnet", alpha=1e-3), votes),
    ]
    if not quick:
        for ours, name in (C("hinge"), "lending_club"), (R("quantile"), "ames"):
            X, y = real_data.table(name)
            cases.append((ours, (name, scale(X), y)))
        name, X, y = reviews = "IMDB tf-idf", *real_data.imdb()
        cases += [(C(loss), reviews) for loss in ("hinge", "squared_hinge")]
        cases += [(C(penalty="l1"), reviews), (R(penalty="l1", alpha=1e-4), (name, X, 1.0 * y))]
    for ours, (name, X, y) in cases:
        penalty = (
            "positive" if getattr(ours, "positive", False) else ours.penalty * bool(ours.alpha)
        )
        case = ", ".join(filter(None, [ours.loss, penalty, name]))
        gap = 1e-3 if ours.loss in ("hinge", "quantile", "epsilon_insensitive") else 1e-4
        yield race("Losses and penalties", case, ours, peers.for_loss(ours, X), X, y, 2, gap, 10)
    ours, theirs = (model.set_params(loss="perceptron") for model in _same_update(False, 1.0))
    times = fit_times([ours, theirs], *votes[1:])
    yield Row(
        "Losses and penalties",
        "perceptron, 5 epochs, binary table",
        times[0],
        "SGDClassifier",
        times[1],
        2,
    )


def small_and_searched(quick):
    X, y = load_iris(return_X_y=True)
    X, ours, theirs = (
        scale(X),
        GDLinearClassifier(alpha=1e-4),
        LogisticRegression(C=1 / (1e-4 * len(y))),
    )
    times = fit_times([ours, theirs], X, y)
    gaps = [objective(ours, model, X, y) / optimum(ours, X, y) - 1 for model in (ours, theirs)]
    yield Row("Small fit", "scaled Iris", times[0], "LogisticRegression", times[1], 2, *gaps)
    pipes = [make_pipeline(StandardScaler(), model) for model in (ours, theirs)]
    times = fit_times(pipes, X, y)
    yield Row(
        "Small fit", "Iris in a Pipeline with a scaler", times[0], "LogisticRegression", times[1]
    )

    cases = {"Iris, 100 epochs": (X, y, 100)}
    if not quick:
        X, y = real_data.table("diamonds")
        cases["diamonds, 20 epochs"] = scale(X), y, 20
    for case, (X, y, epochs) in cases.items():
        ours, theirs = _same_update(y.dtype.kind == "f", 0.01, epochs)
        # Threads only slow SGDClassifier down on so few rows.
        theirs.set_params(**{"n_jobs": None} if "n_jobs" in theirs.get_params() else {})
        rates = [1e-5, 3e-5, 1e-4, 3e-4]
        searches = GridSearchCV(ours, {"eta": rates}), GridSearchCV(theirs, {"eta0": rates})
        times = fit_times(searches, X, y)
        yield Row("GridSearchCV over eta", case, times[0], type(theirs).__name__, times[1], 2)
