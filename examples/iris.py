"""Two raw Iris columns: our classifier beside scikit-learn's, on the same objective."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import cross_val_score

from sklearn_gd import GDLinearClassifier

X, y = load_iris(return_X_y=True, as_frame=True)
X = X[["petal length (cm)", "petal width (cm)"]]
models = [
    GDLinearClassifier(alpha=1e-4),
    LogisticRegression(C=1 / (1e-4 * len(y)), max_iter=1000),
    SGDClassifier("log_loss", alpha=1e-4, random_state=0),
]

figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
for ax, model in zip(axes, models, strict=True):
    title = f"{type(model).__name__}: accuracy {cross_val_score(model, X, y).mean():.3f}"
    print(title)
    DecisionBoundaryDisplay.from_estimator(
        model.fit(X, y), X, response_method="predict", grid_resolution=300, alpha=0.25, ax=ax
    )
    ax.scatter(*X.to_numpy().T, c=y, cmap="gray", edgecolors="black", linewidths=0.5, s=20)
    ax.set_title(title)
figure.savefig("iris.png")
