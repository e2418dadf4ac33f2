"""Each faster way to a result gives what the plain way gives, at every awkward size."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Problem
from scipy import sparse, special
from sklearn.base import clone
from sklearn.metrics import accuracy_score
from support import BOTH, C, R, assert_refused, assert_same_model, base_data, flat, stream

from sklearn_gd._automatic.solution import prepared
from sklearn_gd._curvature.hessian import Hessian
from sklearn_gd._curvature.plans import Planner
from sklearn_gd._data import Block, gram
from sklearn_gd._estimators import fitting

FORMS = pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array])


@FORMS
@pytest.mark.parametrize("d", [1, 6, 7, 8, 23, 2 * gram.NARROW + 1])
@pytest.mark.parametrize("every_other", [False, True])
def test_sums_of_products(form, d, every_other):
    rng = np.random.default_rng(d)
    X, centre = rng.normal(size=(300, d)) * (rng.random((300, d)) < 0.7), rng.normal(size=d)
    rows, columns = np.flatnonzero(rng.random(300) < 0.6), np.arange(0, d, 1 + every_other)
    factors, extra = rng.random((2, len(rows))), rng.normal(size=(len(rows), 9))
    A = np.column_stack([(X[rows] - centre)[:, columns], np.ones(len(rows)), extra])
    vectors = gram.Extended(
        Block(form(X)), rows, centre[columns], extra, columns if every_other else None
    )
    out = np.ones((2, A.shape[1], A.shape[1]))
    gram.add_products(out, vectors, factors)
    assert_allclose(out, [1 + A.T * own @ A for own in factors], atol=1e-9)


def hessian_at(X, y, weights, x):
    """That of the default loss, with the problem's planner and the rows in its coordinates."""
    model = C(alpha=0.0)
    _, objective = fitting.load(model, model._settings(streaming=False), X, y, weights)
    (problem,) = prepared(objective, 0)
    rows = np.column_stack([sparse.csr_array(X).toarray() - problem.design.centre, np.ones(len(y))])
    return Hessian.at(problem, problem.evaluate(x)), Planner(problem), rows


@FORMS
@pytest.mark.parametrize("heavy", [[], [0, 3, 17], range(40)], ids=len)
def test_the_block_and_the_border_of_heavy_columns(form, heavy):
    rng, heavy = np.random.default_rng(0), np.array(heavy, int)
    X = rng.normal(size=(500, 40)) * (rng.random((500, 40)) < 0.1)
    X[:, 3], weights = 100 + rng.normal(size=500), np.arange(500.0) % 3
    x = 0.3 * rng.normal(size=(1, 41))
    hessian, planner, A = hessian_at(form(X), np.arange(500) % 2, weights, x)
    p = special.expit(A @ x[0])
    expected = A.T * (weights * p * (1 - p)) @ A / weights.sum()
    found = hessian.curvature(planner.plan(heavy, 1, False, True), np.zeros(41)).measured
    places, light = np.append(heavy, 40), np.setdiff1d(range(40), heavy)
    assert_allclose(found.blocks[0], expected[places][:, places], atol=1e-12)
    assert_allclose(hessian.multiply(x), x @ expected, atol=1e-12)
    if len(light):
        assert_allclose(found.border[0][:, light], expected[places][:, light], atol=1e-12)
        assert_allclose(found.diagonal[0, light], expected.diagonal()[light], atol=1e-10)


@pytest.mark.parametrize("k", [3, 6])
@pytest.mark.parametrize("rate", [1.0, 0.3])
def test_the_curvature_across_classes(k, rate):
    X, y = base_data(C, n=6000, d=4, n_classes=k)
    weights, x = np.arange(6000.0) % 3, 0.3 * np.random.default_rng(0).normal(size=(k, 5))
    hessian, planner, A = hessian_at(X, y, weights, x)
    plan = planner.plan(planner.everything, 1, True, rate=rate)
    found = hessian.curvature(plan, np.zeros(5)).measured.blocks[0]
    expected = (
        sum(
            weight * np.kron(np.diag(p) - np.outer(p, p), np.outer(row, row))
            for row, p, weight in zip(A, special.softmax(A @ x.T, axis=1), weights, strict=True)
        )
        / weights.sum()
    )
    # Moving all classes alike changes nothing, and is given a curvature of its own.
    contrasts = np.kron(np.eye(k) - 1 / k, np.eye(5))
    assert_allclose(
        contrasts @ found, expected, atol=(1e-12 if rate == 1 else 0.1) * expected.max()
    )
    assert_allclose(hessian.multiply(x).ravel(), expected @ x.ravel(), atol=1e-12)


