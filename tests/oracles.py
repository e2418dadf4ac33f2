"""The objective and its optimum, computed without any of the package's code."""

import warnings

import numpy as np
from scipy import optimize, sparse, special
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
        "poisson": lambda: (special.kl_div(y, np.exp(z)), np.exp(z) - y),
        "gamma": lambda: (y * np.exp(-z) - 1 + z - np.log(y), 1 - y * np.exp(-z)),
        "log_loss": lambda: (np.logaddexp(0, -m), -y * special.expit(-m)),
        "hinge": lambda: (short, -y * (m <= 1)),
        "squared_hinge": lambda: (short**2, -2 * y * short),
        "modified_huber": lambda: (np.where(m < -1, -4 * m, short**2), -2 * y * short.clip(max=2)),
        "perceptron": lambda: (np.maximum(-m, 0), -y * (m <= 0)),
    }
    return formulas[loss]()


class Problem:
    """The objective that an estimator's parameters define on some data."""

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
        alpha = p["alpha"] if p["penalty"] else 0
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
        losses = self.terms(self.X @ W.T + intercept)[0]
        return self.s @ losses + self.l1 * abs(W).sum() + self.l2 * (W**2).sum() / 2

    def gap(self, model):
        return self.value(model.coef_, model.intercept_) / self.value(*self.solve()) - 1

    def solve(self):
        """The optimal weights and intercepts."""
        X = self.X.toarray() if sparse.issparse(self.X) else self.X
        mean = self.s @ X * self.fit_intercept
        scale = np.sqrt(self.s @ (X - mean) ** 2)
        scale[scale <= 1e-13 * abs(mean)] = np.inf
        A = np.column_stack([(X - mean) / scale, np.full(len(X), float(self.fit_intercept))])
        l1, l2 = np.append(self.l1 / scale, 0), np.append(self.l2 / scale**2, 0)
        if self.loss == "squared_error" and not self.l1 and not self.positive:
            root = np.sqrt(self.s)[:, None]
            targets = np.vstack([root * self.Y, np.zeros((len(l2), self.Y.shape[1]))])
            V = np.linalg.lstsq(np.vstack([root * A, np.diag(np.sqrt(l2))]), targets, rcond=1e-13)[
                0
            ]
        elif self.loss in KINKED:
            V = np.column_stack([self._kinked(A, y, l1, l2) for y in self.Y.T])
        else:
            V = self._smooth(A, l1, l2)
        W = V[:-1].T / scale
        return W, V[-1] - W @ mean

    def _smooth(self, A, l1, l2):
        """L-BFGS-B: on whitened columns, or with each weight split by sign for L1."""
        k, width = self.Y.shape[1], A.shape[1]
        unit = 1.0 if self.loss in ("poisson", "gamma") else max(self.Y.std(), 1e-12)
        start = np.zeros((width, k))
        if self.l1 or self.positive:
            basis = np.hstack([np.eye(width), -np.eye(width)])
            price = np.tile(l1, 2)[:, None]
            upper = np.full((2 * width, k), np.inf)
            upper[width:-1] = 0 if self.positive else np.inf
            bounds = optimize.Bounds(0, upper.ravel())
        else:
            values, vectors = np.linalg.eigh(A.T @ (self.s[:, None] * A) + np.diag(l2))
            basis = vectors[:, values > 1e-13] / np.sqrt(values[values > 1e-13])
            price, bounds = np.zeros((basis.shape[1], 1)), None
        if self.fit_intercept and self.loss in ("poisson", "gamma"):
            start[-1] = np.log(self.s @ self.Y)

        def objective(flat):
            U = unit * flat.reshape(-1, k)
            V = start + basis @ U
            losses, slopes = self.terms(A @ V)
            value = self.s @ losses + (l2 @ V**2).sum() / 2 + (price * U).sum()
            gradient = basis.T @ (A.T @ (self.s[:, None] * slopes) + l2[:, None] * V) + price
            return value, unit * gradient.ravel()

        flat = np.zeros(basis.shape[1] * k)
        first = objective(flat)[0]
        options = {"ftol": 1e-15, "gtol": 1e-11, "maxiter": 5000, "maxcor": 30}
        with np.errstate(all="ignore"):
            for _ in range(2):
                flat = optimize.minimize(
                    lambda x: tuple(part / first for part in objective(x)),
                    flat, jac=True, method="L-BFGS-B", bounds=bounds, options=options,
                ).x  # fmt: skip
        return start + basis @ (unit * flat.reshape(-1, k))

    def _kinked(self, A, y, l1, l2):
        """A primal-dual interior-point solve of: min s'e + penalty, e above each line."""
        n, width = A.shape
        if self.loss == "hinge":
            lines = [(0 * y, 0 * y), (-y, 1 + 0 * y)]
        elif self.loss == "quantile":
            q = self.shape["quantile"]
            lines = [(1 - q + 0 * y, (q - 1) * y), (-q + 0 * y, q * y)]
        else:
            e = self.shape["epsilon"]
            lines = [(0 * y, 0 * y), (1 + 0 * y, -y - e), (-1 + 0 * y, y - e)]
        # The L1 term and the sign constraints are more rows of the same form.
        wall = 1e3 * self.positive * (np.arange(width) < width - 1)
        extra = [l1, -l1 - wall, l1][: len(lines)]
        A, s = np.vstack([A, np.eye(width)]), np.append(self.s, np.full(width, 1 / n))
        slope = np.array(
            [np.append(a, n * more) for (a, _), more in zip(lines, extra, strict=True)]
        )
        offset = np.array([np.append(b, np.zeros(width)) for _, b in lines])
        s = np.maximum(s, 1e-300)
        v, top = np.zeros(width), offset.max(axis=0) + abs(offset).mean() + 1e-9
        dual = np.tile(s / len(lines), (len(lines), 1))
        for _ in range(200):
            slack = top - slope * (A @ v) - offset
            if (slack * dual).sum() < 1e-9 * (s @ abs(top)) or slack.min() <= 0:
                break
            ratio, aim = (
                dual / slack,
                0.2 * (slack * dual).sum() * s / (s.sum() * len(lines)) / slack,
            )
            mass = ratio.sum(axis=0)
            lean = (ratio * slope).sum(axis=0) / mass
            spare = aim.sum(axis=0) - s
            H = A.T @ ((ratio * (slope - lean) ** 2).sum(axis=0)[:, None] * A) + np.diag(l2)
            g = A.T @ ((aim * slope).sum(axis=0) - lean * spare) + l2 * v
            dv = -np.linalg.solve(H + np.diag(1e-13 * H.diagonal() + 1e-300), g)
            dtop = spare / mass + lean * (A @ dv)
            dslack = dtop - slope * (A @ dv)
            ddual = aim - dual - ratio * dslack
            length = 0.98 / max(1, (-dslack / slack).max(), (-ddual / dual).max())
            v, top, dual = v + length * dv, top + length * dtop, dual + length * ddual
        return v


def gap(model, X, y, weights=None):
    """J / J* - 1 of a fitted model."""
    return Problem(model, X, y, weights).gap(model)


def logistic_gap(model, X, y):
    """The gap to scikit-learn's Newton solver, started from the model where it fails alone."""
    problem = Problem(model, X, y)
    found = problem.value(model.coef_, model.intercept_)
    exact = LogisticRegression(
        C=1 / (model.alpha * len(y)), solver="newton-cholesky", tol=1e-12, warm_start=True
    )
    with warnings.catch_warnings(action="ignore"):
        if problem.value(exact.fit(X, y).coef_, exact.intercept_) > found * (1 + 1e-9):
            exact.coef_, exact.intercept_ = model.coef_.copy(), model.intercept_.copy()
            exact.fit(X, y)
    # Wherever it started, a zero gradient makes it the optimum.
    slopes = problem.terms(X @ exact.coef_.T + exact.intercept_)[1]
    gradient = slopes.T @ X / len(y) + model.alpha * exact.coef_
    assert abs(gradient / np.sqrt((X**2).mean(axis=0) + 1e-300)).max() < 1e-7
    return found / problem.value(exact.coef_, exact.intercept_) - 1
