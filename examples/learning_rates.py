"""Three learning rates on the loss (w + 1)^2, from w = 5."""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_gd import GDLinearRegressor

# Half the squared error of this one row is (w + 1)^2.
X, y = [[np.sqrt(2)]], [-np.sqrt(2)]
rates = {0.01: "too slow", 0.2: "about right", 0.99: "jumps from side to side"}

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), sharey=True, layout="constrained")
grid = np.linspace(-7.3, 5.3, 200)
for ax, (eta, verdict) in zip(axes, rates.items(), strict=True):
    model = GDLinearRegressor(
        solver="batch", eta=eta, fit_intercept=False, max_iter=40, tol=None, record_path=True
    ).fit(X, y, coef_init=[5.0])
    path = np.append(5.0, model.coef_path_)
    print(f"eta={eta}: w = {path[-1]:.6f} after 40 steps")
    ax.plot(grid, (grid + 1) ** 2, color="0.7")
    ax.plot(path, (path + 1) ** 2, ".-", linewidth=0.7)
    ax.set(title=f"eta = {eta}: {verdict}", xlabel="w")
axes[0].set_ylabel("$(w + 1)^2$")
figure.savefig("learning_rates.png")
