"""Start-up time, memory, threads, and growth with the size of the input."""

import operator
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
from scipy import sparse

from sklearn_gd import GDLinearClassifier, GDLinearRegressor

from .fits import synthetic
from .measure import Figure, Row, best_times, fit_times

_SCRIPT = """
from sklearn.datasets import load_iris
from {} import {} as Model
Model(alpha=1e-4).fit(*load_iris(return_X_y=True))
"""


def start_up(quick):
    def launch(module, name, **variables):
        command = [sys.executable, "-c", _SCRIPT.format(module, name)]
        subprocess.run(command, check=True, env={**os.environ, **variables})

    def cold():
        with tempfile.TemporaryDirectory() as folder:
            launch("sklearn_gd", "GDLinearClassifier", NUMBA_CACHE_DIR=folder)

    launches = [
        lambda: launch("sklearn.linear_model", "SGDClassifier"),
        lambda: launch("sklearn_gd", "GDLinearClassifier"),
        cold,
    ]
    theirs, *ours = best_times(operator.call, launches, 0 if quick else 12)
    job = "New process: import and fit Iris"
    yield Row(job, "cached kernels", ours[0], "SGDClassifier", theirs, 1 / 1.6)
    yield Row(job, "cold cache", ours[1], "SGDClassifier", theirs, 1 / 5)


def _peak(function):
    function()  # Compiling is not part of the figure.
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _hashed(n, d, per_row=50):
    rng = np.random.default_rng(0)
    words = rng.integers(d, size=200_000)[rng.zipf(1.2, n * per_row) % 200_000]
    rows = np.repeat(np.arange(n), per_row)
    X = sparse.csr_matrix((np.full(len(words), per_row**-0.5), (rows, words)), (n, d))
    scores = X @ rng.standard_normal(d)
    return X, scores - np.median(scores) + 0.3 * rng.logistic(size=n) > 0


def memory(quick):
    n = 50_000 if quick else 500_000
    X, y, labels = synthetic(n, 100)
    text, sentiment = _hashed(n, 2**16)
    classic = GDLinearClassifier(eta=1e-3, max_iter=3, tol=None)
    cases = [
        ("regressor, 100 dense columns", GDLinearRegressor(), X, y),
        ("classifier, 100 dense columns", GDLinearClassifier(alpha=1e-4), X, labels),
        ("classic classifier, 100 dense columns", classic, X, labels),
        ("classifier, CSR", GDLinearClassifier(alpha=1e-4), text, sentiment),
    ]
    for case, model, X, y in cases:
        size = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
        share = _peak(lambda model=model, X=X, y=y: model.fit(X, y)) / size
        target = "no copy" if sparse.issparse(X) else "25%"
        yield Figure("Extra peak memory, as a share of X", case, f"{share:.0%}", target)


def threads(quick):
    n = 20_000 if quick else 200_000
    for n_classes in (2, 10):
        X, _, y = synthetic(n, 100, n_classes=n_classes)
        settings = {"solver": "batch", "eta": 0.1, "max_iter": 20, "tol": None}
        one, two = fit_times([GDLinearClassifier(**settings, n_jobs=j) for j in (1, 2)], X, y)
        yield Row(
            "Full-batch passes, two threads",
            f"{n:,} x 100, {n_classes} classes",
            two,
            "one thread",
            one,
            1.6,
        )


def growth(quick):
    if quick:
        return
    cases = {
        "500,000 rows x 50": lambda: synthetic(500_000, 50)[::2],
        "5,000,000 rows x 50": lambda: synthetic(5_000_000, 50)[::2],
        "100,000 rows, 2^20 hashed columns": lambda: _hashed(100_000, 2**20),
        "100,000 rows, 2^24 hashed columns": lambda: _hashed(100_000, 2**24),
        "50,000 x 50, 100 classes": lambda: synthetic(50_000, 50, n_classes=100)[::2],
        "50,000 x 50, 1,000 classes": lambda: synthetic(50_000, 50, n_classes=1000)[::2],
    }
    for case, make in cases.items():
        X, y = make()
        model = GDLinearClassifier(alpha=1e-4)
        model.fit(X[:2000], y[:2000] % 3)  # Compiles the kernels.
        tracemalloc.start()
        start = time.perf_counter()
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        measured = f"{time.perf_counter() - start:.3g} s, {peak / 1e6:.0f} MB extra"
        yield Figure(
            "Growth of a default fit",
            case,
            measured + ("" if model.converged_ else ", not converged"),
        )
