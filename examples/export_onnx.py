"""Export a fitted model to ONNX, and check the outputs. Needs skl2onnx and onnxruntime.

Registering skl2onnx's linear converter for another class gives wrong binary
probabilities. So the weights go into the scikit-learn model that predicts the same way.
"""

import numpy as np
import onnxruntime
import skl2onnx
from sklearn.base import is_classifier
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.svm import LinearSVC

from sklearn_gd import GDLinearClassifier


def to_onnx(model):
    """For regressors and one-label classifiers; only "log_loss" gives probabilities."""
    if is_classifier(model):
        twin = LogisticRegression() if model.loss == "log_loss" else LinearSVC()
        twin.classes_ = model.classes_
    else:
        twin = PoissonRegressor() if model.loss in ("poisson", "gamma") else LinearRegression()
        twin.fit(np.eye(2, model.n_features_in_), [1.0, 1.0])  # The converter reads the link.
    twin.coef_, twin.intercept_ = model.coef_, model.intercept_
    options = {"zipmap": False} if isinstance(twin, LogisticRegression) else None
    return skl2onnx.to_onnx(twin, np.zeros((1, model.n_features_in_), np.float32), options=options)


if __name__ == "__main__":
    X, y = load_breast_cancer(return_X_y=True)
    model = GDLinearClassifier().fit(X, y)
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    labels, probabilities = session.run(None, {"X": X.astype(np.float32)})
    print(f"same labels: {(labels == model.predict(X)).all()}")
    print(
        "largest difference in probability: "
        f"{abs(probabilities - model.predict_proba(X)).max():.1e}"
    )
