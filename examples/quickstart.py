"""A line, a Pipeline, a grid search and a stream."""

import numpy as np
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_gd import GDLinearClassifier, GDLinearRegressor

print("1. The line y = 2x + 3 (the first run also compiles the kernels)")
rng = np.random.default_rng(0)
x = rng.random((100, 1))
y = 2 * x[:, 0] + 3 + rng.normal(0, 0.1, 100)
for model in GDLinearRegressor(), GDLinearRegressor(solver="batch", eta=0.5):
    model.fit(x, y)
    print(f"   {model}: y = {model.coef_[0]:.3f}x + {model.intercept_:.3f}, {model.n_iter_} steps")

print("2. Iris in a Pipeline: cross-validated accuracy")
X, y = load_iris(return_X_y=True)
for model in GDLinearClassifier(), LogisticRegression(), SGDClassifier(random_state=0):
    accuracy = cross_val_score(make_pipeline(StandardScaler(), model), X, y).mean()
    print(f"   {type(model).__name__}: {accuracy:.3f}")

print("3. A grid search over eta, with 20 epochs each")
pipeline = make_pipeline(
    StandardScaler(), GDLinearClassifier(max_iter=20, tol=None, random_state=0)
)
search = GridSearchCV(pipeline, {"gdlinearclassifier__eta": [1e-4, 1e-3, 1e-2, 1e-1]}).fit(X, y)
print(f"   best eta: {search.best_estimator_[-1].eta}, accuracy {search.best_score_:.3f}")

print("4. Raw diabetes columns, streamed once in chunks of 20")
X, y = load_diabetes(return_X_y=True, scaled=False)
model = GDLinearRegressor()
for start in range(0, len(y), 20):
    model.partial_fit(X[start : start + 20], y[start : start + 20])
print(
    f"   R2 {model.score(X, y):.4f}; a full fit has {GDLinearRegressor().fit(X, y).score(X, y):.4f}"
)
