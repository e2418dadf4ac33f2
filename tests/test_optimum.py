"""Right by default: the optimum on raw data, and a `converged_` that tells the truth."""

import warnings

import numpy as np
import pytest
import real_data
from numpy.testing import assert_allclose, assert_array_equal
from oracles import (
    CLASSIFICATION_LOSSES,
    KINKED,
    REGRESSION_LOSSES,
    Problem,
    gap,
    logistic_gap,
)
from scipy import sparse
from sklearn import linear_model as sk
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from support import BOTH, SOLVERS, C, R, assert_same_model, base_data, in_domain

ALL_LOSSES = [(R, loss) for loss in REGRESSION_LOSSES] + [
    (C, loss) for loss in CLASSIFICATION_LOSSES
]
PENALTIES = [{}, {"penalty": "l1", "alpha": 1e-2}, {"penalty": "elasticnet", "alpha": 1e-2}]


def limit(loss):
    return 1e-3 if loss in KINKED else 1e-6


@pytest.mark.parametrize("name", [*real_data.REGRESSION, *real_data.BINARY, *real_data.MULTICLASS])
def test_defaults_reach_the_optimum_on_every_table(name):
    X, y = real_data.table(name)
    Model = R if name in real_data.REGRESSION else C
    models = [Model(solver=solver).fit(X, y) for solver in ("sgd", "batch")]
    models.append(Model().fit(sparse.csr_array(X), y))
    assert all(model.converged_ for model in models)
    problem = Problem(models[0], X, y)
    worst = max(models, key=lambda model: problem.value(model.coef_, model.intercept_))
    assert (gap if Model is R else logistic_gap)(worst, X, y) <= 1e-6


@pytest.mark.parametrize(("Model", "loss"), ALL_LOSSES)
@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
def test_every_loss_and_penalty_on_raw_tables(Model, loss, penalty):
    for name in ["concrete", "hotel_rates"] if Model is R else ["credit", "email", "hpc"]:
        X, y = (part[::3] for part in real_data.table(name))
        model = Model(loss, **penalty).fit(X, y)
        assert model.converged_
        assert gap(model, X, y) <= limit(loss), name


@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
def test_positive(loss):
    X, y = real_data.table("concrete")
    model = R(loss, positive=True).fit(X, y)
    assert model.coef_.min() == 0
    assert gap(model, X, y) <= limit(loss)


def test_extreme_quantile_with_rare_dummies():
    X, y = real_data.table("ames")
    assert gap(R("quantile", quantile=0.95).fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("leaf", C("hinge")),
        ("email", C("hinge")),
        ("email", C("hinge", fit_intercept=False)),
        ("ames", R("epsilon_insensitive")),
    ],
    ids=str,
)
def test_kinks_with_few_rows_for_each_weight(name, model):
    X, y = real_data.table(name)
    y = y % 4 if name == "leaf" else y
    model.set_params(max_iter=100).fit(X, y)
    assert model.converged_
    assert gap(model, X, y) <= 1e-4
    assert (np.diff(model.loss_curve_) <= 0).all()


@pytest.mark.parametrize("shape", [(400, 100), (60, 200)])
@pytest.mark.parametrize("start", [None, 0.01])
def test_hinge_on_nearly_separable_classes(shape, start):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape)
    y = X[:, :5].sum(axis=1) + rng.standard_normal(len(X)) > 0
    model = C("hinge").fit(X, y, coef_init=start and np.full(shape[1], start))
    exact = SVC(kernel="linear", C=1e4 / len(X), tol=1e-10).fit(X, y)
    value = Problem(model, X, y).value
    assert value(model.coef_, model.intercept_) <= 1.0001 * value(exact.coef_, exact.intercept_)


def test_kinks_with_l1_and_few_rows_for_each_weight():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 120))
    y = X[:, :10].sum(axis=1) + rng.standard_normal(300)
    model = R("quantile", penalty="l1", alpha=0.04, max_iter=40).fit(X, y)
    exact = sk.QuantileRegressor(alpha=0.04).fit(X, y)
    assert gap(model, X, y) <= 1e-4
    assert np.mean((model.coef_ == 0) == (exact.coef_ == 0)) > 0.97
    assert gap(C("hinge", penalty="l1", alpha=3e-3, max_iter=40).fit(X, y > 0), X, y > 0) <= 1e-4


