"""partial_fit."""

import pickle
import threading

import numpy as np
import pytest
import real_data
from numpy.testing import assert_allclose, assert_array_equal
from oracles import CLASSIFICATION_LOSSES, REGRESSION_LOSSES, Problem, gap
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from support import (
    BOTH,
    MODES,
    C,
    R,
    assert_refused,
    assert_same_model,
    base_data,
    flat,
    in_domain,
    stream,
)


def shuffled(X, y):
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order]


def excess(model, X, y):
    """The gap to the full fit, which other tests hold against oracles."""
    full, problem = clone(model).fit(X, y), Problem(model, X, y)
    return (
        problem.value(model.coef_, model.intercept_) / problem.value(full.coef_, full.intercept_)
        - 1
    )


def widened(X):
    """The same rows among so many empty columns that no matrix is affordable."""
    return sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 3000))], format="csr")


WIDTHS = pytest.mark.parametrize("form", [np.asarray, widened])


@pytest.mark.parametrize("name", real_data.REGRESSION)
def test_one_pass_is_least_squares_in_any_order_and_chunks(name):
    X, y = real_data.table(name)
    problem = Problem(R(), X, y)
    best = problem.value(*problem.solve())
    for order in slice(None), np.argsort(y):
        for size in [97, 10**6] + [1] * (len(y) < 25_000):
            model = stream(R(), X[order], y[order], size)
            assert problem.value(model.coef_, model.intercept_) / best - 1 <= 1e-6


@pytest.mark.parametrize("name", [*real_data.BINARY, "hpc"])
@pytest.mark.parametrize("size", [10, 1000])
def test_one_shuffled_pass_is_close_to_the_full_fit(name, size):
    X, y = shuffled(*real_data.table(name))
    # Spending all but separates the classes of CreditCard.
    limits = {"flights_late": 1e-3, "tv16": 1e-3, "CreditCard": 0.05 if size > 10 else 0.2}
    assert excess(stream(C(alpha=1e-4), X, y, size), X, y) <= limits.get(name, 0.02)


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("first", [{}, {"classes": [0, 1, 2]}], ids=str)
def test_iris_in_file_order(size, first):
    X, y = load_iris(return_X_y=True)
    model = C()
    for _ in range(3):
        assert stream(model, X, y, size, **first).score(X, y) >= 0.95


def test_a_table_sorted_by_class():
    X, y = real_data.table("credit")
    assert excess(stream(C(alpha=1e-4), X[np.argsort(y)], np.sort(y), 100), X, y) < 0.05


@pytest.mark.parametrize(
    ("Model", "loss"),
    [(R, loss) for loss in REGRESSION_LOSSES] + [(C, loss) for loss in CLASSIFICATION_LOSSES],
)
@WIDTHS
def test_every_loss_streams_on_raw_columns(Model, loss, form):
    X, y = base_data(Model, n=4000, n_classes=3)
    y = in_domain(loss, y + np.random.default_rng(1).normal(size=4000)) if Model is R else y
    X = form(X * [1e3, 1, 50] + [500, 0, 1.6e9])
    assert excess(stream(Model(loss, alpha=1e-4 * (Model is C)), X, y, 20), X, y) < 0.05


@BOTH
def test_wide_streams_are_free_of_units(Model):
    X, y = base_data(Model, n=300, d=1100)
    X *= np.random.default_rng(1).random(X.shape) < 0.05
    X[:, 0] = 100 + y
    factors = 10 ** np.random.default_rng(2).uniform(-4, 4, 1100)
    plain, scaled = (
        stream(Model(alpha=0), sparse.csr_array(X), y, 50),
        stream(Model(alpha=0), sparse.csr_array(X * factors), y, 50),
    )
    assert_allclose(scaled.coef_ * factors, plain.coef_, atol=1e-4)
    assert len(pickle.dumps(plain)) < 1000 * 1100


@pytest.mark.parametrize(
    "params", [{"alpha": 0.3}, {"alpha": 0.7, "penalty": "l1"}, {"positive": True}], ids=str
)
def test_penalties_hold_in_small_chunks(params):
    X, y = base_data(n=1000, d=6)
    full = R(**params).fit(X, y)
    assert_same_model(stream(R(**params), X, y, 5), full, 1e-7)
    wide = stream(R(**params), widened(X), y, 5)
    assert_array_equal(np.sign(wide.coef_[:6]), np.sign(full.coef_))
    assert_allclose(wide.coef_[:6], full.coef_, atol=0.15)


def test_weights_and_several_outputs():
    X, y = base_data()
    Y, weights = np.column_stack([y, X[:, 0] ** 2]), np.arange(1, 501) % 4 * 1.0
    assert_same_model(stream(R(), X, Y, 7, weights), R().fit(X, Y, weights))
    assert excess(stream(C(alpha=1e-4), X, Y > 0.5, 50), X, Y > 0.5) < 0.3


