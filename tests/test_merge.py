"""merge."""

import pickle

import numpy as np
import pandas as pd
import pytest
import real_data
from oracles import gap
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from support import METHODS, C, R, assert_same_model, base_data, stream

from sklearn_gd import merge

SEPARABLE = pytest.mark.xfail(reason="rare columns separate the classes within a shard")


def shards(model, X, y, parts, method="partial_fit"):
    if method == "fit":
        return [clone(model).fit(X[rows], y[rows]) for rows in parts]
    return [stream(clone(model), X[rows], y[rows], 100) for rows in parts]


@METHODS
@pytest.mark.parametrize(
    "params",
    [{}, {"alpha": 0.5}, {"alpha": 0.5, "penalty": "l1"}, {"fit_intercept": False}],
    ids=str,
)
def test_least_squares_is_joined_exactly_and_goes_on(method, params):
    X, y = real_data.table("concrete")
    parts = np.split(np.argsort(y), [3, 400, 900])
    models = shards(R(tol=1e-12, **params), X, y, parts[:-1], method)
    before = pickle.dumps(models)
    merged = merge(iter(models)).partial_fit(X[parts[-1]], y[parts[-1]])
    assert gap(merged, X, y) < 1e-9
    assert pickle.dumps(models) == before


def test_several_outputs_and_one_model():
    X, y = base_data()
    Y = np.column_stack([y, X[:, 0] ** 2])
    for count in 1, 3:
        models = shards(R(alpha=0.1), X, Y, np.array_split(np.arange(500), count))
        assert_same_model(merge(models), Ridge(50).fit(X, Y))


@METHODS
@pytest.mark.parametrize("name", ["credit", "hpc", pytest.param("email", marks=SEPARABLE)])
def test_logistic_shards_come_close_to_the_full_fit(method, name):
    X, y = real_data.table(name)
    parts = np.array_split(np.random.default_rng(0).permutation(len(y)), 4)
    assert gap(merge(shards(C(alpha=1e-4), X, y, parts, method)), X, y) < 0.02


@pytest.mark.parametrize(("method", "count"), [("partial_fit", 10), ("partial_fit", 3), ("fit", 5)])
def test_shards_that_saw_only_some_classes(method, count):
    X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
    merged = merge(shards(C(), X, y, [y % count == part for part in range(count)], method))
    assert merged.classes_.tolist() == list(range(10))
    assert merged.score(X_new, y_new) > 0.93


@pytest.mark.parametrize("entries", [4, 60])
def test_sparse_shards_that_used_different_columns(entries):
    rng, n, d = np.random.default_rng(0), 4000, 2**15
    columns = (rng.integers(300, size=(n, entries)) + np.arange(n)[:, None] // 20) * 50
    X = sparse.csr_array(
        (np.ones(columns.size), columns.ravel(), np.arange(n + 1) * entries), (n, d)
    )
    X.sum_duplicates()
    y = X @ rng.normal(size=d) + rng.normal(size=n) * entries**0.5
    merged = merge(shards(R(alpha=0.01), X, y, np.split(np.arange(n), 2)))
    ours, best = (
        ((own.predict(X) - y) ** 2).mean() + 0.01 * (own.coef_**2).sum()
        for own in (merged, Ridge(0.01 * n).fit(X, y))
    )
    assert ours < 1.1 * best


def test_models_that_cannot_be_joined_are_refused_by_name():
    X, y = base_data()
    frame, model = pd.DataFrame(X, columns=list("abc")), R().partial_fit(X, y)
    for other, name in [
        (R("huber").partial_fit(X, y), "loss"),
        (R(alpha=1).partial_fit(X, y), "alpha"),
        (R(fit_intercept=False).fit(X, y), "fit_intercept"),
        (R().partial_fit(X[:, :2], y), "n_features_in_"),
        (R().partial_fit(frame, y), "feature_names_in_"),
        (R().partial_fit(X, X), "outputs"),
        (C().partial_fit(X, y > 0), "type"),
        (R(eta=0.01).partial_fit(X, y), "classic mode"),
    ]:
        with pytest.raises(ValueError, match=name) as caught:
            merge([model, other])
        assert "models[1]" in str(caught.value)
    with pytest.raises(NotFittedError, match=r"models\[1\]"):
        merge([model, R()])
    with pytest.raises(TypeError, match="Ridge"):
        merge([model, Ridge().fit(X, y)])
    with pytest.raises(ValueError, match="empty"):
        merge([])
