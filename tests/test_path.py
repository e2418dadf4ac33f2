"""`regularization_path` and its display."""

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import CLASSIFICATION_LOSSES, KINKED, REGRESSION_LOSSES, Problem
from scipy import sparse
from sklearn import linear_model as sk
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from support import C, R, base_data, in_domain

from sklearn_gd import RegularizationPathDisplay, regularization_path

ALL_LOSSES = [(R, loss) for loss in REGRESSION_LOSSES] + [
    (C, loss) for loss in CLASSIFICATION_LOSSES
]


@pytest.mark.parametrize(("Model", "loss"), ALL_LOSSES)
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
def test_each_step_is_the_optimum(Model, loss, penalty):
    X, y = base_data(Model, 120, 5, n_classes=3)
    y, weights = in_domain(loss, y), np.arange(120.0) % 3
    model = Model(loss, penalty=penalty, penalty_scale=[1, 0, 2, 1, 1])
    path = regularization_path(model, X, y, [1e-3, 1.0, 0.03], sample_weight=weights)
    assert path.alphas.tolist() == [1.0, 0.03, 1e-3]
    assert not hasattr(model, "coef_")
    for alpha, *step in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        problem = Problem(clone(model).set_params(alpha=alpha), X, y, weights)
        excess = problem.value(*step) / problem.value(*problem.solve()) - 1
        assert excess <= (1e-4 if loss in KINKED else 1e-6)


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, (30, 900))]
)
def test_a_wide_lasso_path_is_that_of_lars(form):
    X, y = base_data(R, 60, 900)
    X, y = X - X.mean(axis=0), y - y.mean()
    path = regularization_path(R(penalty="l1"), form(X), y)
    knots, _, exact = sk.lars_path(X, y, method="lasso", alpha_min=path.alphas[-1])
    assert path.alphas[0] == pytest.approx(knots[0])
    assert path.coefs.shape == (50, 900)
    expected = np.array([np.interp(-path.alphas, -knots, weights) for weights in exact]).T
    assert_allclose(path.coefs, expected, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("d", [6, 400])
def test_a_ridge_path_runs_from_no_weights_to_least_squares(d):
    X, y = base_data(R, 50, d)
    path = regularization_path(R(), X, y)
    for step in 0, 25, 49:
        exact = sk.Ridge(50 * path.alphas[step]).fit(X, y)
        assert_allclose(path.coefs[step], exact.coef_, atol=1e-6)
    free = sk.LinearRegression().fit(X, y).coef_
    assert np.linalg.norm(path.coefs[0]) < 0.1 * np.linalg.norm(free)
    assert_allclose(path.coefs[-1], free, atol=1e-4)


def test_bad_arguments_are_named():
    X, y = base_data(C)
    for model, alphas, match in [
        (C(penalty=None), None, "penalty=None"),
        (C("perceptron"), None, "perceptron"),
        (C(), [1.0, -1.0], "alphas"),
        (C(), [np.nan], "alphas"),
    ]:
        with pytest.raises(ValueError, match=match):
            regularization_path(model, X, y, alphas)
    with pytest.raises(TypeError, match="Ridge"):
        regularization_path(sk.Ridge(), X, y)
    with pytest.warns(ConvergenceWarning, match="alpha=1e-05"):
        regularization_path(C(max_iter=1), X, y, [1e-5])
    X[3, 1] = np.nan
    with pytest.raises(ValueError, match="NaN in column 1"):
        regularization_path(C(), X, y)


def test_the_display_draws_each_weight_and_names_the_largest():
    X, y = base_data(C, d=12, n_classes=3)
    frame, model = pd.DataFrame(X).add_prefix("x"), C(penalty="l1")
    path = regularization_path(model, frame, y, [0.1, 0.01])
    display = RegularizationPathDisplay.from_estimator(model, frame, y, [0.1, 0.01], output=2)
    assert_array_equal([line.get_ydata() for line in display.lines_], path.coefs[:, 2].T)
    largest = frame.columns[abs(path.coefs[:, 2]).max(axis=0).argmax()]
    assert display.ax_.get_legend().get_texts()[0].get_text() == largest
    with pytest.raises(ValueError, match="output=3"):
        RegularizationPathDisplay.from_estimator(model, frame, y, [0.1], output=3)
    plt.close("all")