@pytest.mark.parametrize(
    "params", [{}, {"loss": "hinge"}, {"eta": 0.1}, {"optimizer": "adam", "eta": 0.1}], ids=str
)
@WIDTHS
def test_new_labels_grow_the_model(params, form):
    rng, names = np.random.default_rng(0), np.array(["m", "c", "zebra", "a"])
    codes = np.concatenate([rng.integers(known, size=100) for known in (1, 2, 3, 4, 4)])
    X, y = form(4 * np.eye(4)[codes] + rng.standard_normal((500, 4))), names[codes]
    model = C(random_state=0, **params).partial_fit(X[:50], y[:50])
    assert model.predict(X[400:]).tolist() == ["m"] * 100
    for known in (2, 3, 4):
        rows = slice(100 * known - 100, 100 * known)
        assert stream(model, X[rows], y[rows], 25).classes_.tolist() == sorted(names[:known])
        assert model.score(X[: rows.stop], y[: rows.stop]) > 0.85


def test_growing_squared_error_is_exact():
    X, y = load_iris(return_X_y=True)
    assert_same_model(
        stream(C("squared_error", alpha=1e-4), X[::-1], y[::-1], 10),
        C("squared_error", alpha=1e-4).fit(X, y),
        1e-7,
    )


@MODES
def test_declared_classes_refuse_strangers(mode):
    X, y = base_data(C)
    model = C(**mode)
    assert_refused(model, lambda: model.partial_fit(X, y + 1, classes=[0, 1]), r"labels \[2\]")
    model.partial_fit(X, y, classes=[0, 1])
    assert_refused(model, lambda: model.partial_fit(X[:1], [7]), r"labels \[7\]")
    assert_refused(model, lambda: model.partial_fit(X, y, classes=[0, 1, 2]), "not the same")


def test_balanced_weights_come_from_running_counts():
    X, y = shuffled(*real_data.table("credit"))
    streamed, full = (
        stream(C(class_weight="balanced"), X, y, 50),
        C(class_weight="balanced").fit(X, y),
    )
    assert abs(streamed.predict_proba(X) - full.predict_proba(X)).mean() < 0.015


@pytest.mark.parametrize("size", [1, 37])
def test_half_life_is_weighted_least_squares(size):
    X, y = base_data()
    y[250:] *= -1
    assert_same_model(
        stream(R(half_life=40), X, y, size), R().fit(X, y, 0.5 ** (np.arange(500)[::-1] / 40)), 1e-7
    )


@WIDTHS
def test_half_life_follows_drift_in_labels(form):
    X, y = base_data(C, n=3400)
    X, y[3000:] = form(X), 1 - y[3000:]
    scores = [stream(C(half_life=life), X, y, 50).score(X[3000:], y[3000:]) for life in (None, 100)]
    assert scores[0] < 0.3 < 0.8 < scores[1]


@BOTH
@WIDTHS
def test_partial_fit_carries_on_from_fit(Model, form):
    X, y = base_data(Model, n=2000, n_classes=3)
    X = form(100 * X + 500)
    model = Model(alpha=1e-4 * (Model is C)).fit(X[:1500], y[:1500])
    before = excess(model, X, y)
    assert excess(model.partial_fit(X[1500:1502], y[1500:1502]), X, y) < 2 * before
    after = excess(stream(model, X[1502:], y[1502:], 50), X, y)
    assert after < (1e-9 if Model is R and form is np.asarray else before / 2)


@MODES
def test_loss_curve_is_progressive_and_bounded(mode):
    X, y = base_data(n=6000)
    model, expected = R(**mode), [(y[:100] ** 2).mean() / 2]
    for start in (0, 100, 200):
        model.partial_fit(X[start : start + 100], y[start : start + 100])
        expected.append(((model.predict(X) - y)[start + 100 : start + 200] ** 2).mean() / 2)
    assert_allclose(model.loss_curve_, expected[:3])
    size = len(pickle.dumps(model))
    assert 256 <= len(stream(model, X, y, 1).loss_curve_) <= 512
    assert len(pickle.dumps(model)) < size + 512 * 24
    assert len(model.history_) == len(model.loss_curve_)