@FORMS
@pytest.mark.parametrize("noise", [1.0, 1e-3, 1e-7])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_least_squares_from_one_pass(form, noise, fit_intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 12)) + 5
    X[0], X[:, 3] = 300.0, 0.1  # The first row is an outlier, and one column is constant.
    weights = rng.random(len(X)) * (np.arange(len(X)) % 30_000 < 9_000)
    Y = X @ rng.normal(size=(12, 2)) + noise * rng.normal(size=(len(X), 2))
    for own in None, weights:
        model = R(fit_intercept=fit_intercept).fit(form(X), Y, own)
        root = np.sqrt(np.ones(len(X)) if own is None else own)[:, None]
        errors = (X @ np.linalg.lstsq(X * root, Y * root)[0] - Y) * root
        found = ((model.predict(X) - Y) ** 2 * root**2).sum()
        assert model.converged_
        assert found == pytest.approx((errors**2).sum(), rel=1e-6, abs=0)
        assert model.loss_curve_[-1] == pytest.approx(found / 2 / (root**2).sum(), rel=1e-6, abs=0)
        assert model.coef_[:, 3].any() != fit_intercept


@pytest.mark.parametrize("seed", range(2))
def test_a_sampled_matrix_does_not_make_steps_swing(seed):
    rng, n, d = np.random.default_rng(252), 40_000, 250
    X = rng.normal(size=(n, d)) @ (np.eye(d) + rng.normal(size=(d, d)) / d**0.5)
    X *= np.exp(rng.normal(size=d))
    scores = X / X.std(axis=0) @ rng.normal(size=(d, 2)) * 2 / d**0.5
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    order = np.random.default_rng(seed).permutation(n)
    model = C().fit(X[order], y[order])
    assert model.converged_ and model.n_iter_ <= 15


def test_a_column_that_varies_by_rounding_gets_no_weight():
    X, y = base_data()
    X[:, 1] = np.where(y > 0, 0.1 + 0.2, 0.3)
    assert R().fit(X, y).coef_[1] == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_values_are_named_from_any_thread(bad):
    X, y = base_data(n=200_000, d=8)
    X[-1, 5] = bad
    for model in R(n_jobs=2), R(eta=0.01, tol=None, max_iter=3, n_jobs=2):
        assert_refused(model, lambda model=model: model.fit(X, y), "in column 5")


@pytest.mark.parametrize("k", [3, 4, 5, 10])
@pytest.mark.parametrize("d", [1, 7, 8, 9, 17])
@pytest.mark.parametrize("form", [np.float64, np.float32, sparse.csr_array])
def test_classic_softmax_is_the_plain_loop(k, d, form):
    X, y = base_data(n=40, d=d)[0].clip(min=0).astype(np.float32), np.arange(40) % k
    W, b = np.zeros((k, d)), np.zeros(k)
    for x, label in [*zip(X.astype(float), y, strict=True)] * 2:
        slopes = special.softmax(W @ x + b) - np.eye(k)[label]
        W, b = W - 0.1 * (np.outer(slopes, x) + 0.01 * W), b - 0.1 * slopes
    model = C(eta=0.1, alpha=0.01, shuffle=False, tol=None, max_iter=2).fit(form(X), y)
    assert_allclose(flat(model), np.append(W, b), rtol=0, atol=1e-12)


@pytest.mark.parametrize("n", [1, 2, 3, 200])
@pytest.mark.parametrize(
    "alpha", [0.0, 9.0, 10.0]
)  # The last two force the weights' scale to reset.
def test_scoring_a_row_ahead_is_the_plain_loop(n, alpha):
    X, y = base_data(n=n, d=9)
    w, b = np.zeros(9), 0.0
    for x, target in [*zip(X / 3, y, strict=True)] * 2:
        slope = w @ x + b - target
        w, b = w - 0.1 * (slope * x + alpha * w), b - 0.1 * slope
    model = R(eta=0.1, alpha=alpha, shuffle=False, tol=None, max_iter=2).fit(X / 3, y)
    assert_allclose(flat(model), np.append(w, b), rtol=0, atol=1e-12)


@BOTH
def test_epochs_scored_on_another_thread(Model):
    X, y = base_data(Model, n=60_000, d=5)
    model = Model(eta=0.01, alpha=0.01, tol=None, max_iter=5, record_path=True, random_state=0)
    alone = clone(model).set_params(n_jobs=1).fit(X, y)
    problem = Problem(model.set_params(n_jobs=2).fit(X, y), X, y)
    path = zip(model.coef_path_, model.intercept_path_, strict=True)
    assert_allclose(model.loss_curve_, [problem.value(*step) for step in path], rtol=1e-12)
    assert_array_equal(model.loss_curve_, alone.loss_curve_)


