"""Data and estimators that many tests share."""

import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_gd import GDLinearClassifier, GDLinearRegressor

R, C = GDLinearRegressor, GDLinearClassifier
BOTH = pytest.mark.parametrize("Model", [R, C])
SOLVERS = pytest.mark.parametrize("solver", ["sgd", "batch"])
_CLASSIC = {"eta": 0.02, "max_iter": 20, "tol": None, "shuffle": False}
_MODES = {
    "auto-sgd": {},
    "auto-batch": {"solver": "batch"},
    "classic-sgd": _CLASSIC,
    "classic-batch": {**_CLASSIC, "solver": "batch"},
}
MODES = pytest.mark.parametrize("mode", _MODES.values(), ids=_MODES)
POSIX = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or limits")
METHODS = pytest.mark.parametrize("method", ["fit", "partial_fit"])


def base_data(Model=R, n=500, d=3, n_classes=2, seed=0):
    """Standard normal columns, with a noisy linear target or labels from a logistic model."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    scores = X @ np.resize([1.5, -2, 0.5], d)
    if Model is R:
        return X, scores + 0.1 * rng.standard_normal(n)
    if n_classes == 2:
        return X, (scores + rng.logistic(size=n) > 0).astype(int)
    scores = X @ rng.standard_normal((d, n_classes))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def in_domain(loss, y):
    return np.exp(y / (2 * y.std())) if loss in ("poisson", "gamma") else y


def stream(model, X, y, size, weights=None, **first):
    for start in range(0, X.shape[0], size):
        rows = slice(start, start + size)
        own = None if weights is None else weights[rows]
        model.partial_fit(X[rows], y[rows], sample_weight=own, **first)
    return model


def flat(model):
    return np.append(model.coef_, model.intercept_)


def assert_same_model(one, other, tol=1e-9):
    assert_allclose(flat(one), flat(other), rtol=tol, atol=tol * abs(flat(other)).max())


def assert_refused(model, call, match, error=ValueError):
    """The call raises, and leaves every attribute of the model as it was."""
    before = pickle.dumps(model)
    with pytest.raises(error, match=match):
        call()
    assert pickle.dumps(model) == before


def run(script, cwd=Path(__file__).parent, **variables):
    """What a script prints in a new interpreter, with more environment variables."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=cwd,
        text=True,
        capture_output=True,
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        timeout=400,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
