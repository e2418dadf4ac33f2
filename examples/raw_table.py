"""Diamond prices from raw columns: our defaults beside SGDRegressor's."""

import matplotlib.pyplot as plt
import real_data
from sklearn.linear_model import SGDRegressor

from sklearn_gd import GDLinearRegressor

X, y = real_data.frame("diamonds")

figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, model in zip(axes, [GDLinearRegressor(), SGDRegressor(random_state=0)], strict=True):
    score = model.fit(X, y).score(X, y)
    title = f"{type(model).__name__}, raw columns: R2 = {score:{'.3f' if score > -10 else '.1e'}}"
    print(title)
    ax.scatter(y[::10], model.predict(X[::10]), s=4, alpha=0.3)
    ax.plot([0, y.max()], [0, y.max()], color="0.2", linewidth=1, label="perfect")
    ax.set(title=title, xlabel="Price ($)", ylabel="Predicted price ($)")
    ax.legend()
figure.savefig("raw_table.png")
