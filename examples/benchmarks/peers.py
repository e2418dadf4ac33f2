"""The other solvers of each objective, as functions from a tolerance to an estimator."""

import glum
import sklearnex.linear_model as intel
import snapml
from scipy import sparse
from sklearn import linear_model as sk
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC, LinearSVR


def _and_scaled(peers, X):
    """Each peer after a scaler, whose time counts; then each on the raw columns."""
    if sparse.issparse(X):
        return peers
    scaled = {
        f"scaler + {name}": lambda tol, make=make: make_pipeline(StandardScaler(), make(tol))
        for name, make in peers.items()
    }
    return {**scaled, **peers}


def logistic(X, n_classes, alpha=1e-4):
    n, d = X.shape
    C, dense = 1 / (alpha * n), not sparse.issparse(X)

    def solver(name, library=sk, max_iter=1000):
        return lambda tol: library.LogisticRegression(C=C, solver=name, tol=tol, max_iter=max_iter)

    exact, iterative = {}, {"lbfgs": solver("lbfgs"), "intelex lbfgs": solver("lbfgs", intel)}
    iterative["newton-cg"] = solver("newton-cg")
    if dense and d * n_classes < 3000:
        exact["newton-cholesky"] = solver("newton-cholesky", max_iter=100)
    if n_classes == 2:
        if dense:
            exact["glum"] = lambda tol: glum.GeneralizedLinearRegressor(
                family="binomial", alpha=alpha, l1_ratio=0, gradient_tol=tol
            )
        iterative["liblinear"] = solver("liblinear")
        iterative["Snap ML"] = lambda tol: snapml.LogisticRegression(
            regularizer=1 / C, fit_intercept=True, tol=tol, n_jobs=2, max_iter=200
        )
    for name in ("sag", "saga"):
        iterative[name] = solver(name, max_iter=30)
    iterative["SGDClassifier"] = lambda tol: sk.SGDClassifier(
        "log_loss", alpha=alpha, tol=tol, max_iter=20
    )
    if d * n_classes > 3000:
        return iterative  # Pixels and tf-idf are on one scale already.
    return {**exact, **_and_scaled(iterative, X)}


def least_squares(X):
    tiny = 1e-8  # Enough for Cholesky to survive singular columns.
    exact = {
        "intelex LinearRegression": lambda tol: intel.LinearRegression(),
        "intelex Ridge": lambda tol: intel.Ridge(alpha=tiny),
        "Ridge cholesky": lambda tol: sk.Ridge(alpha=tiny, solver="cholesky"),
        "LinearRegression": lambda tol: sk.LinearRegression(),
        "glum": lambda tol: glum.GeneralizedLinearRegressor(
            alpha=tiny, l1_ratio=0, gradient_tol=tol
        ),
    }
    iterative = {
        "Ridge lsqr": lambda tol: sk.Ridge(alpha=tiny, solver="lsqr", tol=tol),
        "Ridge sparse_cg": lambda tol: sk.Ridge(alpha=tiny, solver="sparse_cg", tol=tol),
        "Snap ML": lambda tol: snapml.LinearRegression(
            regularizer=1e-3, fit_intercept=True, tol=tol, n_jobs=2, max_iter=100
        ),
        "SGDRegressor": lambda tol: sk.SGDRegressor(alpha=0, tol=tol, max_iter=20),
    }
    return {**exact, **_and_scaled(iterative, X)}


def for_loss(ours, X):
    """scikit-learn's solvers for the loss and the penalty of `ours`."""
    p, n = ours.get_params(), X.shape[0]
    loss, alpha = p["loss"], p["alpha"]
    ratio = {"l1": 1.0, "elasticnet": p["l1_ratio"]}.get(p["penalty"], 0.0)
    C, peers = 1 / (alpha * n or 1e-12), {}
    if p.get("positive"):
        return {
            "LinearRegression": lambda tol: sk.LinearRegression(positive=True),
            "Ridge lbfgs": lambda tol: sk.Ridge(1e-8, positive=True, tol=tol),
        }
    if loss == "squared_error" and "class_weight" in p:
        return {"RidgeClassifier": lambda tol: sk.RidgeClassifier(alpha * n, tol=tol)}
    if loss == "squared_error":
        return {
            f"ElasticNet{' with Gram' * gram}": lambda tol, gram=gram: sk.ElasticNet(
                alpha, l1_ratio=ratio, tol=tol, precompute=gram
            )
            for gram in ([False] if sparse.issparse(X) else [True, False])
        }
    if loss in ("poisson", "gamma"):
        glm = sk.PoissonRegressor if loss == "poisson" else sk.GammaRegressor
        return {
            name: lambda tol, name=name: glm(alpha=alpha, solver=name, tol=tol, max_iter=1000)
            for name in ("newton-cholesky", "lbfgs")
        }
    if loss == "quantile":
        return {
            "QuantileRegressor": lambda tol: sk.QuantileRegressor(alpha=alpha, solver="highs-ipm")
        }
    if loss == "log_loss":
        for name in ["liblinear", "saga"] if ratio == 1 else ["saga"]:
            peers[name] = lambda tol, name=name: sk.LogisticRegression(
                C=C, l1_ratio=ratio, solver=name, tol=tol, intercept_scaling=10
            )
        return peers
    if loss.endswith("hinge"):
        peers["LinearSVC"] = lambda tol: LinearSVC(loss=loss, C=C, tol=tol)
    if loss.endswith("insensitive"):
        peers["LinearSVR"] = lambda tol: LinearSVR(loss=loss, C=C, tol=tol, epsilon=p["epsilon"])
    sgd = sk.SGDClassifier if "class_weight" in p else sk.SGDRegressor
    peers[sgd.__name__] = lambda tol: sgd(
        loss, alpha=alpha, tol=tol, learning_rate="adaptive", eta0=0.01
    )
    return peers