@pytest.mark.parametrize("seed", range(12))
def test_kinks_on_random_awkward_problems(seed):
    """Heavy tails, rare dummies, weights, and times that add up: start, length and end."""
    rng, n = np.random.default_rng(seed), 300
    start, length = 1e7 + rng.uniform(0, 9, n), rng.exponential(size=n)
    others = np.hstack([rng.standard_cauchy((n, 4)), rng.random((n, 6)) < 0.02])
    X = np.column_stack([others, start, length, start + length])
    y = np.tanh(others).sum(axis=1) + length + rng.standard_t(2, n)
    weights = rng.lognormal(size=n) * (rng.random(n) < 0.9)
    model = [C("hinge"), R("quantile", quantile=0.9), R("epsilon_insensitive")][seed % 3]
    y = y > 1 if model.loss == "hinge" else y
    model.set_params(alpha=1e-4).fit(sparse.csr_array(X) if seed % 2 else X, y, weights)
    assert gap(model, X, y, weights) <= 1e-4


@pytest.mark.filterwarnings("ignore:.*(did not converge|failed to converge)")
@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("concrete", R(penalty="l1", alpha=20.0), sk.Lasso(20.0, tol=1e-12, max_iter=10**5)),
        (
            "diamonds",
            R(penalty="l1", alpha=10.0),
            sk.Lasso(10.0, tol=1e-12, precompute=True, max_iter=10**5),
        ),
        (
            "ames",
            R(penalty="l1", alpha=300.0),
            sk.Lasso(300.0, tol=1e-12, precompute=True, max_iter=10**5),
        ),
        (
            "hotel_rates",
            R(penalty="elasticnet", alpha=1.0),
            sk.ElasticNet(1.0, l1_ratio=0.15, tol=1e-12, precompute=True),
        ),
        ("hotel_rates", R(positive=True), sk.LinearRegression(positive=True)),
        ("concrete", R(alpha=5.0), sk.Ridge(5.0 * 1030)),
        ("concrete", R("quantile", quantile=0.8), sk.QuantileRegressor(quantile=0.8, alpha=0)),
        (
            "doctor_contacts",
            R("poisson"),
            sk.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12),
        ),
        ("concrete", R("gamma"), sk.GammaRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)),
    ],
    ids=str,
)
def test_against_scikit_learns_exact_solvers(name, ours, theirs):
    X, y = real_data.table(name)
    problem = Problem(ours, X, y)
    found, best = (problem.value(m.fit(X, y).coef_, m.intercept_) for m in (ours, theirs))
    assert found / best - 1 <= limit(ours.loss)
    if ours.penalty != "l2":
        assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
        assert (ours.coef_ == 0).any()
    if ours.loss in ("poisson", "gamma"):
        assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-3)


def test_hinge_against_a_linear_svc():
    X, y = base_data(C)
    model, exact = C("hinge", alpha=0.01).fit(X, y), SVC(kernel="linear", C=0.2, tol=1e-8).fit(X, y)
    problem = Problem(model, X, y)
    assert problem.value(model.coef_, model.intercept_) <= 1.001 * problem.value(
        exact.coef_, exact.intercept_
    )


