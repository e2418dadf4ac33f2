"""`penalty_scale`: one factor for each column inside the penalty, in every mode."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Problem, gap
from scipy import sparse
from sklearn.base import clone
from support import (
    BOTH,
    METHODS,
    MODES,
    SOLVERS,
    C,
    R,
    assert_refused,
    assert_same_model,
    base_data,
    flat,
    stream,
)
from test_textbook import OPTIMIZERS, reference

SCALES = np.array([0.0, 0.5, 3.0, 1.0, 8.0, 2.0])
PENALTIES = pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
STEPS = pytest.mark.parametrize(
    "steps", [{}, {"batch_size": 7}, {"solver": "batch"}, {"average": True}], ids=str
)
CLASSIC = {"eta": 0.01, "alpha": 0.3, "max_iter": 4, "tol": None, "shuffle": False}


def holed(Model=R, n=60):
    X, y = base_data(Model, n, len(SCALES), 3)
    return X * (np.random.default_rng(1).random(X.shape) < 0.4), y


@BOTH
@STEPS
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_classic_l2_is_the_plain_loop(Model, optimizer, steps):
    X, y = base_data(Model, 60, len(SCALES), 3)
    model = Model(optimizer=optimizer, penalty_scale=SCALES, **CLASSIC, **steps)
    for form in np.asarray, sparse.csr_array:
        assert_allclose(flat(model.fit(form(X), y)), reference(model, X, y), rtol=1e-9, atol=1e-12)
    value = Problem(model, X, y).value(model.coef_, model.intercept_)
    assert model.loss_curve_[-1] == pytest.approx(value)


@SOLVERS
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_classic_l1_is_the_plain_loop(solver, form, l1_ratio):
    """Full batches take proximal steps; single rows pay a cumulative penalty."""
    X, y = holed()
    decay, charge = 1 - 0.003 * (1 - l1_ratio) * SCALES**2, 0.003 * l1_ratio * SCALES
    w, b, owed, paid = 0 * SCALES, 0.0, 0 * SCALES, 0 * SCALES
    for rows in 4 * (np.arange(60)[:, None].tolist() if solver == "sgd" else [slice(None)]):
        e = X[rows] @ w + b - y[rows]
        w, b = decay * w - 0.01 * e @ X[rows] / len(e), b - 0.01 * e.mean()
        owed, paid = (decay * owed + charge, decay * paid) if solver == "sgd" else (charge, 0 * w)
        change = -np.sign(w) * np.minimum(abs(w), np.maximum(owed + np.sign(w) * paid, 0))
        w, paid = w + change, paid + change
    model = R(solver=solver, penalty="elasticnet", l1_ratio=l1_ratio, **CLASSIC)
    model.set_params(penalty_scale=SCALES).fit(form(X), y)
    assert_allclose(flat(model), [*w, b], rtol=1e-9, atol=1e-12)
    assert 0 < np.count_nonzero(w) < len(w)


@STEPS
def test_plain_l2_on_sparse_rows_decays_the_columns_that_they_lack(steps):
    X, y = holed()
    model = R(penalty_scale=SCALES, **CLASSIC, **steps).fit(sparse.csr_array(X), y)
    assert_allclose(flat(model), reference(model, X, y), rtol=1e-9)


@STEPS
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_even_scale_is_a_change_of_alpha(optimizer, steps):
    X, y = holed()
    shared = {**CLASSIC, **steps, "optimizer": optimizer, "penalty": "elasticnet"}
    # The L1 part doubles, to 0.3, and the L2 part grows fourfold, to 0.6.
    scaled = R(**shared, l1_ratio=0.5, penalty_scale=[2] * 6)
    even = R(**{**shared, "alpha": 0.9}, l1_ratio=1 / 3)
    for rows in X, sparse.csr_array(X):
        assert_same_model(scaled.fit(rows, y), even.fit(rows, y))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_minimises_the_scaled_l1_objective(optimizer):
    X, y = holed(n=500)
    eta = {"plain": 0.002, "adagrad": 0.1, "adam": 0.001}.get(optimizer, 0.0002)
    model = R(optimizer=optimizer, eta=eta, penalty="l1", alpha=0.1, penalty_scale=SCALES)
    model.set_params(max_iter=200, tol=None, random_state=0)
    assert gap(model.fit(sparse.csr_array(X), y), X, y) < 0.01


@PENALTIES
@pytest.mark.parametrize("optimizer", ["plain", "adam"])
def test_a_classic_stream_is_one_epoch_even_if_it_is_saved(penalty, optimizer):
    X, y = holed()
    X = sparse.csr_array(X)
    model = R(optimizer=optimizer, penalty=penalty, penalty_scale=SCALES, batch_size=7, **CLASSIC)
    begun = pickle.loads(pickle.dumps(stream(clone(model), X[:30], y[:30], 10)))
    assert_same_model(stream(begun, X[30:], y[30:], 10), model.set_params(max_iter=1).fit(X, y))


def test_a_new_scale_charges_nothing_for_past_rows():
    X, y = holed()
    model = R(penalty="l1", **CLASSIC).partial_fit(X, y)
    for scales in SCALES, SCALES[::-1], None:
        start = {"coef_init": model.coef_, "intercept_init": model.intercept_}
        fresh = clone(model).set_params(penalty_scale=scales, max_iter=1).fit(X, y, **start)
        assert_same_model(model.set_params(penalty_scale=scales).partial_fit(X, y), fresh)


@SOLVERS
@METHODS
def test_the_stable_rate_allows_for_the_largest_scale(solver, method):
    X, y = holed()
    model = R(solver=solver, optimizer="plain", alpha=1.0, penalty_scale=100 * SCALES, tol=None)
    for _ in range(3):
        getattr(model, method)(X, y)
    value = Problem(model, X, y).value
    assert value(model.coef_, model.intercept_) < value(0 * SCALES, 0)


@BOTH
@SOLVERS
@PENALTIES
def test_the_automatic_fit_reaches_the_scaled_optimum(Model, solver, penalty):
    X, y = holed(Model, 500)
    model = Model(solver=solver, penalty=penalty, alpha=0.03, penalty_scale=SCALES)
    assert gap(model.fit(X, y), X, y) <= 2e-6


@BOTH
@PENALTIES
def test_the_automatic_stream_nears_the_scaled_optimum(Model, penalty):
    X, y = holed(Model, 3000)
    model = stream(Model(penalty=penalty, alpha=0.03, penalty_scale=SCALES), X, y, 100)
    assert gap(model, X, y) <= (1e-6 if Model is R else 1e-3)


@PENALTIES
@pytest.mark.parametrize("width", [2000, 2**18])
def test_a_wide_stream_nears_the_scaled_optimum(penalty, width):
    X, y = holed(n=3000)
    used = np.linspace(5, width - 1, len(SCALES)).astype(int)
    scales = np.full(width, 50.0)
    scales[used] = SCALES
    wide = sparse.csr_array(X) @ sparse.eye_array(width, format="csr")[used]
    model = stream(R(penalty=penalty, alpha=0.03, penalty_scale=scales), wide, y, 100)
    narrow = Problem(clone(model).set_params(penalty_scale=SCALES), X, y)
    assert narrow.value(model.coef_[used], model.intercept_) <= 1.01 * narrow.value(*narrow.solve())


@MODES
@METHODS
@pytest.mark.parametrize("length", [0, 5, 7])
def test_a_wrong_length_is_refused(mode, method, length):
    X, y = holed()
    fresh = R(alpha=0.1, **mode)
    for model in fresh, clone(fresh).fit(X, y):
        call = getattr(model.set_params(penalty_scale=np.ones(length)), method)
        message = f"penalty_scale has {length} entries, but X has 6"
        assert_refused(model, lambda call=call: call(X, y), message)


@pytest.mark.parametrize(
    "bad",
    [
        2.0,
        "auto",
        [1, -1],
        [1, np.nan],
        [np.inf, 1],
        [[1, 1]],
        [[1], 1],
        ["1", "2"],
        [1j, 1],
        {0: 1},
    ],
    ids=str,
)
def test_bad_values_are_refused(bad):
    with pytest.raises(ValueError, match="penalty_scale must be None or a 1-D array"):
        R(alpha=0.1, penalty_scale=bad).fit([[0, 1], [1, 0]], [0, 1])


@pytest.mark.parametrize(
    "form", [list, tuple, pd.Series, np.float32, lambda scales: scales.repeat(2)[::2]]
)
def test_any_array_like_will_do_and_is_left_alone(form):
    X, y = holed()
    given = form(SCALES)
    model = R(penalty_scale=given, **CLASSIC).fit(X, y)
    assert model.penalty_scale is given
    assert_array_equal(flat(model), flat(R(penalty_scale=SCALES, **CLASSIC).fit(X, y)))


@pytest.mark.parametrize("model", [R(), C(penalty=None)], ids=str)
def test_a_scale_with_no_penalty_warns(model):
    with pytest.warns(UserWarning, match="(?s)penalty_scale=.* has no effect"):
        model.set_params(penalty_scale=SCALES).fit(*holed(C))


@pytest.mark.parametrize("version", [1, 2])
def test_models_saved_before_the_parameter_have_none(version):
    saved = (Path(__file__).parent / "fixtures" / f"format_{version}.pkl").read_bytes()
    for model, *_ in pickle.loads(saved).values():
        assert model.get_params()["penalty_scale"] is None
        assert clone(model).penalty_scale is None
        assert "penalty_scale" not in repr(model)
