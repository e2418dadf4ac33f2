"""How well alpha="auto" predicts new rows from raw columns, against tuned models."""

import os
from pathlib import Path

import joblib
import numpy as np
import real_data
import sklearn
from scipy.stats import gmean
from sklearn import linear_model as sk
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_gd import GDLinearClassifier, GDLinearRegressor

from . import tables
from .measure import HeldOut

_CACHE = os.environ.get("SKLEARN_GD_BENCHMARK_CACHE") or Path.home() / ".cache" / "sklearn_gd"
_MEMORY = joblib.Memory(_CACHE, verbose=0)
# What counts as a small numeric alpha.
_SMALL = 1e-4
_QUICK_TABLES, _QUICK_ROWS = ("wine", "credit", "diabetes"), 300


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def logistic_cv(**params):
    fixed = {"l1_ratios": (0,), "scoring": "neg_log_loss", "use_legacy_attributes": False}
    return sk.LogisticRegressionCV(**{**fixed, **params})


def loss(model, X, y, X_new, y_new):
    """The held-out log loss, or mean squared error."""
    model = clone(model).fit(X, y)
    if is_classifier(model):
        return log_loss(y_new, model.predict_proba(X_new), labels=model.classes_)
    return mean_squared_error(y_new, model.predict(X_new))


@_MEMORY.cache
def _remembered_loss(model, split, version):
    return loss(model, *split)


def peer_loss(model, *split):
    """`loss`, kept on disk for the models whose results no change of ours should move."""
    return _remembered_loss(model, split, sklearn.__version__)


def _ratios(ours, peers, task, half, quick):
    """By table and training size, our mean loss over each peer's."""
    for name, source in tables.TABLES[half][task].items():
        if quick and name not in _QUICK_TABLES:
            continue
        (X, y), ratios = tables.load(name, source, task), {}
        for size in tables.sizes(y, task):
            if not quick or size <= _QUICK_ROWS:
                splits = list(tables.splits(X, y, task, size))
                theirs = [sum(peer_loss(peer, *split) for split in splits) for peer in peers]
                ratios[size] = sum(loss(ours, *split) for split in splits) / np.array(theirs)
        yield name, ratios


def _compare(job, ours, peers, task, quick):
    """`peers` maps a name to a model, and the targets for the geometric mean and the worst.

    Each table is shown against the first peer.
    """
    for half in tables.TABLES:
        cases = {}
        for name, ratios in _ratios(ours, [peer[0] for peer in peers.values()], task, half, quick):
            cases.update({f"{name}, {size:,} rows": found for size, found in ratios.items()})
            shown = "; ".join(f"{size:,}: {found[0]:.3f}" for size, found in ratios.items())
            yield HeldOut(f"{job}, {half}", name, shown)
        if not cases:
            continue
        for column, (peer, (_, mean_target, worst_target)) in enumerate(peers.items()):
            found = {case: ratios[column] for case, ratios in cases.items()}
            label, worst = f"{job}, {half}", max(found, key=found.get)
            if mean_target:
                mean = gmean(list(found.values()))
                yield _judged(label, f"**geometric mean** over {peer}", mean, mean_target)
            yield _judged(label, f"**worst** over {peer}: {worst}", found[worst], worst_target)


def _judged(job, case, ratio, target):
    return HeldOut(job, case, f"{ratio:.3f}", f"{target:.3g}" + " **missed**" * int(ratio > target))


def held_out_classifier(quick):
    peers = {
        "scaler + LogisticRegressionCV": (scaled(logistic_cv()), 0.99, 1.3),
        "the base rate": (DummyClassifier(), None, 1.02),
    }
    yield from _compare(
        "Log loss", GDLinearClassifier(alpha="auto"), peers, "classification", quick
    )


def held_out_ridge(quick):
    peers = {"scaler + RidgeCV": (scaled(sk.RidgeCV(np.logspace(-6, 6, 49))), 1.0, 1.15)}
    yield from _compare("Ridge", GDLinearRegressor(alpha="auto"), peers, "regression", quick)


def held_out_lasso(quick):
    peers = {"scaler + LassoCV": (scaled(sk.LassoCV()), 1.0, 1.15)}
    ours = GDLinearRegressor(penalty="l1", alpha="auto")
    yield from _compare("Lasso", ours, peers, "regression", quick)


def _best_numeric(split):
    """The least held-out loss of any alpha, and that alpha, walking down by quarter decades."""
    best = np.inf, None
    for alpha in 10 ** np.arange(0, -9, -0.25):
        found = peer_loss(GDLinearClassifier(alpha=alpha), *split)
        if found > 1.01 * best[0]:
            break
        best = min(best, (found, alpha))
    return best


def held_out_text(quick):
    for name, load in [("IMDB", real_data.imdb), ("WordNet", real_data.wordnet)][: 2 - quick]:
        for form in "counts", "tf-idf":
            X, y = load(form == "tf-idf")
            order = np.random.default_rng(0).permutation(len(y))
            for size in [500] if quick else [2000, 20_000]:
                train, test = order[:size], order[-5000:]
                test = test[np.isin(y[test], y[train])]
                split = X[train], y[train], X[test], y[test]
                best, alpha = _best_numeric(split)
                ratio = loss(GDLinearClassifier(alpha="auto"), *split) / best
                case = f"{name} {form}, {size:,} rows, over alpha={alpha:.1e}"
                yield _judged("Log loss on text", case, ratio, 1.04)


def _awkward_splits(seed, n, classify):
    """One problem with plain columns, and the same with each kind of awkward ones."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n + 5000, 6))
    scores = X @ [1.5, -1, 0.5, 0.5, 0, 0]
    y = scores + rng.logistic(size=len(X)) > 0 if classify else scores + rng.normal(size=len(X))
    placeholders, start = X.copy(), 1.7e9 + rng.uniform(0, 3e7, len(X))
    # These cells agree with their labels, so a classifier need lose nothing by them.
    placeholders[np.flatnonzero(y[:n] > 0)[:3], 0] = 999_999
    forms = {
        "plain": X,
        "three cells of 999999": placeholders,
        "a lognormal column": np.column_stack([np.exp(2 * X[:, 0]), X[:, 1:]]),
        "two timestamps": np.column_stack([start, start + 600 + 100 * X[:, 0], X[:, 1:]]),
    }
    return {name: (X[:n], y[:n], X[n:], y[n:]) for name, X in forms.items()}


def held_out_awkward(quick):
    """The cost of a fault is the held-out loss with it over that without."""
    for Model, job in (GDLinearClassifier, "Log loss"), (GDLinearRegressor, "Ridge"):
        for n in [300] if quick else [300, 3000]:
            draws = [_awkward_splits(seed, n, Model is GDLinearClassifier) for seed in range(5)]
            auto, small = (
                {name: sum(loss(model, *draw[name]) for draw in draws) for name in draws[0]}
                for model in (Model(alpha="auto"), Model(alpha=_SMALL))
            )
            for name in list(auto)[1:]:
                costs = (round(losses[name] / losses["plain"], 2) for losses in (auto, small))
                yield _judged(f"{job}, cost of awkward columns", f"{name}, {n:,} rows", *costs)