@SOLVERS
def test_iris_and_diabetes_match_scikit_learn(solver):
    X, y = load_iris(return_X_y=True)
    pairs = [
        (
            "predict_proba",
            C(solver=solver, alpha=1e-4),
            sk.LogisticRegression(C=1 / 0.015, tol=1e-10, max_iter=999),
        ),
        (
            "decision_function",
            C("squared_error", solver=solver, alpha=1e-4),
            sk.RidgeClassifier(0.015),
        ),
    ]
    for method, *models in pairs:
        ours, theirs = (make_pipeline(StandardScaler(), model).fit(X, y) for model in models)
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)
    X, y = load_diabetes(return_X_y=True)
    assert_allclose(
        R(solver=solver).fit(X, y).coef_, sk.LinearRegression().fit(X, y).coef_, rtol=1e-7
    )


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (C(alpha=1e-4), 2),
        (C(alpha=1e-4), 4),
        (C("hinge", alpha=1e-4), 2),
        (C("squared_hinge", alpha=1e-4), 3),
        (C(penalty="l1", alpha=3e-4), 2),
        (R(alpha=1e-3), 2),
        (R(penalty="l1", alpha=1e-3), 2),
        (R(positive=True, alpha=1e-3), 2),
    ],
    ids=str,
)
def test_wide_sparse_data(model, n_classes):
    """Too wide for a curvature matrix. The oracle is the optimality condition or the dual."""
    rng = np.random.default_rng(0)
    columns = (rng.pareto(0.5, (3000, 20)) * 30).astype(int) % 8000
    X = sparse.csr_array(
        (rng.uniform(0, 1, columns.size), (np.arange(3000).repeat(20), columns.ravel())),
        (3000, 8000),
    )
    y = (X @ rng.standard_normal((8000, n_classes)) + rng.gumbel(size=(3000, n_classes))).argmax(
        axis=1
    )
    model.fit(X, y)
    problem = Problem(model, X, y)
    value = problem.value(model.coef_, model.intercept_)
    if model.loss == "hinge":
        exact = SVC(kernel="precomputed", C=1 / 0.3, tol=1e-6).fit((X @ X.T).toarray(), y)
        assert value <= 1.001 * problem.value(
            exact.dual_coef_ @ X[exact.support_], exact.intercept_
        )
        return
    tight = clone(model).set_params(tol=1e-13).fit(X, y)
    W = np.atleast_2d(tight.coef_)
    slopes = problem.terms(X @ W.T + tight.intercept_)[1] / 3000
    g = slopes.T @ X + problem.l2 * W
    idle = np.maximum((-g if problem.positive else abs(g)) - problem.l1, 0)
    assert abs(np.where(W == 0, idle, g + problem.l1 * np.sign(W))).max() < 1e-7
    assert value / problem.value(W, tight.intercept_) - 1 <= 1e-6


@pytest.mark.parametrize("width", [1500, 5000])
@pytest.mark.parametrize("alpha", [1e-4, 1e-2, 1.0])
def test_ridge_with_more_columns_than_rows(width, alpha):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, width)) * np.geomspace(0.1, 3, width)
    y = X @ rng.standard_normal(width)
    model, exact = R(alpha=alpha, max_iter=100).fit(X, y), sk.Ridge(alpha * len(X)).fit(X, y)
    value = Problem(model, X, y).value
    assert value(model.coef_, model.intercept_) / value(exact.coef_, exact.intercept_) - 1 <= 1e-6


def test_lasso_with_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, 2500))
    y = X[:, :10].sum(axis=1) + rng.standard_normal(150)
    model, exact = R(penalty="l1", alpha=0.2).fit(X, y), sk.Lasso(0.2, tol=1e-12).fit(X, y)
    assert_array_equal(model.coef_ == 0, exact.coef_ == 0)
    assert_allclose(model.coef_, exact.coef_, atol=1e-5)


def test_a_sampled_wide_matrix_hides_no_nearly_collinear_signal():
    rng = np.random.default_rng(0)
    X, signal = rng.standard_normal((30_000, 400)), rng.standard_normal(30_000)
    X += 3 * X[:, :1]
    X[:, -1] = X[:, -2] + 1e-4 * signal
    y = X[:, 1] + 0.05 * signal + rng.standard_normal(len(X))
    assert gap(R().fit(X, y), X, y) <= 1e-6


@pytest.mark.parametrize("n", [1500, 20_000])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_many_sparse_dummies_beside_an_offset_column(n, fit_intercept, loss):
    rng = np.random.default_rng(n)
    dummies = OneHotEncoder().fit_transform(rng.zipf(1.2, (n, 4)) % 100)
    days, weights = rng.uniform(0, 3, n), rng.uniform(size=n) * (rng.random(n) < 0.9)
    X = sparse.hstack([dummies, 2e4 + days[:, None], np.full((n, 1), 0.1)], "csr")
    y = 1 + rng.poisson(np.exp(0.3 * dummies @ rng.standard_normal(dummies.shape[1]) + days))
    model = R(loss, fit_intercept=fit_intercept).fit(X, y, weights)
    # Poisson's oracle is slow at this size; dense rows form their matrix by another route.
    problem = Problem(model, X, y, weights)
    if loss == "poisson":
        dense = clone(model).set_params(tol=1e-9).fit(X.toarray(), y, weights)
        best = problem.value(dense.coef_, dense.intercept_)
    else:
        best = problem.value(*problem.solve())
    assert problem.value(model.coef_, model.intercept_) / best - 1 <= 1e-6
    assert model.n_iter_ < 40
    assert model.coef_[-1] == 0 or not fit_intercept


