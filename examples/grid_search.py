"""A grid search over eta, with rates that diverge, beside the untuned default."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_gd import GDLinearRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)
rates = np.logspace(-4.5, 0, 19)
model = GDLinearRegressor(max_iter=30, tol=None, random_state=0)
search = GridSearchCV(Pipeline([("scale", StandardScaler()), ("gd", model)]), {"gd__eta": rates})
# A rate that diverges raises DivergenceError; the search warns, scores it NaN and goes on.
with warnings.catch_warnings(action="ignore"):
    scores = search.fit(X, y).cv_results_["mean_test_score"]
default, diverged = cross_val_score(GDLinearRegressor(), X, y).mean(), rates[np.isnan(scores)]
print(f"best eta {search.best_params_['gd__eta']:.2g}: R2 {search.best_score_:.3f}")
print(
    f"eta from {diverged.min():.2g} up diverged; the default, on raw columns, has R2 {default:.3f}"
)

figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
ax.semilogx(rates, scores, "o-", label="30 classic epochs, scaled columns")
ax.axhline(default, color="tab:green", linestyle="--", label="default settings, raw columns")
ax.axvspan(diverged.min(), rates.max(), color="tab:red", alpha=0.15, label="DivergenceError")
ax.set(xlabel="eta", ylabel="Cross-validated R²", ylim=(0, 0.55), title="Diabetes")
ax.legend(loc="lower center")
figure.savefig("grid_search.png")
