"""alpha="auto": judged on new rows, against tuned models and the truth."""

import dask.array as da
import numpy as np
import pytest
import real_data
from numpy.testing import assert_allclose, assert_array_equal
from oracles import CLASSIFICATION_LOSSES, KINKED, REGRESSION_LOSSES, Problem, gap
from scipy import sparse
from scipy.stats import gmean
from sklearn import datasets
from sklearn import linear_model as sk
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import BOTH, C, R, assert_same_model, base_data, flat, in_domain

ALL_LOSSES = [(R, loss) for loss in REGRESSION_LOSSES] + [
    (C, loss) for loss in CLASSIFICATION_LOSSES
]


def held_out(model, X, y, X_new, y_new):
    model.fit(X, y)
    if hasattr(model, "predict_proba"):
        return log_loss(y_new, model.predict_proba(X_new), labels=model.classes_)
    return mean_squared_error(y_new, model.predict(X_new))


def split(X, y, n, stratify=False):
    X, X_new, y, y_new = train_test_split(
        X, y, train_size=n, random_state=0, stratify=y if stratify else None
    )
    return X, y, X_new, y_new


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_default_classifier_matches_a_tuned_one():
    tables = [real_data.table(name) for name in ("credit", "email", "hpc", "tv16", "CreditCard")]
    tables.append(datasets.load_breast_cancer(return_X_y=True))
    search = sk.LogisticRegressionCV(
        l1_ratios=(0,), scoring="neg_log_loss", use_legacy_attributes=False
    )
    ratios = []
    for table in tables:
        rows = split(*table, 300, stratify=True)
        ours, shares = held_out(C(), *rows), np.bincount(rows[1]) / 300
        ratios.append(ours / held_out(make_pipeline(StandardScaler(), search), *rows))
        assert ours <= 1.02 * -np.log(shares[rows[3]]).mean()
    assert gmean(ratios) <= 0.99
    assert max(ratios) <= 1.3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("penalty", "peer"), [("l2", sk.RidgeCV(np.logspace(-6, 6, 49))), ("l1", sk.LassoCV())]
)
def test_the_regressor_matches_a_tuned_one(penalty, peer):
    ratios = []
    for name, n in ("ames", 300), ("hotel_rates", 300), ("concrete", 100), ("meats", 100):
        rows = split(*real_data.table(name), n)
        theirs = held_out(make_pipeline(StandardScaler(), peer), *rows)
        ratios.append(held_out(R(penalty=penalty, alpha="auto"), *rows) / theirs)
    assert gmean(ratios) <= 1
    assert max(ratios) <= 1.15


@pytest.mark.parametrize("d", [5, 399, 401, 1023, 1025])
@pytest.mark.parametrize("n", [150, 1500])
def test_near_the_true_prior_at_every_width(n, d):
    """With weights drawn from a normal prior, ridge at that prior's strength is the best."""
    rng = np.random.default_rng(d)
    X = rng.standard_normal((n + 2000, d))
    y = X @ rng.standard_normal(d) / d**0.5 + 0.5 * rng.standard_normal(len(X))
    best = held_out(sk.Ridge(d * 0.5**2), *split(X, y, n))
    raw = (X + 5) * 10 ** rng.uniform(-3, 3, d)
    assert held_out(R(alpha="auto"), *split(raw, y, n)) <= 1.1 * best


@pytest.mark.parametrize("normalised", [False, True])
def test_text_is_near_the_best_numeric_alpha(normalised):
    rng, n, d = np.random.default_rng(0), 7000, 6000
    words = (rng.pareto(0.4, (n, 40)) * 20).astype(int) % d
    X = sparse.csr_array((np.ones(words.size), (np.arange(n).repeat(40), words.ravel())), (n, d))
    y = 0.4 * X @ rng.standard_normal(d) + rng.logistic(size=n) > 0
    rows = split(X / 40**0.5 if normalised else X, y, 3000)
    best = min(
        held_out(sk.LogisticRegression(C=c, max_iter=999), *rows) for c in np.logspace(-2, 2, 13)
    )
    assert held_out(C(), *rows) <= 1.04 * best


@pytest.mark.parametrize("params", [{}, {"penalty": "l1"}, {"loss": "modified_huber"}], ids=str)
@pytest.mark.parametrize("fault", ["placeholders", "timestamps"])
@pytest.mark.parametrize("n", [300, 3000])
def test_awkward_columns_keep_their_signal(params, fault, n):
    X, y = base_data(C, n + 3000)
    rng = np.random.default_rng(1)

    def brier(X):
        return mean_squared_error(y[n:], C(**params).fit(X[:n], y[:n]).predict_proba(X[n:])[:, 1])

    clean = brier(X)
    if fault == "placeholders":
        X[np.flatnonzero(y)[:3], 0] = 999_999
    else:
        start = 1.7e9 + rng.uniform(0, 3e7, len(y))
        X = np.column_stack([start, start + 300 + 30 * X[:, 0], X[:, 1:]])
    assert brier(X) <= 1.02 * clean


