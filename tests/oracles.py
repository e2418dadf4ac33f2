"""The objective and its optimum, computed without any of the package's code."""

import warnings

import barrier
import numpy as np
from scipy import linalg, sparse, special
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression

REGRESSION_LOSSES = [
    "squared_error",
    "huber",
    "epsilon_insensitive",
    "squared_epsilon_insensitive",
    "quantile",
    "poisson",
    "gamma",
]
CLASSIFICATION_LOSSES = ["log_loss", "squared_error", "hinge", "squared_hinge", "modified_huber"]
KINKED = {"epsilon_insensitive", "quantile", "hinge", "perceptron"}
# Singular values of standardised columns below this share of the largest are rounding errors.
_RANK_CUT = 1e-13
# Sparse rows are made dense if there are no more rows, or columns, than this.
_DENSE_SIDE = 300


def _half_deviance(y, z):
    """Poisson's, which stays finite where exp(z) would underflow."""
    floor = np.log(np.finfo(float).tiny) / 2
    return special.kl_div(y, np.exp(np.maximum(z, floor))) + y * np.maximum(floor - z, 0)


def pointwise(loss, y, z, epsilon=0.1, quantile=0.5):
    """The value and the slope of a loss; class targets are +1 and -1."""
    r, m = z - y, y * z
    excess, short = np.maximum(abs(r) - epsilon, 0), np.maximum(1 - m, 0)
    formulas = {
        "squared_error": lambda: (r**2 / 2, r),
        "huber": lambda: (special.huber(epsilon, r), np.clip(r, -epsilon, epsilon)),
        "epsilon_insensitive": lambda: (excess, np.sign(r) * (excess > 0)),
        "squared_epsilon_insensitive": lambda: (excess**2, 2 * np.sign(r) * excess),
        "quantile": lambda: (np.maximum(-quantile * r, (1 - quantile) * r), (r > 0) - quantile),
        "poisson": lambda: (_half_deviance(y, z), np.exp(z) - y),
        "gamma": lambda: (y * np.exp(-z) - 1 + z - np.log(y), 1 - y * np.exp(-z)),
        "log_loss": lambda: (np.logaddexp(0, -m), -y * special.expit(-m)),
        "hinge": lambda: (short, -y * (m <= 1)),
        "squared_hinge": lambda: (short**2, -2 * y * short),
        "modified_huber": lambda: (np.where(m < -1, -4 * m, short**2), -2 * y * short.clip(max=2)),
        "perceptron": lambda: (np.maximum(-m, 0), -y * (m <= 0)),
    }
    return formulas[loss]()


