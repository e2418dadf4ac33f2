"""Callbacks, progress lines and plots."""

import inspect

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Problem
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import BOTH, MODES, C, R, assert_same_model, base_data, stream

from sklearn_gd import DescentPathDisplay, LossCurveDisplay


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


class StopAfter(FitCallback):
    def __init__(self, count):
        self.count, self.seen, self.torn_down = count, [], False

    def teardown(self, estimator, context):
        self.torn_down = True

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        if context.task_name == "iteration":
            self.seen.append(fitted_estimator.coef_)
        return len(self.seen) == self.count


@MODES
def test_a_callback_reads_the_weights_and_stops_the_fit(mode):
    X, y = base_data(C)
    callback = StopAfter(3)
    model = C(**mode).set_callbacks(callback).fit(X, y)
    assert (model.n_iter_, model.converged_, callback.torn_down) == (3, False, True)
    assert_array_equal(callback.seen, C(record_path=True, **mode).fit(X, y).coef_path_[:3])
    assert_array_equal(model.coef_, callback.seen[-1])


@MODES
@pytest.mark.parametrize("nested", [False, True])
def test_scoring_monitor(mode, nested):
    X, y = base_data(C)
    # The name of the first parameter differs between releases of scikit-learn.
    monitor = ScoringMonitor(
        **{next(iter(inspect.signature(ScoringMonitor).parameters)): "accuracy"}
    )
    model = C(**mode).set_callbacks(monitor)
    fitted = (make_pipeline(StandardScaler(), model) if nested else model).fit(X, y)
    logs = monitor.get_logs()
    log = logs.data_as_pandas if hasattr(logs, "data_as_pandas") else logs.train_scores_as_pandas
    scores = log.loc[log["task_name"] == "iteration", "accuracy"]
    assert len(scores) == model.n_iter_
    assert scores.iloc[-1] == fitted.score(X, y)


@pytest.mark.parametrize("nested", [False, True])
def test_progress_bar(nested, capsys):
    X, y = base_data(C)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), C()), {"gdlinearclassifier__alpha": [0.1]}, cv=2
    )
    watched = (
        (search if nested else C()).set_callbacks(ProgressBar(max_propagation_depth=None)).fit(X, y)
    )
    output = capsys.readouterr().out
    assert "100%" in output
    assert ("GridSearchCV" if nested else "GDLinearClassifier") in output
    assert watched.score(X, y) > 0.8


@BOTH
@pytest.mark.parametrize("params", [{}, {"eta": 0.01}], ids=str)
def test_verbose_prints_each_iteration_and_changes_nothing(Model, params, capsys):
    X, y = base_data(Model)
    model = Model(verbose=1, random_state=0, **params).fit(X, y)
    *lines, last = capsys.readouterr().out.splitlines()
    assert_allclose([float(line.split()[3]) for line in lines], model.loss_curve_, rtol=1e-7)
    assert last.startswith(f"Stopped after {model.n_iter_} iterations: the ")
    assert_same_model(model, Model(random_state=0, **params).fit(X, y), 1e-13)


def test_loss_curves_share_axes():
    X, y = base_data(C)
    watched, plain = (
        C().fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:]),
        make_pipeline(C(eta=0.01)).fit(X, y),
    )
    first = LossCurveDisplay.from_estimator(watched, name="auto")
    second = LossCurveDisplay.from_estimator(plain, ax=first.ax_, name="classic")
    assert_array_equal(first.validation_line_.get_ydata(), watched.history_["validation_loss"])
    assert_array_equal(second.line_.get_ydata(), plain[-1].loss_curve_)
    assert [text.get_text() for text in first.ax_.get_legend().get_texts()] == [
        "auto, training",
        "auto, validation",
        "classic",
    ]
    streamed = LossCurveDisplay.from_estimator(stream(C(), X, y, 200))
    assert_array_equal(streamed.line_.get_xdata(), [200, 400, 500])


def test_descent_path_lies_on_the_objective():
    X, y = base_data(C, n_classes=3)
    frame = pd.DataFrame(X, columns=[*"abc"])
    model = C(solver="batch", eta=0.5, alpha=0.1, record_path=True).fit(frame, y)
    display = DescentPathDisplay.from_estimator(
        model, frame, y, parameters=((1, "b"), (2, "intercept"))
    )
    assert_array_equal(
        display.path,
        [[0, 0], *zip(model.coef_path_[:, 1, 1], model.intercept_path_[:, 2], strict=True)],
    )
    coef, intercept = model.coef_.copy(), model.intercept_.copy()
    coef[1, 1], intercept[2] = display.grid[0][7], display.grid[1][40]
    assert display.objective[40, 7] == pytest.approx(Problem(model, X, y).value(coef, intercept))
    assert display.ax_.get_xlabel() == "weight of column b, output 1"


def test_displays_explain_what_they_need():
    X, y = base_data()
    with pytest.raises(ValueError, match="record_path=True"):
        DescentPathDisplay.from_estimator(R().fit(X, y), X, y)
    pipeline = make_pipeline(StandardScaler(), R(record_path=True)).fit(X, y)
    for parameters in (0, 0), (0, "z"), (0, (1, 0)):
        with pytest.raises(ValueError, match="parameter"):
            DescentPathDisplay.from_estimator(pipeline, X, y, parameters=parameters)
    with pytest.raises(TypeError, match="StandardScaler"):
        LossCurveDisplay.from_estimator(pipeline[:1])
    assert np.isfinite(DescentPathDisplay.from_estimator(pipeline, X, y).objective).all()
