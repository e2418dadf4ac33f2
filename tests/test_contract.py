"""scikit-learn's estimator contract."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from support import BOTH, MODES, C, R, assert_same_model, base_data

ESTIMATORS = [
    Model(solver=solver, optimizer=optimizer)
    for Model in (R, C)
    for solver in ("sgd", "batch")
    for optimizer in ("auto", "plain")
]


def excused(model):
    if (model.solver, model.optimizer) != ("sgd", "plain"):
        return {}
    reason = "One step with weight 2 is not two steps, and the rows come in another order."
    return {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }


# The classic mode rightly warns on the raw columns of these checks.
@pytest.mark.filterwarnings("ignore:.*eta=.* is probably too")
@estimator_checks.parametrize_with_checks(
    ESTIMATORS, expected_failed_checks=excused, xfail_strict=True
)
def test_estimator_checks(estimator, check):
    check(estimator)


@BOTH
def test_column_names(Model):
    estimator_checks.check_dataframe_column_names_consistency(Model.__name__, Model())


def test_balanced_class_weight():
    estimator_checks.check_class_weight_balanced_linear_classifier("GDLinearClassifier", C())


def test_grid_search_over_eta_survives_a_rate_that_diverges():
    X, y = base_data()
    pipeline = make_pipeline(StandardScaler(), R(random_state=0))
    search = GridSearchCV(pipeline, {"gdlinearregressor__eta": [1e-3, 1e-2, 10.0]}, n_jobs=2)
    with (
        pytest.warns(UserWarning, match="non-finite"),
        pytest.warns(FitFailedWarning, match="DivergenceError"),
    ):
        search.fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, False, True]
    assert search.best_score_ > 0.99


@BOTH
def test_metadata_routing(Model):
    X, y = base_data(Model)
    weights, train = np.arange(500.0), np.arange(400)
    with sklearn.config_context(enable_metadata_routing=True):
        model = Model().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        result = cross_validate(
            make_pipeline(model), X, y, params={"sample_weight": weights},
            cv=[(train, np.arange(400, 500))], return_estimator=True,
        )  # fmt: skip
    assert_same_model(result["estimator"][0][-1], Model().fit(X[train], y[train], weights[train]))


@BOTH
@MODES
def test_clone_pickle_and_history(Model, mode):
    X, y = base_data(Model)
    model = Model(record_path=True, **mode).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert len(model.history_) == len(model.loss_curve_) == len(model.coef_path_) == model.n_iter_
    assert_array_equal(model.coef_path_[-1], model.coef_)
    assert_array_equal(model.intercept_path_[-1], model.intercept_)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    assert not hasattr(clone(model), "loss_curve_")
    assert not hasattr(model.set_params(record_path=False).fit(X, y), "coef_path_")


def test_a_subclass_may_take_other_parameters():
    class Ridge(R):
        def __init__(self, strength=1.0):
            super().__init__(alpha=strength)
            self.strength = strength

    X, y = base_data()
    assert_same_model(clone(Ridge(2.0)).fit(X, y), R(alpha=2.0).fit(X, y))


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "perceptron", "squared_error"])
def test_probabilities_exist_only_where_they_mean_something(loss):
    assert not hasattr(C(loss), "predict_proba")
    assert not hasattr(C(loss), "predict_log_proba")


@pytest.mark.parametrize("n_classes", [2, 4])
def test_modified_huber_probabilities_are_scikit_learns(n_classes):
    X, y = base_data(C, n_classes=n_classes)
    ours, theirs = (
        C("modified_huber").fit(X, y),
        sklearn.linear_model.SGDClassifier("modified_huber").fit(X, y),
    )
    theirs.coef_, theirs.intercept_ = ours.coef_, ours.intercept_
    np.testing.assert_allclose(ours.predict_proba(5 * X), theirs.predict_proba(5 * X), atol=1e-12)