class Problem:
    """The objective that an estimator's parameters define on some data.

    With alpha="auto" the estimator must be fitted, and the penalty is the one that it chose.
    """

    def __init__(self, estimator, X, y, weights=None):
        p = estimator.get_params()
        self.X = X.astype(float) if sparse.issparse(X) else np.asarray(X, float)
        y = np.asarray(y)
        self.s = np.ones(len(y)) if weights is None else np.asarray(weights, float)
        self.s = self.s / self.s.sum()
        self.loss, self.positive = p["loss"], p.get("positive", False)
        self.fit_intercept = p["fit_intercept"]
        self.shape = {name: p[name] for name in ("epsilon", "quantile") if name in p}
        ratio = {"l1": 1, "elasticnet": p["l1_ratio"]}.get(p["penalty"], 0)
        alpha, scale = p["alpha"], p.get("penalty_scale")
        if isinstance(alpha, str):
            alpha, scale = estimator.alpha_, estimator.penalty_scale_
        alpha = alpha if p["penalty"] else 0
        self.scale = np.ones(self.X.shape[1]) if scale is None else np.asarray(scale, float)
        self.l1, self.l2, self.softmax = alpha * ratio, alpha * (1 - ratio), False
        if not is_classifier(estimator):
            self.Y = y.reshape(len(y), -1).astype(float)
        elif y.ndim == 2:
            self.Y = 2.0 * y - 1
        else:
            classes = np.unique(y)
            self.Y = 2.0 * (y[:, None] == classes[1 if len(classes) == 2 else 0 :]) - 1
            self.softmax = self.loss == "log_loss" and len(classes) > 2

    def terms(self, Z):
        """Each row's loss, and its slopes."""
        if self.softmax:
            logs = special.log_softmax(Z, axis=1)
            return -logs[self.Y > 0], np.exp(logs) - (self.Y > 0)
        values, slopes = pointwise(self.loss, self.Y, Z, **self.shape)
        return values.sum(axis=1), slopes

    def value(self, coef, intercept):
        W = np.atleast_2d(coef)
        # Large weights on columns with large offsets cancel, and take digits with them.
        scores = self.X @ W.T.astype(np.longdouble) + intercept
        losses, V = self.terms(scores.astype(float))[0], self.scale * W
        return self.s @ losses + self.l1 * abs(V).sum() + self.l2 * (V**2).sum() / 2

    def gap(self, model):
        return self.value(model.coef_, model.intercept_) / self.value(*self.solve()) - 1

    def solve(self):
        """The optimal weights and intercepts."""
        A, mean, spread = self._standardised()
        l1, l2 = self.l1 * self.scale / spread, self.l2 * (self.scale / spread) ** 2
        ridged, free = l2 > 0, not (l1.any() or self.positive)
        if free and not sparse.issparse(A) and ridged.sum() > len(A):
            # The penalised weights lie in the span of the rows.
            Q, R = barrier.row_space(A[:, ridged] / np.sqrt(l2[ridged]))
            size = np.linalg.norm(R, axis=1) / len(A) ** 0.5 + 1
            A = np.hstack([R.T / size, A[:, ~ridged]])
            U, b = self._optimum(A, np.zeros(A.shape[1]), np.append(size**-2, l2[~ridged]))
            V = np.empty((len(U), len(l2)))
            V[:, ridged] = U[:, : len(R)] / size @ Q.T / np.sqrt(l2[ridged])
            V[:, ~ridged] = U[:, len(R) :]
        else:
            V, b = self._optimum(A, l1, l2)
        W = V / spread
        return W, b - W @ mean

    def least_norm(self):
        """The least-squares weights of least norm in the units of X, intercepts, and the rank."""
        A, mean, spread = self._standardised(dense=True)
        root, level = np.sqrt(self.s[self.s > 0])[:, None], self.s @ self.Y * self.fit_intercept
        U, values, directions = np.linalg.svd(root * A, full_matrices=False)
        rank = np.count_nonzero(values > 100 * _RANK_CUT * values[0])
        fitted = (U.T @ (root * (self.Y[self.s > 0] - level)))[:rank] / values[:rank, None]
        Q, R = barrier.row_space(directions[:rank] * np.where(spread < np.inf, spread, 0))
        W = (Q @ linalg.solve_triangular(R, fitted, trans="T")).T
        return W, level - W @ mean, rank

    def _standardised(self, dense=False):
        """The rows that have weight, each column's centre, and its spread: infinite if none."""
        X, s = self.X[self.s > 0], self.s[self.s > 0]
        if sparse.issparse(X) and (dense or min(X.shape) <= _DENSE_SIDE):
            X = X.toarray()
        mean = s @ X * self.fit_intercept
        if sparse.issparse(X):
            X = sparse.csr_array(X)
            mean *= (X != 0).sum(axis=0) > len(s) / 2
            X = X - sparse.csr_array(np.ones((len(s), 1))) @ sparse.csr_array(mean[None])
        else:
            X = X - mean
            error = s @ X * self.fit_intercept
            X, mean = X - error, mean + error
        spread = np.sqrt(s @ (X * X))
        spread[spread <= _RANK_CUT * abs(mean)] = np.inf
        return X @ sparse.diags_array(1 / spread), mean, spread

    def _optimum(self, A, l1, l2):
        """The weights and intercepts for standardised rows, given each column's penalties."""
        Y, s, d = self.Y[self.s > 0], self.s[self.s > 0], A.shape[1]
        ones, dense = np.full((len(s), 1), float(self.fit_intercept)), not sparse.issparse(A)
        A = np.hstack([A, ones]) if dense else sparse.hstack([A, ones], "csr")
        l1, l2, signed = np.append(l1, 0), np.append(l2, 0), (np.arange(d + 1) < d) & self.positive
        if self.loss == "squared_error" and dense and not (l1.any() or self.positive):
            rows = np.vstack([np.sqrt(s)[:, None] * A, np.diag(np.sqrt(l2))[l2 > 0]])
            size = np.sqrt(1 + l2)
            targets = np.pad(np.sqrt(s)[:, None] * Y, [(0, len(rows) - len(s)), (0, 0)])
            V = np.linalg.lstsq(rows / size, targets, rcond=_RANK_CUT)[0].T / size
        elif self.softmax:
            k = Y.shape[1]
            A = np.kron(np.eye(k), A) if dense else sparse.block_diag([A] * k, "csr")
            by_weight = (np.tile(part, k) for part in (l1, l2, signed))
            V = _minimum(barrier.Terms(A, Y.T.ravel(), s, "softmax", {}, *by_weight)).reshape(k, -1)
        else:
            each = (barrier.Terms(A, y, s, self.loss, self.shape, l1, l2, signed) for y in Y.T)
            V = np.array([_minimum(terms) for terms in each])
        return V[:, :-1], V[:, -1] * self.fit_intercept