def test_sgd_starts_on_samples_of_large_data():
    X, y = base_data(C, n=200_000, d=30)
    sampled, whole = (
        C(solver=solver).fit(X, y).history_["rows_per_step"] for solver in ("sgd", "batch")
    )
    assert sampled.is_monotonic_increasing
    assert sampled.iloc[0] < 20_000
    assert sampled.iloc[-1] == whole.min() == 200_000


@pytest.mark.parametrize("loss", ["squared_error", "huber", "poisson"])
def test_each_output_is_fitted_as_if_alone(loss):
    X, y = base_data()
    Y = np.column_stack([1e5 * in_domain(loss, y), 1e-3 * in_domain(loss, X[:, 0] ** 2 - y)])
    model = R(loss).fit(X, Y)
    assert (model.coef_.shape, model.intercept_.shape, model.predict(X).shape) == (
        (2, 3),
        (2,),
        (500, 2),
    )
    for column in range(2):
        assert_allclose(
            model.predict(X)[:, column], R(loss).fit(X, Y[:, column]).predict(X), rtol=1e-6
        )


def test_multilabel():
    X, _ = base_data()
    Y = (X[:, :2] + np.random.default_rng(1).logistic(size=(500, 2)) > 0).astype(int)
    model = C(alpha=1e-4).fit(X, Y)
    for column in range(2):
        assert_allclose(
            model.predict_proba(X)[:, column],
            C(alpha=1e-4).fit(X, Y[:, column]).predict_proba(X)[:, 1],
            atol=1e-7,
        )
    assert_array_equal(model.predict(X), model.predict_proba(X) > 0.5)
    assert_same_model(C(alpha=1e-4).fit(X, sparse.csr_array(Y)), model)


def hard_columns(kind, rng, n=400):
    """Columns on which a solver may stop early, and an orthogonal basis of their span."""
    X = rng.standard_normal((n, 6))
    if kind == "powers":
        X = rng.uniform(1, 2, (n, 1)) ** np.arange(1, 8)
    elif kind == "outlier":
        signal = X.copy()
        X[0, 0] = 1e7
        return X, signal
    else:
        X = X * np.logspace(0, -kind, 6) @ np.linalg.qr(rng.standard_normal((6, 6)))[0]
    return X, np.linalg.qr((X - X.mean(axis=0)) / X.std(axis=0))[0] * n**0.5


@pytest.mark.parametrize(("Model", "loss"), ALL_LOSSES)
@pytest.mark.parametrize("kind", [3, 6, 9, "powers", "outlier"])
def test_no_false_claim_of_convergence(Model, loss, kind):
    rng = np.random.default_rng(0)
    X, basis = hard_columns(kind, rng)
    scores = basis @ np.ones(basis.shape[1]) + rng.logistic(size=len(X))
    y = in_domain(loss, scores) if Model is R else scores > 0
    model = Model(loss, alpha=0)
    with warnings.catch_warnings(
        record=True, action="always", category=ConvergenceWarning
    ) as caught:
        model.fit(X, y)
    assert model.converged_ == (not caught)
    # The oracle gets the well-conditioned basis, which has the same optimum.
    easy = Problem(model, X if kind == "outlier" else basis, y)
    found = (
        Problem(model, X, y).value(model.coef_, model.intercept_) / easy.value(*easy.solve()) - 1
    )
    assert found <= (1e-3 if loss in KINKED else 1e-4) or not model.converged_
    assert model.converged_ or kind == 9


@BOTH
def test_warm_start_resumes(Model):
    X, y = base_data(Model)
    model = Model(warm_start=True).fit(X, y)
    cold = model.loss_curve_
    assert model.fit(X, y).loss_curve_[0] <= cold[-1] * (1 + 1e-12)
    assert model.n_iter_ <= 2
    params = {"eta": 0.01, "tol": None, "shuffle": False}
    twice = Model(max_iter=2, warm_start=True, **params).fit(X, y).fit(X, y)
    assert_same_model(twice, Model(max_iter=4, **params).fit(X, y))
