"""Ordinary inputs that break gradient descent: units, weights, labels and formats."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Problem, gap
from scipy import sparse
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
)

COLUMNS = {
    "offset": lambda X: 100 * X + 500,
    "small": lambda X: X * 1e-3,
    "one large": lambda X: X * [1, 1e4, 1],
    "timestamps": lambda X: X * [1, 1, 3e6] + [0, 0, 1.6e9],
    "one minute of timestamps": lambda X: X * [1, 1, 20] + [0, 0, 1.6e9],
    "constant": lambda X: np.column_stack([X, np.full(len(X), 0.1), np.zeros(len(X))]),
    "duplicate": lambda X: X[:, [0, 1, 2, 0]],
}


@BOTH
@SOLVERS
@pytest.mark.parametrize("change", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_units_of_x(Model, solver, change, form):
    X, y = base_data(Model)
    assert gap(Model(solver=solver).fit(form(change(X)), y), change(X), y) <= 1e-6


@BOTH
@pytest.mark.parametrize("change", COLUMNS.values(), ids=COLUMNS)
def test_units_of_x_without_an_intercept(Model, change):
    X, y = base_data(Model)
    model = Model(fit_intercept=False).fit(change(X), y)
    assert gap(model, change(X), y) <= 1e-6
    assert not np.any(model.intercept_)


@pytest.mark.parametrize(
    "params", [{}, {"loss": "quantile"}, {"eta": 0.1, "solver": "batch"}, {"eta": 0.01}], ids=str
)
@pytest.mark.parametrize("factor", [1e-3, 1e12])
def test_units_of_y(params, factor):
    X, y = base_data()
    plain, scaled = (R(random_state=0, **params).fit(X, own) for own in (y, factor * y))
    assert_allclose(flat(scaled), factor * flat(plain), rtol=1e-6)
    assert scaled.n_iter_ == plain.n_iter_


@pytest.mark.parametrize("d", [2000, 6000])
def test_more_columns_than_rows(d):
    X, y = base_data(n=200, d=d)
    assert R().fit(X, y).score(X, y) > 1 - 1e-9


@pytest.mark.parametrize(
    "loss", ["squared_error", "huber", "quantile", "poisson", "gamma", "epsilon_insensitive"]
)
def test_targets_that_can_be_met_exactly(loss):
    X, _ = base_data()
    scores = X @ [0.3, -0.2, 0.1] + 2
    for y in np.full(500, 7.1), np.exp(scores) if loss in ("poisson", "gamma") else scores:
        model = R(loss).fit(X, y)
        assert model.converged_
        assert_allclose(model.predict(X), y, atol=0.1001 if loss == "epsilon_insensitive" else 1e-4)


@pytest.mark.parametrize("loss", ["log_loss", "hinge", "squared_hinge", "perceptron"])
def test_separable_classes_without_a_penalty(loss):
    X, _ = base_data()
    X = X[abs(X[:, 0]) > 0.1]
    assert C(loss, alpha=0, random_state=0).fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) == 1


@BOTH
@MODES
@METHODS
@pytest.mark.parametrize("weight", [1000.0, 1 / 500])
def test_only_the_ratios_of_weights_matter(Model, mode, method, weight):
    X, y = base_data(Model)
    mode = {**mode, "alpha": 1e-4}  # To alpha="auto", a large weight is many rows.
    weighted = getattr(Model(**mode), method)(X, y, sample_weight=np.full(500, weight))
    assert_same_model(weighted, getattr(Model(**mode), method)(X, y))


@MODES
@METHODS
def test_rows_without_weight_do_not_exist(mode, method):
    X, y = base_data()
    kept = np.arange(500) % 5 == 0
    X[~kept] *= 1e9
    weighted = getattr(R(alpha=0.5, **mode), method)(
        X, np.where(kept, y, 1e200), sample_weight=kept
    )
    assert_same_model(weighted, getattr(R(alpha=0.5, **mode), method)(X[kept], y[kept]))


@MODES
def test_class_weights_are_sample_weights(mode):
    X, y = base_data(C, n_classes=3)
    for option, factors in ({0: 5.0, 2: 0.5}, [5, 1, 0.5]), ("balanced", 500 / 3 / np.bincount(y)):
        assert_same_model(
            C(class_weight=option, **mode).fit(X, y), C(**mode).fit(X, y, np.take(factors, y))
        )


def test_extreme_scores_give_sound_probabilities():
    X, y = base_data(C, n_classes=3)
    model = C().fit(X, y)
    model.coef_, model.intercept_ = np.eye(3), np.zeros(3)
    row = [[-3000.0, -900.0, -2000.0]]
    assert model.predict_proba(row).tolist() == [[0, 1, 0]]
    assert model.predict_log_proba(row).tolist() == [[-2100, 0, -1100]]
    assert model.predict(row) == 1
    assert np.isfinite(C().fit(X, y > 0).predict_log_proba(1e6 * X)).all()


@METHODS
@pytest.mark.parametrize("n", [20, 2000])
@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array([False, True]),
        np.array([2**60, 2**60 + 1]),
        pd.Series(["no", "yes"]),
        pd.Series(["b", "a"], dtype="category"),
        pd.Series([7, -3], dtype="Int64"),
        pd.Series([True, False], dtype="boolean"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back(method, n, labels):
    X, _ = base_data(n=n)
    X[:, 0] += 3 * np.sign(X[:, 0])
    y = labels.take((X[:, 0] > 0).astype(int))
    predicted = getattr(C(), method)(X, y).predict(X).tolist()
    assert predicted == y.tolist()
    assert type(predicted[0]) is type(y.tolist()[0])


def _with_int64_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def _unsorted_with_duplicates(X):
    n, d = X.shape
    columns = np.tile(np.arange(d)[::-1], 2 * n)
    return sparse.csr_matrix(
        (np.tile(X[:, ::-1] / 2, 2).ravel(), columns, 2 * d * np.arange(n + 1)), X.shape
    )


def _read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
    "int64 indices": _with_int64_indices,
    "unsorted with duplicates": _unsorted_with_duplicates,
    "read-only": _read_only,
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "unaligned": lambda X: np.frombuffer(b"-" + X.tobytes(), offset=1).reshape(X.shape),
    "big-endian": lambda X: X.astype(">f8"),
    "list": np.ndarray.tolist,
    "integers": lambda X: X.astype(np.int16),
    "float32": lambda X: X.astype(np.float32),
    "mixed frame": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: bool}),
    "polars": lambda X: pl.DataFrame(X).cast({"column_0": pl.Int32, "column_2": pl.Boolean}),
}


@MODES
@METHODS
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_model(mode, method, form):
    X, y = base_data()
    X = np.column_stack([X[:, :2].round(), X[:, 2] > 0])
    X[::7] = 0
    given = form(X)
    stored = (
        [part.copy() for part in (given.data, given.indices)] if hasattr(given, "indptr") else None
    )
    model = getattr(R(**mode), method)(given, y + 100)
    assert_same_model(model, getattr(R(**mode), method)(X, y + 100))
    assert_allclose(model.predict(given), X @ model.coef_ + model.intercept_)
    if stored:
        assert_array_equal(stored, [given.data, given.indices])


@BOTH
@MODES
@pytest.mark.parametrize("method", ["fit", "partial_fit", "predict"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array, lambda X: pd.DataFrame(X, columns=[*"abc"])]
)
def test_nan_and_infinity_are_located(Model, mode, method, value, word, form):
    X, y = base_data(Model)
    model = Model(**mode).fit(form(X), y)
    X[321, 1] = value
    arguments = (form(X),) if method == "predict" else (form(X), y)
    where = "'b'" if hasattr(form(X), "columns") else "1"
    assert_refused(model, lambda: getattr(model, method)(*arguments), f"{word} in column {where}")


@MODES
@METHODS
def test_nan_in_a_row_without_weight_is_still_refused(mode, method):
    X, y = base_data()
    X[0, 0], model = np.nan, R(**mode)
    assert_refused(model, lambda: getattr(model, method)(X, y, sample_weight=np.arange(500)), "NaN")


@METHODS
@pytest.mark.parametrize("n", [5, 5000])
def test_frames_name_their_bad_columns(method, n):
    X, y = base_data(n=n)
    frame, model = pd.DataFrame(X, columns=[*"abc"]), R()
    bad = {
        "not numbers: \\['city'\\]": frame.assign(city="Oslo"),
        "not numbers: \\['when'\\]": frame.assign(when=pd.Timestamp("2020-01-01")),
        "not numbers: \\['kind'\\]": frame.assign(kind=pd.Categorical(["x"] * n)),
        "not numbers: \\['town'\\]": pl.DataFrame({"a": X[:, 0], "town": ["Oslo"] * n}),
        "NaN in column 'age'": frame.assign(age=pd.array([None] + [1] * (n - 1), dtype="Int64")),
    }
    for match, rows in bad.items():
        assert_refused(model, lambda rows=rows: getattr(model, method)(rows, y), match)


@pytest.mark.parametrize("method", ["fit", "partial_fit", "predict"])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_indices_out_of_range(method, form, index):
    X, y = base_data()
    model, X = R().fit(X, y), form(X)
    (X.col if X.format == "coo" else X.indices)[5] = index
    assert_refused(
        model, lambda: getattr(model, method)(*(X, y)[: 1 + (method != "predict")]), "index"
    )


@BOTH
@METHODS
def test_bad_targets_and_weights(Model, method):
    X, y = base_data(Model)
    model = Model().fit(X, y)
    learn, ones = getattr(model, method), np.ones(499)
    assert_refused(
        model, lambda: learn(X, y, sample_weight=np.append(ones, -1)), "Negative.*row 499"
    )
    assert_refused(
        model, lambda: learn(X, y, sample_weight=np.append(ones, np.nan)), "NaN.*row 499"
    )
    assert_refused(model, lambda: learn(X, y, sample_weight=ones), r"shape \(499,\)")
    assert_refused(model, lambda: learn(X, y, sample_weight=["heavy"] * 500), "sample_weight")
    assert_refused(model, lambda: learn(X, y[1:]), "inconsistent numbers")
    assert_refused(model, lambda: learn(X, np.append(y[1:], np.nan)), "y contains NaN")
    assert_refused(model, lambda: learn(X, [None, *y[1:]]), "y contains NaN")
    assert_refused(model, lambda: learn(X * 1e200, y), "too large")
    other = ["a"] * 500 if Model is R else X[:, 0]
    assert_refused(model, lambda: learn(X, other), "use GDLinear")


@METHODS
@pytest.mark.parametrize(("loss", "value"), [("poisson", -1.0), ("gamma", 0.0)])
def test_targets_outside_the_domain(method, loss, value):
    model = R(loss)
    assert_refused(
        model, lambda: getattr(model, method)([[1], [2]], [1, value]), f"{loss}.*{value}"
    )


@MODES
def test_early_stopping_fits_with_a_class_of_one_row_and_zero_weights(mode):
    X, y = base_data(C)
    y[0] = 2
    weights = np.random.default_rng(0).poisson(1, 500) + (y == 2)
    model = C(early_stopping=True, random_state=0, **mode).fit(X, y, weights)
    assert len(model.classes_) == 3
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize(
    "steps",
    [{}, {"eta": 0.01}, {"eta": 0.01, "average": True}, {"eta": 0.3, "solver": "batch"}],
    ids=str,
)
@pytest.mark.parametrize(
    ("Model", "params"),
    [
        (R, {}),
        (R, {"penalty": "l1", "alpha": 0.01}),
        (R, {"loss": "quantile"}),
        (C, {}),
        (C, {"loss": "hinge"}),
    ],
)
def test_early_stopping_watches_the_real_model_and_returns_the_best(Model, params, steps):
    X, y = base_data(Model, n=160, d=40)
    y = y + np.random.default_rng(1).normal(0, 8, 160) if Model is R else y
    model = Model(early_stopping=True, record_path=True, random_state=0, **params, **steps)
    model.fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    held_out = Problem(model, X[60:], y[60:])
    held_out.l1 = held_out.l2 = 0
    losses = [
        held_out.value(*step) for step in zip(model.coef_path_, model.intercept_path_, strict=True)
    ]
    assert_allclose(model.history_["validation_loss"], losses)
    assert held_out.value(model.coef_, model.intercept_) == pytest.approx(min(losses))
    assert model.n_iter_ <= np.argmin(losses) + 6


def test_validation_rows_are_not_trained_on():
    X, y = np.eye(50), np.ones(50)
    model = R(early_stopping=True, validation_fraction=0.2, fit_intercept=False).fit(X, y)
    assert np.count_nonzero(model.coef_) == 40
    assert_allclose(model.history_["validation_loss"], 0.5)
