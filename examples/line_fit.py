"""The line y = 2x + 3, learned by "sgd" and by "batch" at the same rate."""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_gd import DescentPathDisplay, GDLinearRegressor, LossCurveDisplay

rng = np.random.RandomState(0)
X = rng.rand(100, 1)
y = 2 * X[:, 0] + 3 + 0.1 * rng.randn(100)

figure, (data, paths, curves) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
data.scatter(X, y, s=10, color="0.6")
for solver, iterations in ("batch", 900), ("sgd", 10):
    model = GDLinearRegressor(
        solver=solver, eta=0.1, max_iter=iterations, tol=None, record_path=True, random_state=0
    ).fit(X, y)
    print(f"{solver}: y = {model.coef_[0]:.3f}x + {model.intercept_:.3f} after {iterations} passes")
    data.plot([0, 1], model.predict([[0], [1]]), label=solver)
    DescentPathDisplay.from_estimator(model, X, y, ax=paths, name=solver)
    LossCurveDisplay.from_estimator(model, ax=curves, name=solver)
data.set(title="The fitted lines", xlabel="x", ylabel="y")
data.legend()
paths.set(title="One point for each pass over the rows")
curves.set(title='"sgd" takes 100 steps in each pass', xscale="log")
figure.savefig("line_fit.png")
