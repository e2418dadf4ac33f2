"""The tools that people put around a linear model give what they give around an exact one."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import shap
from export_onnx import to_onnx
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import HalvingGridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import BOTH, C, R, base_data

WRAPPERS = {
    "columns": lambda model: make_pipeline(
        make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough"), model
    ),
    "target": lambda model: TransformedTargetRegressor(
        model, func=np.arcsinh, inverse_func=np.sinh
    ),
    "elimination": lambda model: RFE(model, n_features_to_select=2),
    "bagging": lambda model: BaggingRegressor(model, 3, random_state=0),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_regression_wrappers(wrap):
    X, y = base_data()
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(kind=np.arange(500) % 3)
    ours, theirs = (wrap(model).fit(frame, y).predict(frame) for model in (R(), LinearRegression()))
    assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    "wrap", [CalibratedClassifierCV, lambda model: BaggingClassifier(model, 3, random_state=0)]
)
def test_classification_wrappers(wrap):
    X, y = base_data(C, n_classes=3)
    models = C(alpha=0), LogisticRegression(C=np.inf, tol=1e-10)
    assert_allclose(*(wrap(model).fit(X, y).predict_proba(X) for model in models), atol=1e-4)


def test_select_from_model_keeps_the_non_zeros():
    X, y = base_data(d=6)
    ours, theirs = (
        SelectFromModel(model).fit(X, y) for model in (R(penalty="l1", alpha=0.7), Lasso(0.7))
    )
    assert_array_equal(ours.get_support(), theirs.get_support())
    assert ours.get_support().sum() == 4


def test_halving_search():
    search = HalvingGridSearchCV(R(), {"alpha": [1e-3, 1, 10]}, random_state=0).fit(*base_data())
    assert search.best_params_ == {"alpha": 1e-3}
    assert_allclose(search.best_estimator_.coef_, Ridge(0.5).fit(*base_data()).coef_)


@BOTH
def test_shap(Model):
    X, y = base_data(Model, n=100)
    model = Model().fit(X, y)
    assert_allclose(shap.Explainer(model, X)(X).values, (X - X.mean(axis=0)) * model.coef_)


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [(C(), 2), (C(), 3), (C("hinge"), 2), (R(), 0), (R("poisson"), 0)],
    ids=str,
)
def test_onnx_gives_the_same_outputs(model, n_classes):
    X, y = base_data(type(model), n_classes=n_classes)
    model.fit(X, abs(y))
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    outputs = session.run(None, {"X": X.astype(np.float32)})
    assert_allclose(outputs[0].ravel(), model.predict(X), atol=1e-5)
    if hasattr(model, "predict_proba"):
        assert_allclose(outputs[1], model.predict_proba(X), atol=1e-5)
