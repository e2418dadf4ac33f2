"""Errors and warnings say what went wrong, and leave the model as it was."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import BOTH, METHODS, MODES, SOLVERS, C, R, assert_refused, base_data

from sklearn_gd import DivergenceError


@SOLVERS
@METHODS
@pytest.mark.parametrize("optimizer", ["plain", "momentum"])
def test_divergence_names_a_stable_rate(solver, method, optimizer):
    X, y = base_data()
    model = R(
        solver=solver, eta=0.001, optimizer=optimizer, tol=None, max_iter=50, random_state=0
    ).fit(X, y)
    X = 100 * X + 500
    assert_refused(model, lambda: getattr(model, method)(X, y), "diverged", DivergenceError)
    with pytest.raises(ValueError, match="is stable") as caught:
        getattr(model, method)(X, y)
    stable = float(re.search(r"eta=(\S+) is stable", str(caught.value))[1])
    assert model.set_params(eta=stable).fit(X, y).loss_curve_[-1] < (y**2).mean()


@pytest.mark.parametrize("tol", [None, 1e-6])
def test_slow_divergence_is_caught_while_the_numbers_are_small(tol):
    model = R(solver="batch", eta=1.01, fit_intercept=False, max_iter=40, tol=tol)
    assert_refused(model, lambda: model.fit([[2**0.5]], [-(2**0.5)]), "diverged", DivergenceError)


@pytest.mark.parametrize(
    ("Model", "params", "cause"),
    [
        (C, {"max_iter": 1}, "max_iter=1 was reached"),
        (R, {"max_iter": 3, "eta": 1e-3}, "max_iter=3 was reached"),
        (R, {"eta": 1e-9}, "too small"),
        (C, {"eta": 1e-9}, "too small"),
        (R, {"eta": 1e-9, "solver": "batch"}, "too small"),
        (C, {"eta": 1e-9, "solver": "batch"}, "too small"),
        (R, {"eta": 1e-30, "solver": "batch"}, "too small"),
        (R, {"eta": 1e-12, "early_stopping": True}, "too small"),
        (C, {"eta": 100.0}, "worse than predicting a constant.*too large"),
        (C, {"eta": 1000.0, "solver": "batch"}, "too large"),
        (R, {"eta": 5000.0, "optimizer": "adam"}, "too large"),
    ],
    ids=str,
)
def test_convergence_warning_gives_the_cause(Model, params, cause):
    X, y = base_data(Model)
    with pytest.warns(ConvergenceWarning, match=cause) as caught:
        model = Model(random_state=0, **params).fit(X, y)
    assert not model.converged_
    assert caught[0].filename == __file__


@BOTH
@pytest.mark.parametrize(
    "params", [{"eta": 0.01}, {"eta": 0.5, "solver": "batch"}, {"optimizer": "adam"}], ids=str
)
def test_a_sound_rate_converges_quietly(Model, params):
    assert Model(random_state=0, **params).fit(*base_data(Model)).converged_


def test_a_warning_raised_as_an_error_changes_nothing():
    X, y = base_data(C)
    model = C().fit(X, y).set_params(max_iter=1)
    with warnings.catch_warnings(action="error"):
        assert_refused(model, lambda: model.fit(X[:, :2], y), "converge", ConvergenceWarning)


@BOTH
@METHODS
@pytest.mark.parametrize("value", ["nonsense", -1.5, np.nan, [1], np.ones(2), 1j], ids=str)
def test_every_parameter_refuses_nonsense_by_name(Model, method, value):
    X, y = base_data(Model)
    for name in Model().get_params():
        if name == "penalty_scale" and np.ndim(value):
            continue  # Only its length is wrong, which has a message of its own.
        model = Model(**{name: value})
        match = f"{name} must be .*Got {name}={re.escape(repr(value))}"
        assert_refused(model, lambda model=model: getattr(model, method)(X, y), match)


@pytest.mark.parametrize(
    ("method", "name", "others"),
    [
        ("fit", {"batch_size": 8}, {"solver": "batch"}),
        ("fit", {"penalty": "l1"}, {}),
        ("fit", {"alpha": 0.1}, {"penalty": None}),
        ("fit", {"l1_ratio": 0.5}, {}),
        ("fit", {"momentum": 0.5}, {}),
        ("fit", {"power_t": 0.5}, {"eta": 0.01}),
        ("fit", {"epsilon": 1.0}, {}),
        ("fit", {"quantile": 0.9}, {}),
        ("fit", {"validation_fraction": 0.3}, {}),
        ("fit", {"half_life": 100}, {}),
        ("partial_fit", {"half_life": 100}, {"eta": 0.01}),
        ("partial_fit", {"early_stopping": True}, {}),
        ("partial_fit", {"record_path": True}, {}),
        ("partial_fit", {"learning_rate": "adaptive"}, {}),
    ],
    ids=str,
)
def test_a_setting_that_cannot_apply_warns_by_name(method, name, others):
    with pytest.warns(UserWarning, match=f"{next(iter(name))}=.* has no effect") as caught:
        getattr(R(**name, **others), method)(*base_data())
    assert caught[0].filename == __file__


def test_bad_arguments_of_fit():
    X, y = base_data(C)
    frame = pd.DataFrame(X, columns=[*"abc"])
    model = C().fit(frame, y)
    for match, arguments in {
        r"coef_init has the shape \(2,\)": {"coef_init": [1, 2]},
        "coef_init must be finite": {"coef_init": [1, 2, np.nan]},
        "passed together": {"X_val": frame},
        "same order": {"X_val": frame[[*"bac"]], "y_val": y},
        "X_val contains NaN in column 'c'": {"X_val": frame.assign(c=np.nan), "y_val": y},
        r"labels \[2\]": {"X_val": frame, "y_val": y + 1},
    }.items():
        assert_refused(model, lambda arguments=arguments: model.fit(frame, y, **arguments), match)
    assert_refused(model, lambda: model.fit(frame, 0 * y), "only 1 class")
    assert_refused(model, lambda: model.predict(frame[[*"bac"]]), "same order")
    assert_refused(
        model.set_params(warm_start=True),
        lambda: model.fit(frame, y + 1),
        "classes of the last fit",
    )
    assert_refused(
        model.set_params(class_weight={"1": 2}),
        lambda: model.fit(frame, y),
        r"class_weight names \['1'\]",
    )


def test_a_schedule_that_fails_or_misbehaves():
    X, y = base_data()
    model = R().fit(X, y)
    coef = model.coef_

    def interrupted(epoch):
        if epoch == 50:
            raise KeyboardInterrupt
        return 1.0

    with pytest.raises(KeyboardInterrupt):
        model.set_params(learning_rate=interrupted, tol=None).fit(X[:, :2], y)
    with pytest.raises(ValueError, match=r"learning_rate\(0\) returned None"):
        model.set_params(learning_rate=lambda epoch: None).fit(X, y)
    assert model.coef_ is coef
    assert model.n_features_in_ == 3


def test_a_path_too_large_for_memory_is_refused_at_once():
    model = R(record_path=True, max_iter=10**8)
    assert_refused(model, lambda: model.fit(*base_data()), "record_path.*Lower max_iter")


@BOTH
@MODES
def test_weights_held_by_the_user_are_never_overwritten(Model, mode):
    X, y = base_data(Model)
    start = np.ones(3)
    model = Model(warm_start=True, **mode).fit(X, y, coef_init=start)
    assert_array_equal(start, 1)
    for method in ("partial_fit", "partial_fit", "fit"):
        held, copy = model.coef_, model.coef_.copy()
        getattr(model, method)(X[::2], y[::2])
        assert_array_equal(held, copy)
