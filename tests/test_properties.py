"""Seeded random problems, over losses, penalties, solvers and forms of input."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import CLASSIFICATION_LOSSES, KINKED, REGRESSION_LOSSES, Problem
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from support import BOTH, METHODS, C, R, assert_same_model, base_data, flat, in_domain, stream

from sklearn_gd import DivergenceError

LOSSES = [(R, loss) for loss in REGRESSION_LOSSES] + [(C, loss) for loss in CLASSIFICATION_LOSSES]
SEEDS = pytest.mark.parametrize("seed", range(3 * len(LOSSES)))


def draw(seed, penalised=True):
    rng = np.random.default_rng(seed)
    Model, loss = LOSSES[seed % len(LOSSES)]
    X, y = base_data(
        Model, int(rng.integers(150, 400)), int(rng.integers(1, 7)), int(rng.integers(2, 5)), seed
    )
    X *= rng.random(X.shape) < 0.7
    params = {"solver": str(rng.choice(["sgd", "batch"])), "alpha": 0.0}
    if penalised:
        params["penalty"] = str(rng.choice(["l1", "l2", "elasticnet"]))
        params["alpha"], params["fit_intercept"] = (
            10 ** rng.uniform(-4, -1),
            bool(rng.random() < 0.8),
        )
    return rng, Model(loss, **params), X, in_domain(loss, y)


def assert_equally_good(one, other, X, y):
    problem = Problem(one, X, y)
    values = [problem.value(model.coef_, model.intercept_) for model in (one, other)]
    assert values[0] == pytest.approx(values[1], rel=1e-4 if one.loss in KINKED else 1e-6)


@SEEDS
def test_defaults_are_optimal_dense_or_sparse_and_leave_the_input_alone(seed):
    rng, model, X, y = draw(seed)
    weights = rng.uniform(0, 2, len(y))
    for array in X, y, weights:
        array.flags.writeable = False
    assert Problem(model, X, y, weights).gap(model.fit(X, y, weights)) <= (
        1e-3 if model.loss in KINKED else 1e-6
    )
    assert_same_model(clone(model).fit(sparse.csr_array(X), y, weights), model, 1e-6)


@SEEDS
def test_integer_weights_are_repeated_rows(seed):
    rng, model, X, y = draw(seed)
    counts = rng.integers(0, 4, len(y))
    repeated = X.repeat(counts, axis=0), y.repeat(counts)
    assert_equally_good(clone(model).fit(X, y, counts), model.fit(*repeated), *repeated)


@SEEDS
@METHODS
def test_units_and_offsets_do_not_change_predictions(seed, method):
    rng, model, X, y = draw(seed, penalised=False)
    moved = (X + rng.uniform(-100, 100, X.shape[1])) * 10 ** rng.uniform(-6, 6, X.shape[1])
    scores = []
    for rows in X, moved:
        fitted = clone(model).fit(rows, y) if method == "fit" else stream(clone(model), rows, y, 64)
        scores.append(rows @ np.atleast_2d(fitted.coef_).T + fitted.intercept_)
    assert_allclose(*scores, atol=1e-4 * abs(scores[0]).max())


@SEEDS
def test_wild_input_gives_a_finite_model_or_says_why(seed):
    rng, model, X, y = draw(seed)
    X = (X * rng.standard_cauchy(X.shape) * 10 ** rng.uniform(-8, 8, X.shape[1]))[
        : rng.choice([6, 30, 400])
    ]
    y = y[: len(X)].copy()
    y[:2] = (1, 2) if isinstance(model, R) else (0, 1)
    for eta in "auto", 10 ** rng.uniform(-6, 2):
        for learn in (type(model).fit, lambda model, X, y: stream(model, X, y, 5)):
            fresh = clone(model).set_params(eta=eta, random_state=0)
            try:
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    learn(fresh, X, y)
            except DivergenceError:
                assert eta != "auto"
            else:
                assert np.isfinite(flat(fresh)).all()


@BOTH
@pytest.mark.parametrize("params", [{}, {"eta": 1e-3, "max_iter": 2, "tol": None}], ids=str)
def test_random_state_fixes_the_model_for_any_n_jobs(Model, params):
    X, y = base_data(Model, n=60_000, d=40, n_classes=3)
    one, two, other = (
        Model(n_jobs=n_jobs, random_state=seed, **params).fit(X, y)
        for n_jobs, seed in [(1, 0), (2, 0), (2, 1)]
    )
    assert_array_equal(flat(one), flat(two))
    assert not params or (flat(other) != flat(two)).any()