@BOTH
def test_noise_gets_next_to_no_weight(Model):
    X, y = base_data(Model, 2200, 40)
    rows = split(X, np.random.default_rng(1).permutation(y), 200)
    constant = log_loss(rows[3], np.full(2000, rows[1].mean())) if Model is C else rows[3].var()
    assert held_out(Model(alpha="auto"), *rows) <= 1.02 * constant


@pytest.mark.parametrize(("Model", "loss"), ALL_LOSSES)
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_the_model_is_the_optimum_of_the_penalty_that_it_reports(Model, loss, penalty, outputs):
    X, y = base_data(Model, 200, 6, max(outputs, 2))
    if Model is R and outputs > 1:
        y = np.column_stack([y, X[:, 3] - y, X[:, 4] ** 2])
    X, y, weights = (X + 1) * [1, 1e3, 1e-3, 1, 1, 1], in_domain(loss, y), np.arange(200.0) % 3
    model = Model(loss, penalty=penalty, alpha="auto").fit(X, y, weights)
    limit = 1e-4 if loss in KINKED else 1e-6
    assert model.converged_ and model.alpha_ > 0
    assert gap(model, X, y, weights) <= limit
    assert_array_equal(flat(clone(model).fit(X, y, weights)), flat(model))
    again = clone(model).set_params(alpha=model.alpha_, penalty_scale=model.penalty_scale_)
    value = Problem(again.fit(X, y, weights), X, y, weights).value
    assert value(again.coef_, again.intercept_) == pytest.approx(
        value(model.coef_, model.intercept_), rel=limit
    )


@pytest.mark.parametrize(("n", "d", "density"), [(60, 600, 1), (400, 2**16, 1e-4)])
def test_wide_models_report_a_scale_for_every_column(n, d, density):
    X = sparse.random_array((n, d), density=density, format="csr", random_state=0)
    y = np.arange(n) % 2
    model = C().fit(X, y)
    again = C(alpha=model.alpha_, penalty_scale=model.penalty_scale_).fit(X, y)
    assert_allclose(again.predict_proba(X), model.predict_proba(X), atol=1e-3)


@BOTH
def test_units_and_offsets_do_not_matter(Model):
    X, y = base_data(Model, 100, 8)
    moved = (X + 3) * np.logspace(-6, 6, 8)
    plain, raw = (Model(alpha="auto").fit(rows, y) for rows in (X, moved))
    assert_allclose(raw.coef_ * np.logspace(-6, 6, 8), plain.coef_, rtol=1e-5)


@BOTH
def test_whole_weights_are_repeated_rows_and_fractions_count_every_row(Model):
    X, y = base_data(Model, 80, 5)
    counts, model = np.arange(80) % 4, Model(alpha="auto")
    repeated = clone(model).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same_model(clone(model).fit(X, y, counts), repeated, 1e-7)
    assert_same_model(clone(model).fit(X, y, np.full(80, 1 / 80)), model.fit(X, y), 1e-7)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_a_given_scale_is_kept(penalty):
    X, y = base_data(R, 100, 4)
    model = R(penalty=penalty, alpha="auto", penalty_scale=[0, 1, 1, 1e6]).fit(X, y)
    assert_array_equal(model.penalty_scale_, [0, 1, 1, 1e6])
    assert gap(model, X, y) <= 1e-6


@pytest.mark.parametrize("params", [{}, {"penalty": "l1"}, {"loss": "hinge"}], ids=str)
def test_on_dask(params):
    X, y = base_data(C, 2600, 5)
    X *= [1, 1e3, 1e-3, 1, 1]
    model = C(**params).fit(da.from_array(X[:600], (200, 5)), da.from_array(y[:600], 200))
    assert gap(model, X[:600], y[:600]) <= (1e-4 if "loss" in params else 1e-6)
    local = C(**params).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) >= local.score(X[600:], y[600:]) - 0.01


@pytest.mark.parametrize("params", [{"eta": 0.01}, {"loss": "perceptron"}], ids=str)
def test_the_classic_mode_tunes_nothing(params):
    X, y = base_data(C)
    auto, fixed = (
        C(alpha=alpha, random_state=0, tol=None, max_iter=5, **params).fit(X, y)
        for alpha in ("auto", 1e-4)
    )
    assert_array_equal(flat(auto), flat(fixed))
    assert (auto.alpha_, auto.penalty_scale_) == (1e-4, None)


@pytest.mark.parametrize("params", [{}, {"penalty": "l1"}, {"loss": "hinge"}], ids=str)
@pytest.mark.parametrize(
    "X", [[[0.0], [1.0]], [[1.0, 0.0]] * 4, np.eye(4), [[0.0], [0.0], [5.0], [5.0]]], ids=str
)
def test_tiny_and_degenerate_tables(params, X):
    y = np.arange(len(X)) * 2 // len(X)
    model = C(**params).fit(X, y)
    assert np.isfinite(flat(model)).all() and 0 < model.alpha_ < np.inf
    # With a row or two of each class, no held-out row speaks for an L1 weight.
    told_apart = len(np.unique(X, axis=0)) > 1 and "penalty" not in params
    assert model.score(X, y) >= (1 if told_apart else 0.5)