def narrow_and_hashed(n_classes):
    """The same rows in 1,500 columns, and spread over 2^18."""
    rng = np.random.default_rng(0)
    X = sparse.random(400, 1500, 0.01, format="lil", random_state=0)
    X[:2], X[2:, 700] = 0, 3 + rng.random((398, 1))
    X, places = (
        sparse.csr_array(X),
        np.append(np.sort(rng.permutation(2**18 - 1)[:1499]), 2**18 - 1),
    )
    hashed = sparse.csr_array((X.data, places[X.indices], X.indptr), (400, 2**18))
    y = np.minimum(rng.integers(n_classes, size=400), np.arange(400) // 20)
    return X, hashed, places, y


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("params", [{}, {"penalty": "l1", "alpha": 1e-3}, {"half_life": 90}])
@pytest.mark.parametrize("first", [0, 2])
def test_a_hashed_stream_remembers_only_the_columns_it_met(n_classes, params, first):
    *forms, places, y = narrow_and_hashed(n_classes)
    models = C(**params), C(**params)
    for model, X in zip(models, forms, strict=True):
        model.partial_fit(X[first : first + 2], y[first : first + 2])
        stream(model, X[4:-3], y[4:-3], 50).partial_fit(X[-3:].toarray(), y[-3:])
    narrow, hashed = models
    assert_allclose(hashed.coef_[:, places], narrow.coef_, rtol=1e-6, atol=1e-9)
    assert_allclose(hashed.intercept_, narrow.intercept_, rtol=1e-6)
    assert np.count_nonzero(hashed.coef_) == np.count_nonzero(narrow.coef_) > 0
    sizes = [len(pickle.dumps(model.__getstate__()["_state"])) for model in models]
    assert sizes[1] < 1.1 * sizes[0]


def test_a_failed_hashed_chunk_changes_nothing():
    _, X, _, y = narrow_and_hashed(2)
    model, bad = C().partial_fit(X[:200], y[:200]), X[200:]
    twin, bad.data[-1] = pickle.loads(pickle.dumps(model)), np.nan
    assert_refused(model, lambda: model.partial_fit(bad, y[200:]), f"column {bad.indices[-1]}")
    assert_same_model(*(own.partial_fit(X[200:], y[200:]) for own in (model, twin)), tol=0)


@pytest.mark.parametrize(
    "labels",
    [[0, 1], [False, True], [-1, 1], np.int8([-128, 127]), np.uint8([254, 255]), range(9), "ab"],
    ids=str,
)
def test_labels_and_accuracy(labels):
    labels = np.array(list(labels))
    X, codes = base_data(C, n=2000, n_classes=len(labels))
    y = labels[codes]
    model = C().fit(X, y)
    assert_array_equal(model.classes_, labels, strict=True)
    assert_array_equal(model.predict(X), labels[C().fit(X, codes * 1.0).predict(X).astype(int)])
    for given in y, pd.Series(y), y.tolist(), y[:, None]:
        assert model.score(X, given) == accuracy_score(y, model.predict(X))
    for wrong, message in (y[1:], "inconsistent"), (codes + 0.5, "continuous"):
        with pytest.raises(ValueError, match=message):
            model.score(X, wrong)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("n_classes", [2, 9])
def test_a_series_of_text_labels(dtype, n_classes):
    X, codes = base_data(C, n=2000, n_classes=n_classes)
    words = np.array([f"kind {code}" for code in range(n_classes)], object)
    y = pd.Series(words[codes], dtype=dtype)
    model, numbered = C().fit(X, y), C().fit(X, codes)
    assert_array_equal(model.classes_, words, strict=True)
    assert_array_equal(model.coef_, numbered.coef_)
    assert model.score(X, y) == numbered.score(X, codes)
    y[1500] = None
    assert_refused(model, lambda: model.fit(X, y), "missing value")
    with pytest.raises((TypeError, ValueError)):
        model.score(X, y)


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, bool])
def test_sparse_counts_out_of_order_and_repeated(dtype):
    rng = np.random.default_rng(0)
    columns, counts = rng.integers(6, size=400), rng.integers(100, 200, size=400).astype(dtype)
    X = sparse.csr_array((counts, columns.copy(), np.arange(0, 401, 4)), (100, 6))
    dense, y = np.zeros(X.shape), rng.normal(size=100)
    np.add.at(dense, (np.arange(400) // 4, columns), counts)
    assert_allclose(R().fit(X, y).predict(X), R().fit(dense, y).predict(dense), atol=1e-9)
    assert_array_equal(X.indices, columns)
