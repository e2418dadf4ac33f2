"""The classic mode against plain loops, published formulas and scikit-learn's SGD."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Problem, gap
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.linear_model import Lasso, SGDClassifier, SGDRegressor
from sklearn.preprocessing import scale
from support import BOTH, SOLVERS, C, R, assert_same_model, base_data, flat, in_domain

OPTIMIZERS = ["plain", "momentum", "nesterov", "adagrad", "adam"]


@pytest.fixture
def line():
    rng = np.random.RandomState(0)
    x = rng.rand(100)
    return x, 2 * x + 3 + 0.1 * rng.randn(100)


@pytest.mark.parametrize(
    ("rates", "near"), [([0.1], 1.87), ([0.1] * 3, 1.95), ([0.1, 0.1, 0.01], 1.95)]
)
def test_sgd_is_the_plain_loop(line, rates, near):
    w = b = 0.0
    for eta in rates:
        for x, y in zip(*line, strict=True):
            e = w * x + b - y
            w -= eta * e * x
            b -= eta * e
    schedule = "constant" if len(set(rates)) == 1 else lambda epoch: rates[epoch] / 0.1
    model = R(eta=0.1, shuffle=False, tol=None, max_iter=len(rates), learning_rate=schedule)
    assert_allclose(flat(model.fit(line[0][:, None], line[1])), [w, b], rtol=0, atol=1e-12)
    assert w == pytest.approx(near, abs=0.07)


def test_batch_is_the_plain_loop_and_stops_with_it(line):
    x, y = line
    w, b, costs = 0.0, 0.0, [np.inf]
    while len(costs) < 2 or abs(costs[-2] - costs[-1]) >= 1e-10:
        e = w * x + b - y
        w, b = w - 0.1 * (e * x).mean(), b - 0.1 * e.mean()
        costs.append(((w * x + b - y) ** 2).mean() / 2)
    model = R(solver="batch", eta=0.1, tol=None, atol=1e-10, max_iter=10000).fit(x[:, None], y)
    assert_allclose(flat(model), [w, b], rtol=0, atol=1e-12)
    assert_allclose(model.loss_curve_, costs[1:], rtol=1e-10)
    assert_allclose(flat(model), np.polyfit(x, y, 1), atol=1e-3)
    assert 700 < model.n_iter_ < 1100
    assert model.converged_


@SOLVERS
@pytest.mark.parametrize("eta", [0.2, 0.01, 0.99])
def test_path_on_a_parabola(solver, eta):
    model = R(solver=solver, eta=eta, fit_intercept=False, tol=None, max_iter=40, record_path=True)
    path = model.fit([[2**0.5]], [-(2**0.5)], coef_init=[5.0]).coef_path_[:, 0]
    assert_allclose(path, -1 + 6 * (1 - 2 * eta) ** np.arange(1, 41), atol=1e-12)
    if eta == 0.2:
        assert np.flatnonzero(path.round(6) == -1)[0] + 1 == 32


@SOLVERS
@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
def test_iris_is_one_dense_layer(solver, loss):
    X, y = load_iris(return_X_y=True)
    X = scale(X)
    model = C(loss, solver=solver, eta=0.1 if solver == "batch" else 0.01, tol=None).fit(X, y)
    assert model.coef_.T.shape == (4, 3)
    assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, atol=1e-12)
    assert model.score(X, y) > (0.95 if loss == "log_loss" else 0.8)


def reference(model, X, y, weights=None):
    """The published update rules, one mini-batch at a time."""
    p, problem = model.get_params(), Problem(model, X, y, weights)
    Y, s, mu = problem.Y, problem.s * len(X), p["momentum"]
    size = len(X) if p["solver"] == "batch" else p["batch_size"] or 1
    A = np.column_stack([X, np.ones(len(X))])
    w = np.zeros((Y.shape[1], A.shape[1]))
    m, v, iterates = 0 * w, 0 * w, []
    for _ in range(p["max_iter"]):
        for start in range(0, len(X), size):
            rows, t = slice(start, start + size), len(iterates) + 1
            problem.Y = Y[rows]
            g = (s[rows, None] * problem.terms(A[rows] @ w.T)[1]).T @ A[rows] / len(A[rows])
            g[:, :-1] += problem.l2 * problem.scale**2 * w[:, :-1]
            if p["optimizer"] in ("momentum", "nesterov"):
                m = mu * m + g
                g = m if p["optimizer"] == "momentum" else g + mu * m
            elif p["optimizer"] == "adagrad":
                v = v + g**2
                g = g / (np.sqrt(v) + 1e-8)
            elif p["optimizer"] == "adam":
                m, v = mu * m + (1 - mu) * g, 0.999 * v + 0.001 * g**2
                g = m / (1 - mu**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
            w = w - g * p["eta"] / t ** (p["power_t"] * (p["learning_rate"] == "invscaling"))
            if problem.positive:
                w[:, :-1] = w[:, :-1].clip(min=0)
            iterates.append(w)
    w = np.mean(iterates, axis=0) if p["average"] else w
    return np.append(w[:, :-1], w[:, -1])


@BOTH
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    "steps",
    [
        {},
        {"batch_size": 7},
        {"batch_size": 1000},
        {"solver": "batch"},
        {"learning_rate": "invscaling", "power_t": 0.4},
        {"average": True},
        {"average": True, "solver": "batch"},
    ],
    ids=str,
)
def test_optimizers_follow_their_formulas(Model, optimizer, steps):
    X, y = base_data(Model, n=60, n_classes=3)
    weights = np.random.default_rng(1).uniform(0.5, 2, 60)
    model = Model(
        eta=0.01, alpha=0.3, optimizer=optimizer, max_iter=4, tol=None, shuffle=False, **steps
    )
    expected = reference(model, X, y, weights)
    assert_allclose(flat(model.fit(X, y, weights)), expected, rtol=1e-9, atol=1e-12)
    assert model.optimizer_ == optimizer
    assert model.loss_curve_[-1] == pytest.approx(
        Problem(model, X, y, weights).value(model.coef_, model.intercept_)
    )
    # With no zeros in X, the lazy sparse update has nothing to put off.
    assert_allclose(
        flat(model.fit(sparse.csr_array(X), y, weights)), expected, rtol=1e-9, atol=1e-12
    )


@pytest.mark.parametrize(
    "params",
    [
        {"loss": "quantile", "quantile": 0.3},
        {"loss": "poisson"},
        {"loss": "gamma"},
        {"positive": True},
    ],
    ids=str,
)
def test_what_sgd_regressor_lacks_follows_the_plain_loop(params):
    X, y = base_data(n=60)
    model = R(eta=0.01, max_iter=3, tol=None, shuffle=False, **params)
    y = in_domain(model.loss, y)
    assert_allclose(flat(model.fit(X, y)), reference(model, X, y), rtol=1e-10)


@pytest.mark.parametrize(
    ("Model", "loss"),
    [
        (R, loss)
        for loss in ("squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive")
    ]
    + [
        (C, loss)
        for loss in (
            "log_loss",
            "squared_error",
            "hinge",
            "squared_hinge",
            "modified_huber",
            "perceptron",
        )
    ],
)
def test_follows_scikit_learn(Model, loss):
    X, y = base_data(Model)
    shared = {"loss": loss, "alpha": 0.01, "max_iter": 5, "tol": None, "shuffle": False}
    theirs = (SGDRegressor if Model is R else SGDClassifier)(
        eta0=0.01, learning_rate="constant", **shared
    )
    assert_same_model(Model(eta=0.01, **shared).fit(X, y), theirs.fit(X, y), 1e-11)


@pytest.mark.parametrize(
    "params",
    [{"average": True}, {"average": 700}, {"learning_rate": "invscaling"}, {"penalty": "l1"}],
    ids=str,
)
def test_options_keep_their_scikit_learn_meaning(params):
    X, y = base_data(d=6)
    shared = {
        "alpha": 0.6,
        "max_iter": 3,
        "tol": None,
        "shuffle": False,
        "learning_rate": "constant",
        **params,
    }
    assert_same_model(
        R(eta=0.01, **shared).fit(X, y), SGDRegressor(eta0=0.01, **shared).fit(X, y), 1e-8
    )


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"batch_size": 8},
        {"average": True},
        {"penalty": "l1"},
        {"penalty": "elasticnet", "batch_size": 3},
        {"positive": True},
        {"alpha": 20.0},
    ],
    ids=str,
)
def test_lazy_plain_updates_equal_dense_ones(params):
    X, y = base_data(d=12)
    X[np.random.default_rng(0).random(X.shape) < 0.7] = 0
    dense, lazy = (
        R(
            **{"eta": 0.05, "alpha": 0.05, "max_iter": 9, "tol": None, "random_state": 0, **params}
        ).fit(rows, y)
        for rows in (X, sparse.csr_array(X))
    )
    assert_same_model(lazy, dense)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_lazy_updates_minimise_the_same_objective(optimizer, penalty):
    X, y = base_data(d=12)
    X = sparse.csr_array(X * (np.random.default_rng(0).random(X.shape) < 0.2))
    eta = {"plain": 0.002, "adagrad": 0.1, "adam": 0.001}.get(optimizer, 0.0002)
    model = R(
        optimizer=optimizer,
        eta=eta,
        penalty=penalty,
        alpha=0.1,
        max_iter=200,
        tol=None,
        random_state=0,
    )
    assert gap(model.fit(X, y), X, y) < 0.01


def test_batch_l1_is_proximal_gradient_descent():
    X, y = base_data(d=6)
    model = R(solver="batch", eta=0.5, penalty="l1", alpha=0.7, tol=None, max_iter=200).fit(X, y)
    exact = Lasso(0.7, tol=1e-14).fit(X, y)
    assert_same_model(model, exact)
    assert_array_equal(model.coef_ == 0, exact.coef_ == 0)
    assert (model.coef_ == 0).any()


def test_adaptive_rate_falls_by_fifths_to_the_optimum():
    X, y = base_data()
    model = R(eta=0.1, learning_rate="adaptive", random_state=0).fit(X, y)
    rates = model.history_["step_size"].unique()
    assert_allclose(rates, 0.1 / 5.0 ** np.arange(len(rates)))
    assert rates[-1] <= 1e-6
    assert gap(model, X, y) < 1e-3


@BOTH
@SOLVERS
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_automatic_eta_is_stable_on_raw_columns(Model, solver, optimizer):
    X, y = base_data(Model)
    model = Model(solver=solver, optimizer=optimizer, max_iter=30, tol=None, random_state=0)
    model.fit(100 * X + 500, y)
    assert model.loss_curve_[-1] < 1.3 * Problem(model, X, y).value(np.zeros(3), 0)


def test_each_epoch_visits_every_row_once_in_a_new_order():
    X, y = np.eye(50), np.ones(50)
    model = R(eta=0.5, fit_intercept=False, max_iter=2, tol=None, random_state=0).fit(X, y)
    assert_allclose(model.coef_, 0.75)
    model.set_params(learning_rate="invscaling", record_path=True).fit(X, y)
    first, second = model.coef_path_
    assert (np.argsort(first) != np.argsort((second - first) / (1 - first))).any()


@SOLVERS
def test_partial_fit_is_one_pass_or_one_step(solver):
    X, y = base_data()
    params = {"solver": solver, "eta": 0.05, "shuffle": False, "optimizer": "adam", "tol": None}
    model = R(max_iter=2, **params).fit(X, y).partial_fit(X, y)
    assert_same_model(model, R(max_iter=3, **params).fit(X, y))
    assert_same_model(R(**params).partial_fit(X, y), R(max_iter=1, **params).fit(X, y))
