"""The oracles against other exact solvers: an oracle that stops short would excuse any fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import CLASSIFICATION_LOSSES, REGRESSION_LOSSES, Problem
from scipy import optimize, sparse
from sklearn import linear_model as sk
from sklearn.svm import SVC
from support import C, R, base_data, in_domain


@pytest.mark.parametrize("d", [8, 200])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (R(alpha=0.1), sk.Ridge(6.0)),
        (R(penalty="l1", alpha=0.01), sk.LassoLars(0.01)),
        (R(penalty="l1", alpha=0.1, positive=True), sk.Lasso(0.1, positive=True, tol=1e-12)),
        (R("quantile", penalty="l1", alpha=0.01), sk.QuantileRegressor(alpha=0.01)),
        (R("poisson", alpha=0.1), sk.PoissonRegressor(alpha=0.1, tol=1e-12)),
        (C(alpha=1 / 60), sk.LogisticRegression(solver="newton-cg", tol=1e-10)),
        (C("hinge", alpha=1 / 60), SVC(kernel="linear", tol=1e-10)),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_no_exact_solver_does_better(ours, theirs, d):
    X, y = base_data(type(ours), 60, d, 3 if ours.loss == "log_loss" else 2)
    y = in_domain(ours.loss, y)
    problem, theirs = Problem(ours, X, y), theirs.fit(X, y)
    best = problem.value(theirs.coef_, theirs.intercept_)
    assert best * (1 - 1e-4) <= problem.value(*problem.solve()) <= best * (1 + 1e-9)


@pytest.mark.parametrize(
    "model",
    [*(R(loss) for loss in REGRESSION_LOSSES), *(C(loss) for loss in CLASSIFICATION_LOSSES)],
    ids=str,
)
def test_a_search_from_the_optimum_finds_nothing_better(model):
    X, y = base_data(type(model), 60, 2)
    problem = Problem(
        model.set_params(penalty="elasticnet", alpha=0.1), X, in_domain(model.loss, y)
    )
    start = np.append(*problem.solve())
    found = optimize.minimize(
        lambda x: problem.value(x[:2], x[2]), start, method="Nelder-Mead", tol=1e-12
    )
    assert found.fun >= problem.value(start[:2], start[2]) * (1 - 1e-9)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "quantile"])
def test_sparse_timestamps_are_as_good_as_their_difference(loss):
    rng, n = np.random.default_rng(0), 2000
    levels = sparse.eye_array(400, format="csr")[rng.integers(400, size=n)]
    start, length = rng.integers(3e7, size=(n, 1)), rng.integers(60, size=(n, 1))
    y = in_domain(loss, length[:, 0] / 20 + rng.standard_normal(n))
    raw, easy = (
        Problem(R(loss), sparse.hstack([levels, *numbers], "csr"), y)
        for numbers in ([1.7e9 + start, 1.7e9 + start + length], [start, length])
    )
    # At a kink, rounding an intercept of 1e8 shows in J.
    slack = 1e-6 if loss == "quantile" else 1e-9
    assert raw.value(*raw.solve()) == pytest.approx(easy.value(*easy.solve()), rel=slack)


def test_least_norm_is_the_pseudoinverse():
    X, y = base_data(n=20, d=50)
    X *= np.geomspace(0.01, 100, 50)
    W, _, rank = Problem(R(), X, y).least_norm()
    assert rank == 19
    assert_allclose(W[0], np.linalg.pinv(X - X.mean(axis=0), rtol=1e-12) @ y, atol=1e-10)
