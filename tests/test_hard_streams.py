"""Streams that are dirty, ordered, wide or forgetful."""

import pickle

import numpy as np
import pytest
import real_data
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gap
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import BOTH, C, R, assert_same_model, base_data, stream


def among_zeros(X, count=3000):
    return sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), count))], format="csr")


FORMS = pytest.mark.parametrize("form", [np.asarray, among_zeros])


def one_hot(rng, n, levels):
    codes = rng.integers(levels, size=n)
    return sparse.csr_array((np.ones(n), codes, np.arange(n + 1)), (n, levels)), codes


def squares_gap(model, X, y):
    A = np.column_stack([X - np.median(X, axis=0), np.ones(len(y))])
    A /= np.linalg.norm(A, axis=0)
    best = ((A @ np.linalg.lstsq(A, y, rcond=1e-15)[0] - y) ** 2).sum()
    return ((model.predict(X) - y) ** 2).sum() / best - 1


def logistic_gap(model, X, y):
    peer = LogisticRegression(C=1 / (model.alpha * len(y)), solver="newton-cg", tol=1e-8).fit(X, y)
    ours, best = (
        log_loss(y, own.predict_proba(X)) + model.alpha / 2 * (own.coef_**2).sum()
        for own in (model, peer)
    )
    return ours / best - 1


@FORMS
@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile", "poisson"])
def test_forgetting_leaves_a_stuck_column_alone(form, loss):
    X, y = base_data(n=6000)
    y -= 0.5 * X[:, 2]
    X[1000:, 2] = 7.3
    y += 0.5 * X[:, 2]
    y = np.exp(y / 5) if loss == "poisson" else y
    model = stream(R(loss, half_life=50), form(X[:1000]), y[:1000], 25)
    before = model.coef_[2]
    assert_allclose(stream(model, form(X[1000:]), y[1000:], 25).coef_[2], before, rtol=0.2)


@pytest.mark.parametrize("alpha", [1e-4, "auto"])
@pytest.mark.parametrize(("place", "size"), [(0, 1), (0, 100), (50, 1), (3000, 100)])
def test_one_wild_cell_does_not_erase_its_column(alpha, place, size):
    X, y = base_data(C, n=5000, d=5)
    X[place, 0], y[place] = 999999, 1
    assert_allclose(stream(C(alpha=alpha), X, y, size).coef_[0, 0], 1.5, rtol=0.1)


@pytest.mark.parametrize("tail", ["cell", "lognormal"])
def test_a_heavy_tail_beside_many_levels(tail):
    rng, n = np.random.default_rng(0), 15_000
    levels, codes = one_hot(rng, n, 3000)
    x = rng.lognormal(0, 2, n) if tail == "lognormal" else rng.normal(size=n)
    y = (0.5 * rng.normal(size=3000)[codes] + x + rng.logistic(size=n) > 0) * 1
    x[100], y[100] = 999, 1
    X = sparse.hstack([levels, x[:, None]], "csr")
    assert logistic_gap(stream(C(alpha=1e-4), X, y, 1000), X, y) < 0.02


@pytest.mark.parametrize("alpha", [1e-4, "auto"])
def test_the_difference_of_two_timestamps(alpha):
    rng = np.random.default_rng(0)
    start, wait = 1.6e9 + 3e7 * rng.random(5000), rng.exponential(600, 5000)
    X, y = np.column_stack([start, start + wait]), wait / 300 + rng.logistic(size=5000) > 2
    peer = LogisticRegression().fit(wait[:, None] / 600, y).predict_proba(wait[:, None] / 600)
    ours = stream(C(alpha=alpha), X, y, 50).predict_proba(X)
    assert log_loss(y, ours) < 1.02 * log_loss(y, peer)


