"""Seeded random problems with the faults of real tables. `sweep.py` judges fits on them."""

from typing import NamedTuple

import numpy as np
from oracles import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from scipy import sparse
from support import C, R

# The numbers of weights at which the automatic fit changes its method.
THRESHOLDS = (128, 256, 320, 1024, 4096)
# The share of the problems that lie near a threshold. The others are small.
WIDE_SHARE = 0.04
HELD_OUT_ROWS = 200

# Least squares and the logistic loss are the defaults, and so come up more often.
_LOSSES = [
    *((R, loss) for loss in [*REGRESSION_LOSSES, "squared_error", "squared_error"]),
    *((C, loss) for loss in [*CLASSIFICATION_LOSSES, "log_loss", "log_loss"]),
]
# Up to this width, the oracle is quick on any number of dense rows.
_DENSE_WIDTH = 600


class Case(NamedTuple):
    model: object
    X: object
    y: np.ndarray
    weights: np.ndarray | None
    X_new: object
    y_new: np.ndarray
    description: str


def _pick(rng, *options):
    return options[rng.integers(len(options))]


def _numbers(rng, n, d, notes):
    """Raw numeric columns, and a signal of about unit size that they hold."""
    kind = _pick(rng, "gaussian", "gaussian", "factors", "chain", "heavy tails", "counts")
    X = rng.standard_normal((n, d))
    if kind == "factors":
        count = rng.integers(1, 6)
        factors = rng.standard_normal((n, count)) @ rng.standard_normal((count, d))
        X = _pick(rng, 1, 30) * factors + _pick(rng, 0.01, 1) * X
    elif kind == "chain":
        X = X.cumsum(axis=1)
    elif kind == "heavy tails":
        X = _pick(rng, np.exp(2 * X), rng.standard_cauchy((n, d)))
    elif kind == "counts":
        X = rng.poisson(10 ** rng.uniform(-1, 1, d), (n, d)).astype(float)
    signal = X @ (rng.standard_normal(d) * (rng.random(d) < max(10 / d, 0.02)) / (X.std(0) + 1e-3))
    notes.append(kind)
    if rng.random() < 0.5:
        X = (X + _pick(rng, 0, 3, 1000) * rng.random(d)) * 10 ** rng.uniform(-3, 3, d)
        notes.append("raw units")
    return X, signal / (signal.std() or 1.0)


def _timestamps(rng, n):
    """Whole seconds at the start and the end of events whose length matters."""
    start = 1_700_000_000 + rng.integers(_pick(rng, 86_400, 30_000_000, 300_000_000), size=n)
    length = rng.exponential(30, n).round()
    columns = [start, start + length, length][: _pick(rng, 2, 2, 3)]
    return np.column_stack(columns), length / 30 - 1


