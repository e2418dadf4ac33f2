"""What callbacks are given: metadata, and whole estimators."""

import copy

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import cross_validate
from sklearn.utils import estimator_html_repr
from support import BOTH, MODES, C, assert_refused, base_data

ROUTES = pytest.mark.skipif(
    sklearn.__version__.startswith("1.9."), reason="callbacks are routed to from 1.10 on"
)


class Keep(FitCallback):
    def __init__(self):
        self.models = []

    def on_fit_task_begin(self, estimator, context, *, fitted_estimator=None):
        if fitted_estimator is not None:
            assert_array_equal(fitted_estimator.loss_curve_, self.models[-1].loss_curve_)

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.models.append(fitted_estimator)


@BOTH
@MODES
def test_the_fitted_estimator_is_whole(Model, mode):
    X, y = base_data(Model)
    callback = Keep()
    final = Model(record_path=True, **mode).set_callbacks(callback).fit(X, y)
    model = callback.models[0].set_callbacks()
    assert {name for name in dir(final) if name.endswith("_")} <= set(dir(model))
    assert "coef_" in estimator_html_repr(model)
    assert (model.n_iter_, len(model.history_)) == (1, 1)
    assert_array_equal(model.coef_path_, final.coef_path_[:1])
    before = model.set_params(record_path=False).score(X, y)
    assert copy.copy(model).partial_fit(X, y).score(X, y) > before - 0.05
    if Model is C:
        assert model.partial_fit(X, y + 1).coef_.shape == (3, 3)


@pytest.mark.parametrize("routing", [False, True])
def test_an_unknown_keyword_is_refused(routing):
    model = C()
    with sklearn.config_context(enable_metadata_routing=routing):
        assert_refused(model, lambda: model.fit(*base_data(C), wieght=1), "wieght", TypeError)


@sklearn.config_context(enable_metadata_routing=True)
def test_weights_that_no_callback_wants():
    X, y = base_data(C)
    weights = np.arange(500.0)
    watched = C().set_callbacks(Keep()).fit(X, y, weights)
    assert_allclose(watched.coef_, C().fit(X, y, weights).coef_)
    watched.set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
    cross_validate(watched, X, y, params={"w": weights}, cv=2, error_score="raise")


@ROUTES
@pytest.mark.parametrize("model", [C(), LogisticRegression(solver="lbfgs")], ids=str)
@sklearn.config_context(enable_metadata_routing=True)
def test_scoring_monitor_gets_weights_and_validation_rows(model):
    (X, y), (X_val, y_val) = base_data(C), base_data(C, seed=1)
    weights, others = np.arange(500.0), np.arange(500.0) % 7
    monitor = ScoringMonitor(
        scoring_train=make_scorer(accuracy_score).set_score_request(sample_weight=True),
        scoring_val=make_scorer(accuracy_score).set_score_request(sample_weight="others"),
    )
    model.set_callbacks(monitor)
    model.fit(X, y, sample_weight=weights, X_val=X_val, y_val=y_val, others=others)
    logs = monitor.get_logs()
    assert logs.train_scores[0]["score"] == pytest.approx(model.score(X, y, weights))
    assert logs.val_scores[0]["score"] == pytest.approx(model.score(X_val, y_val, others))
    assert len(logs.val_scores) == len(logs.train_scores) > 2