@pytest.mark.parametrize("size", [1, 100])
def test_least_squares_keeps_its_digits(size):
    X, y = base_data(n=2000, d=5)
    X[77, :2] = 999999999
    assert squares_gap(stream(R(), X, y, size), X, y) < 1e-6
    year = np.random.default_rng(0).integers(2000, 2021, 2000) * 1.0
    X, y = year[:, None] ** [1, 2, 3], (year - 2010) ** 3 / 100 + X[:, 4]
    assert squares_gap(stream(R(), X, y, size), X, y) < 1e-6


def test_least_squares_is_exact_after_a_large_fit():
    X, y = base_data(n=31_000, d=300)
    y[30_000:] += X[30_000:, :50].sum(axis=1)
    model = R().fit(X[:30_000], y[:30_000]).partial_fit(X[30_000:], y[30_000:])
    assert squares_gap(model, X, y) < 1e-6


@pytest.mark.parametrize(("d", "alpha"), [(256, 0.01), (257, 0.01), (1025, 0.01), (1025, 1e-9)])
def test_dense_least_squares_has_no_cliff(d, alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 20)) @ rng.normal(size=(20, d)) + 0.1 * rng.normal(size=(1500, d))
    X[:, 5], y = 0.0, X[:, :9].sum(axis=1) + rng.normal(size=1500)
    peer = Ridge(alpha * len(y)).fit(X, y)
    assert_same_model(stream(R(alpha=alpha), X, y, 300), peer, 1e-6)


@pytest.mark.parametrize("d", [1024, 1025])
def test_correlated_columns_on_either_side_of_a_whole_matrix(d):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(1500, 20))
    X = factors @ rng.normal(size=(20, d)) + 0.1 * rng.normal(size=(1500, d)) + 3
    y = (factors[:, :4].sum(axis=1) + rng.logistic(size=1500) > 0) * 1
    assert logistic_gap(stream(C(alpha=0.05), X, y, 500), X, y) < 0.01


def test_nested_levels_beside_raw_numbers():
    X, y = real_data.flights_wide()
    rows = np.random.default_rng(0).permutation(len(y))[:20_000]
    X, y, alpha = X[rows], y[rows], 1e-3
    peer = Ridge(alpha * len(y), solver="lsqr", tol=1e-10).fit(X, y)
    ours, best = (
        ((own.predict(X) - y) ** 2).mean() + alpha * (own.coef_**2).sum()
        for own in (stream(R(alpha=alpha), X, y, 1000), peer)
    )
    assert ours < 1.01 * best


def orders(y):
    """Sorted by class either way, and sorted after a few mixed rows."""
    order = np.argsort(y, kind="stable")
    return order, order[::-1], np.r_[order[[0, -1, 1, -2, 2, -3]], order[3:-3]]