@BOTH
@MODES
def test_a_model_keeps_no_rows(Model, mode):
    X, y = base_data(Model)
    for model in Model(**mode).fit(X, y), stream(Model(**mode), X, y, 50):
        saved = pickle.dumps(model)
        assert not any(value.tobytes() in saved for value in X.ravel())


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"eta": "auto", "average": True},
        {"learning_rate": "invscaling"},
        {"average": 100},
        {"penalty": "l1"},
        {"penalty": "elasticnet", "average": True},
        {"optimizer": "adam", "batch_size": 16},
    ],
    ids=str,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_classic_sgd_ignores_how_rows_are_cut(params, form):
    X, y = base_data(d=6)
    X, weights = form(X * (abs(X) > 0.3)), 1.0 + np.arange(500) % 3
    whole, *cut = (
        stream(R(**{"eta": 0.02, "alpha": 0.6, "shuffle": False, **params}), X, y, size, weights)
        for size in (500, 5, 37)
    )
    for model in cut:
        assert_same_model(model, whole, 1e-12)
        assert_array_equal(model.coef_ == 0, whole.coef_ == 0)
    assert_array_equal(np.sign(whole.coef_[[0, 1, 3, 4]]), [1, -1, 1, -1])


@BOTH
@MODES
def test_chunks_may_be_empty_weightless_or_of_any_form(Model, mode):
    X, y = base_data(Model)
    X = X.astype(np.float32).astype(float)
    model = Model(**mode).partial_fit(X[:100], y[:100])
    before = pickle.dumps(model)
    model.partial_fit(X[:0], y[:0]).partial_fit(X, y, sample_weight=np.zeros(500))
    assert pickle.dumps(model) == before
    for i, form in enumerate([np.float32, sparse.csr_array, np.asfortranarray, np.asarray], 1):
        model.partial_fit(form(X[100 * i : 100 * i + 100]), y[100 * i : 100 * i + 100])
    assert_same_model(model, stream(Model(**mode), X, y, 100))


@pytest.mark.parametrize("place", [0, 250])
def test_one_wild_row(place):
    X, y = base_data()
    X[place, 0] = 9999
    assert gap(stream(R(), X, y, 1), X, y) <= 1e-6
    counts = np.random.default_rng(0).poisson(np.exp(y / 3))
    assert excess(stream(R("poisson"), X, counts, 1), X, counts) < 0.1


@WIDTHS
def test_a_column_that_wakes_up_causes_no_spike(form):
    X, y = base_data(n=1500, d=4)
    y -= 1.5 * X[:, 3]
    X[:1000, 3] = 0.7
    assert stream(R(), form(X), y, 10).loss_curve_[100:].max() < 0.05


def test_set_params_takes_effect_or_says_why_not():
    X, y = base_data()
    model = R().partial_fit(X[:250], y[:250])
    assert_same_model(
        model.set_params(alpha=2.0).partial_fit(X[250:], y[250:]), R(alpha=2.0).fit(X, y)
    )
    for name, value in ("loss", "huber"), ("fit_intercept", False):
        changed = pickle.loads(pickle.dumps(model)).set_params(**{name: value})
        assert_refused(
            changed, lambda changed=changed: changed.partial_fit(X, y), f"cannot go on with {name}"
        )
    expected = R(alpha=2.0, eta=0.1, solver="batch", max_iter=1, tol=None)
    expected.fit(X, -y, coef_init=model.coef_, intercept_init=model.intercept_)
    assert_same_model(model.set_params(eta=0.1, solver="batch").partial_fit(X, -y), expected)
    assert_refused(
        model.set_params(eta="auto"),
        lambda: model.partial_fit(X, y),
        "classic mode to the automatic",
    )


@pytest.mark.parametrize("params", [{}, {"eta": 1e-3}, {"eta": 1e-3, "optimizer": "adam"}], ids=str)
def test_edited_weights_are_where_the_stream_goes_on(params):
    X, y = base_data()
    model = R(**params).partial_fit(X, y)
    model.coef_ = np.full(3, 10.0)
    assert_allclose(model.partial_fit(X[:1], y[:1]).coef_, 10, rtol=0.05)


def test_predict_sees_the_old_model_or_the_new_one():
    X, y = base_data(C, n=3000, n_classes=40)
    model, answers, seen = C(eta=0.1).partial_fit(X[:1], y[:1]), [], []
    answers.append(model.predict_proba(X[:1]).tobytes())

    def learn():
        for i in range(1, 3000):
            answers.append(
                model.partial_fit(X[i : i + 1], y[i : i + 1]).predict_proba(X[:1]).tobytes()
            )

    thread = threading.Thread(target=learn)
    thread.start()
    while thread.is_alive():
        seen.append(model.predict_proba(X[:1]).tobytes())
    assert len(answers) == 3000
    assert set(seen) <= set(answers)
    assert np.isfinite(flat(model)).all()


def test_a_stream_carries_on_from_a_hinge_fit():
    X, y = real_data.table("email")
    first, *rest = np.split(np.random.default_rng(0).permutation(len(y)), range(2000, len(y), 50))
    model = C("hinge", alpha=1e-4).fit(X[first], y[first])
    for rows in rest:
        model.partial_fit(X[rows], y[rows])
    assert gap(model, X, y) <= 0.01
