"""Recovery from drift: the true weights change half-way through a stream."""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_gd import GDLinearRegressor, LossCurveDisplay

rng = np.random.default_rng(0)
X = rng.normal([50, 0, 1000], [10, 1, 200], (10_000, 3))
weights = np.where(np.arange(10_000)[:, None] < 5000, [0.2, -3, 0.01], [-0.1, 2, 0.01])
y = (X * weights).sum(axis=1) + rng.normal(size=10_000)

figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
for half_life in None, 1000, 200:
    model = GDLinearRegressor(half_life=half_life)
    for start in range(0, len(y), 100):
        model.partial_fit(X[start : start + 100], y[start : start + 100])
    print(f"half_life={half_life}: the last chunk's loss is {model.loss_curve_[-1]:.2f}")
    LossCurveDisplay.from_estimator(model, ax=ax, name=f"half_life={half_life}")
ax.set_title("The weights change at row 5,000; the noise alone costs 0.5")
figure.savefig("drift.png")