def _levels(rng, n, d, notes):
    """d one-hot columns: one factor, perhaps with a second that is crossed with it or nests it."""
    second = min(_pick(rng, 0, 3, 12), d // 3)
    first = d - second
    codes = _pick(rng, rng.integers(first, size=n), rng.zipf(1.2, n) % first)
    codes[rng.permutation(n)[:first]] = np.arange(min(first, n))
    X = sparse.eye_array(first, format="csr")[codes]
    if second:
        other = _pick(rng, codes % second, rng.integers(second, size=n))
        X = sparse.hstack([X, sparse.eye_array(second, format="csr")[other]])
    notes.append(f"{d} levels")
    return X, 0.7 * X @ rng.standard_normal(d)


def _shape(rng, outputs):
    """The numbers of rows, of columns, and of the one-hot ones among those."""
    if rng.random() >= WIDE_SHARE:
        d = int(np.exp(rng.uniform(0, np.log(60))))
        n = int(np.exp(rng.uniform(np.log(30), np.log(1500))))
        if rng.random() < 0.12:
            n, d = rng.integers(15, 50), rng.integers(40, 150)
        elif rng.random() < 0.02:
            n, d = 20_000, min(d, 8)  # Enough for a fit to start on samples.
        return n, d, int(d * rng.uniform(0.3, 0.9)) * (d > 5 and rng.random() < 0.5)
    # A threshold may count one output's weights, or those of all.
    threshold = _pick(rng, *THRESHOLDS) // _pick(rng, 1, outputs)
    d = threshold + _pick(rng, -threshold // 10, -2, -1, 0, 1, threshold // 10)
    form = _pick(rng, "levels", "levels", "few rows", "tall")
    if form == "levels":
        return int(d * rng.uniform(0.8, 4)), d, d - rng.integers(4, 12)
    if form == "tall" and d * outputs <= _DENSE_WIDTH:
        return int(d * rng.uniform(0.8, 3)), d, 0
    return rng.integers(40, 150) // outputs + 10, d, 0


def _columns(rng, n, d, n_levels, outputs, notes):
    """The rows, and a score for each output."""
    parts = []
    if n_levels:
        parts.append(_levels(rng, n, n_levels, notes))
    if d - n_levels > 3 and rng.random() < 0.3:
        parts.append(_timestamps(rng, n))
        notes.append("timestamps")
    X, signal = _numbers(rng, n, d - sum(part.shape[1] for part, _ in parts), notes)
    if rng.random() < 0.15:
        X[rng.integers(n - HELD_OUT_ROWS, size=_pick(rng, 1, 3)), 0] = 999_999
        notes.append("outliers in X")
    if X.shape[1] > 2 and rng.random() < 0.25:
        # Powers of two keep the copies exact.
        X[:, -1] = X[:, rng.integers(2)] * _pick(rng, 1, -1, 1024)
        notes.append("duplicate")
    if X.shape[1] > 3 and rng.random() < 0.1:
        X[:, -2] = _pick(rng, 0, 1, 0.1, 2024)
        notes.append("constant")
    parts.append((X, signal))
    signals = np.column_stack([signal for _, signal in parts])
    mixture = rng.uniform(0.5, 1.5, (len(parts), outputs)) * rng.choice([-1, 1], outputs)
    return sparse.hstack([sparse.csr_array(X) for X, _ in parts], "csr"), signals @ mixture


def _real_targets(rng, loss, scores, notes):
    if loss == "poisson":
        y = rng.poisson(np.exp(scores.clip(-4, 4) + _pick(rng, -2, 0, 3))).astype(float)
        y[0] += 1
    elif loss == "gamma":
        y = rng.gamma(3, np.exp(scores.clip(-4, 4))) * _pick(rng, 1, 1000)
    else:
        noise = _pick(rng, rng.standard_normal(scores.shape), rng.standard_t(2, scores.shape))
        y = (scores + _pick(rng, 0.01, 0.3, 1) * noise + _pick(rng, 0, 100)) * _pick(rng, 1, 1, 1e3)
    if rng.random() < 0.15:
        y[1] = 1e4 if loss in ("poisson", "gamma") else _pick(rng, 1e4, 999_999_999)
        notes.append("outlier in y")
    return y[:, 0] if y.shape[1] == 1 else y


def _labels(rng, scores, notes):
    scores, k = _pick(rng, 1, 1, 5) * scores + _pick(rng, 0, 0, -3), scores.shape[1]
    if k > 2:
        y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        y[:k] = np.arange(k)
        return y
    y = (scores + rng.logistic(size=scores.shape) > 0).astype(int)
    y[0], y[1] = 0, 1
    if k == 2:
        notes.append("multilabel")
    return y[:, 0] if k == 1 else y


def _parameters(rng, Model, loss, d):
    params = {"solver": _pick(rng, "sgd", "batch"), "alpha": 0.0}
    if rng.random() >= (0.4 if Model is R else 0.1):
        params["penalty"] = _pick(rng, "l2", "l2", "l1", "elasticnet")
        params["alpha"] = float(f"{10 ** rng.uniform(-6, 0):.0e}")
        if rng.random() < 0.25:
            exempt = rng.random(d) < _pick(rng, 0, min(0.2, 3 / d))
            params["penalty_scale"] = np.where(exempt, 0, 10 ** rng.uniform(-2, 2, d))
    if rng.random() < 0.15:
        params["fit_intercept"] = False
    if Model is R and rng.random() < 0.12:
        params["positive"] = True
    if loss == "quantile":
        params["quantile"] = _pick(rng, 0.5, 0.1, 0.95)
    if loss == "huber" or loss.endswith("insensitive"):
        params["epsilon"] = _pick(rng, 0.1, 1.35)
    return params


def draw(seed):
    """The problem of one seed, with more rows from the same source."""
    rng, notes = np.random.default_rng(seed), []
    Model, loss = _pick(rng, *_LOSSES)
    outputs = _pick(rng, 1, 1, 1, 1, 1, 2, 3, 4)
    n, d, n_levels = _shape(rng, outputs)
    X, scores = _columns(rng, n + HELD_OUT_ROWS, d, n_levels, outputs, notes)
    y = _real_targets(rng, loss, scores, notes) if Model is R else _labels(rng, scores, notes)
    params, weights = _parameters(rng, Model, loss, d), None
    if rng.random() < 0.3:
        weights = _pick(rng, rng.lognormal(0, 1.5, n), rng.integers(0, 4, n).astype(float))
        weights[: outputs + 1] = 1.0  # These rows hold one of each class.
        notes.append("weights")
    if min(n, n_levels) <= _DENSE_WIDTH // 3 and rng.random() < 0.65:
        X = X.toarray()
    shown = (f"{k}={'...' if np.ndim(v) else repr(v)}" for k, v in params.items())
    description = (
        f"{'R' if Model is R else 'C'}({loss!r}, {', '.join(shown)}) on {n} x {d} "
        f"{'sparse' if sparse.issparse(X) else 'dense'}, {outputs} outputs: {', '.join(notes)}"
    )
    return Case(Model(loss, **params), X[:n], y[:n], weights, X[n:], y[n:], description)