def _minimum(terms):
    """Start the barrier method near the best constant."""
    A, y, s = terms[:3]

    def value(v):
        if terms.loss == "softmax":
            logs = special.log_softmax((A @ v).reshape(-1, len(s)), axis=0)
            losses = -(logs * (y.reshape(logs.shape) > 0)).sum(axis=0)
        else:
            losses = pointwise(terms.loss, y, A @ v, **terms.shape)[0]
        return s @ losses + terms.l1 @ abs(v) + terms.l2 @ v**2 / 2

    level, unit, has_intercept = 0.0, 1.0, A[0, -1] != 0
    if terms.loss in ("poisson", "gamma"):
        level = np.log(s @ y or 1.0)
    elif terms.loss != "softmax":
        level = np.median(y) * has_intercept
        unit = s @ abs(y - level) or 1.0
    v = terms.signed * 0.1 * unit / (abs(A).sum(axis=1).max() + 1 + unit * terms.l1)
    v[-1] = level * has_intercept
    return barrier.minimise(terms, v, unit, value)


def gap(model, X, y, weights=None):
    """J / J* - 1 of a fitted model."""
    return Problem(model, X, y, weights).gap(model)


def logistic_gap(model, X, y):
    """The gap to scikit-learn's Newton solver, started from the model where it fails alone."""
    problem = Problem(model, X, y)
    if not problem.scale.all():
        return problem.gap(model)
    # In these units the penalty is a plain one.
    X, coef = X / problem.scale, model.coef_ * problem.scale
    problem.X, problem.scale = X, np.ones(X.shape[1])
    found = problem.value(coef, model.intercept_)
    exact = LogisticRegression(
        C=1 / (problem.l2 * len(y)), solver="newton-cholesky", tol=1e-12, warm_start=True
    )
    with warnings.catch_warnings(action="ignore"):
        if problem.value(exact.fit(X, y).coef_, exact.intercept_) > found * (1 + 1e-9):
            exact.coef_, exact.intercept_ = coef, model.intercept_.copy()
            exact.fit(X, y)
    # Wherever it started, a zero gradient makes it the optimum.
    slopes = problem.terms(X @ exact.coef_.T + exact.intercept_)[1]
    gradient = slopes.T @ X / len(y) + problem.l2 * exact.coef_
    assert abs(gradient / np.sqrt((X**2).mean(axis=0) + 1e-300)).max() < 1e-7
    return found / problem.value(exact.coef_, exact.intercept_) - 1