@pytest.mark.parametrize("name", ["flights_late", "tv16", "lending_club", "credit", "email", "hpc"])
def test_order_does_not_ruin_a_table(name):
    X, y = real_data.table(name)
    size = min(len(y) * 2 // 3, 10_000)
    X, X_new, y, y_new = train_test_split(X, y, train_size=size, random_state=0)
    peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(X, y)
    for rows in orders(y):
        ours = stream(C(), X[rows], y[rows], 100).predict_proba(X_new)
        assert log_loss(y_new, ours) < 1.15 * log_loss(y_new, peer.predict_proba(X_new))


@pytest.mark.parametrize(
    ("params", "first"), [({}, {}), ({"half_life": 1e9}, {}), ({}, {"classes": range(10)})], ids=str
)
def test_digits_sorted_by_class(params, first):
    X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
    rows = np.argsort(y)
    assert stream(C(**params), X[rows], y[rows], 100, **first).score(X_new, y_new) >= 0.94


@pytest.mark.parametrize("size", [5, 200])
@pytest.mark.parametrize("alpha", [1e-4, "auto"])
def test_new_classes_do_not_erase_old_ones(size, alpha):
    X, y = sparse.eye_array(4, 2000, format="csr"), np.repeat([0, 2], 200) + np.arange(400) % 2
    assert_array_equal(stream(C(alpha=alpha), X[y], y, size).predict(X), range(4))


@pytest.mark.parametrize("size", [1, 100])
def test_an_extreme_quantile(size):
    X, y = base_data(n=20_000)
    above = y > stream(R("quantile", quantile=0.99), X, y, size).predict(X)
    assert 0.008 < above.mean() < 0.012


def test_more_passes_approach_the_hinge_fit():
    X, y = load_breast_cancer(return_X_y=True)
    X, model, gaps = StandardScaler().fit_transform(X), C("hinge", alpha=1e-4), []
    for count in range(1, 301):
        stream(model, X, y, 20)
        if count in (30, 100, 300):
            gaps.append(gap(model, X, y))
    assert gaps[2] < gaps[1] / 2 < gaps[0] / 4


def numbers_in(value):
    if isinstance(value, dict):
        return [array for part in value.values() for array in numbers_in(part)]
    return [value.ravel()] if isinstance(value, np.ndarray) and value.dtype.kind == "f" else []


@FORMS
@pytest.mark.parametrize("place", [0, 99, 2500, 4999])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_only_row_of_a_class_is_not_kept(form, place, method):
    X = base_data(n=5000, d=6)[0]
    y = np.arange(5000) == place
    model = C().fit(form(X), y) if method == "fit" else stream(C(), form(X), y, 50)
    kept = np.concatenate(numbers_in(model.__getstate__()["_state"]))
    assert not np.isclose(kept[:, None], X[place], rtol=1e-9, atol=0).any()


@pytest.mark.parametrize("size", [1, 10, 50])
def test_a_confident_stream_does_not_fall_for_a_heavy_penalty_in_raw_units(size):
    X, y = load_wine(return_X_y=True)  # Sorted by class.
    assert stream(C(), X[::2], y[::2], size).score(X[1::2], y[1::2]) > 0.93
    assert stream(C(), X, y, size).score(X, y) > 0.98


def test_a_long_tail_is_not_credited_to_the_last_class():
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.standard_normal((6000, 3)), rng.choice([1, 10, 20, 100, 500, 10_000], 6000)]
    )
    y = X[:, 0] + rng.logistic(size=6000) > 2.5
    order = np.argsort(y[:2000], kind="stable")
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:2000], y[:2000])
    ours, theirs = (
        log_loss(y[2000:], model.predict_proba(X[2000:]))
        for model in (stream(C(), X[order], y[order], 20), peer)
    )
    assert ours < 1.05 * theirs


def test_a_chosen_penalty_keeps_the_regressor_calm():
    X, y = base_data(n=1100, d=50)
    y += 3 * np.random.default_rng(1).normal(size=1100)
    model, errors = R(alpha="auto"), []
    for start in range(0, 100, 2):
        model.partial_fit(X[start : start + 2], y[start : start + 2])
        errors.append(((model.predict(X[100:]) - y[100:]) ** 2).mean())
    assert max(errors[10:]) < 1.2 * y.var() and errors[-1] < 0.4 * y.var()


@FORMS
def test_a_stream_reports_the_penalty_that_it_chose(form):
    X, y = base_data(n=600)
    X = form(X * [1e3, 1, 1e-3])
    model = stream(R(alpha="auto"), X, y, 50)
    same = R(alpha=model.alpha_, penalty_scale=model.penalty_scale_).fit(X, y)
    assert_allclose(model.coef_, same.coef_, rtol=1e-3)
    assert_allclose(model.coef_[:3], [1.5e-3, -2, 500], rtol=0.05)


@BOTH
def test_a_stream_keeps_the_summed_penalty_of_a_fit(Model):
    X, y = base_data(Model, n=1000)
    model = Model(alpha="auto").fit(X[:250], y[:250])
    alpha, scales = model.alpha_, model.penalty_scale_
    model = stream(pickle.loads(pickle.dumps(model)), X[250:], y[250:], 50)
    assert_allclose(model.alpha_, alpha / 4)
    assert_array_equal(model.penalty_scale_, scales)
