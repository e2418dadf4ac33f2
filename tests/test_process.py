"""Caches, threads, forks and signals."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from support import C, base_data, flat
from threadpoolctl import threadpool_info

import sklearn_gd

TESTS = Path(__file__).parent
POSIX = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def run(script, cwd=TESTS, **variables):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], cwd=cwd, text=True, capture_output=True,
        env={**os.environ, **{name: str(value) for name, value in variables.items()}}, timeout=400,
    )  # fmt: skip
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def copy(tmp_path):
    """A folder with a copy of the package, and no cache."""
    source = Path(sklearn_gd.__file__).parent
    shutil.copytree(source, tmp_path / "sklearn_gd", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


ONE_STEP = """
    from sklearn_gd import GDLinearRegressor
    print("coef", GDLinearRegressor(eta=1.0, tol=None, max_iter=1).fit([[0.5]], [4.0]).coef_)
"""


def test_kernels_are_cached_and_never_stale(copy):
    options = {"NUMBA_DEBUG_CACHE": 1, "NUMBA_CACHE_DIR": copy / "cache"}
    assert "data saved" in run(ONE_STEP, copy, **options)
    second = run(ONE_STEP, copy, **options)
    assert "data saved" not in second
    assert "coef [2.]" in second
    losses = copy / "sklearn_gd" / "_kernels" / "losses.py"
    losses.write_text(
        losses.read_text().replace("(z - y), z - y, 1.0", "(z - y), (z - y) / 2, 1.0")
    )
    assert "coef [1.]" in run(ONE_STEP, copy, **options)


def test_no_writable_folder(copy):
    # Files in the place of folders stop even root from writing.
    blocked = copy / "sklearn_gd" / "_kernels" / "__pycache__"
    blocked.touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)
    assert "coef [2.]" in run(ONE_STEP, copy, **places)
    assert not list(copy.rglob("*.nbi"))


def test_parallel_grid_search_on_a_cold_cache(tmp_path):
    script = """
        from sklearn.model_selection import GridSearchCV
        from support import R, base_data
        for n_jobs in (2, 1):
            model = R(random_state=0, tol=None, max_iter=5)
            search = GridSearchCV(model, {"eta": [1e-3, 1e-2]}, n_jobs=n_jobs)
            print(search.fit(*base_data()).cv_results_["mean_test_score"].tolist())
    """
    parallel, serial = run(script, NUMBA_CACHE_DIR=tmp_path).splitlines()
    assert parallel == serial
    assert "nan" not in serial


def test_kernels_stay_in_bounds(tmp_path):
    script = """
        import numpy as np
        from scipy import sparse
        from sklearn_gd._kernels.products import gather_rows
        from support import C, R, base_data

        rest = np.ones((1, 3)), np.ones((0, 0)), np.ones((1, 4))
        try:
            gather_rows("C_float64")(np.ones((2, 3)), np.array([2]), *rest)
        except IndexError:
            print("checking")
        X, y = base_data(C, n=267, d=11, n_classes=3)
        X[abs(X) < 0.8] = 0
        weights, brief = np.arange(267) % 3, {"max_iter": 3, "tol": None}
        wide = sparse.random(267, 9000, 0.003, format="csr", random_state=0)
        for rows in X, np.asfortranarray(X), sparse.csr_array(X), wide:
            C(**brief).fit(rows, y, weights).partial_fit(rows[:5], y[:5]).predict_proba(rows)
            lazy = C(optimizer="adam", batch_size=5, average=True, penalty="l1", **brief)
            lazy.fit(rows, y, weights).partial_fit(rows[:7], y[:7] + 1).predict(rows[:1])
        C(eta=0.01, **brief).fit(X, y)
        C(solver="batch", eta=0.01, penalty="l1", **brief).fit(X, y)
        C(penalty="l1", **brief).fit(X, y).partial_fit(X, y)
        C().partial_fit(wide, y).fit(np.tile(X, (40, 9)), np.tile(y, 40))
        C("hinge", **brief).fit(wide, y).partial_fit(wide, y)
        C().partial_fit(sparse.hstack([wide] * 15, format="csr"), y)
        R().fit(np.asfortranarray(X), X[:, :2], weights)
    """
    assert "checking" in run(script, NUMBA_BOUNDSCHECK=1, NUMBA_CACHE_DIR=tmp_path)


def test_the_vector_operations_mean_what_their_python_twins_say():
    script = """
        from support import C, base_data, flat
        print(flat(C().fit(*base_data(C, n=70, d=11, n_classes=3))).round(6).tolist())
    """
    assert run(script, NUMBA_DISABLE_JIT=1) == run(script)


def large_fit(seed):
    return flat(C(n_jobs=2).fit(*base_data(C, n=100_000, d=30, seed=seed)))


def test_fits_from_several_threads():
    limits = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(large_fit, range(4))), list(map(large_fit, range(4))))
    assert threadpool_info() == limits


@POSIX
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_after_a_fit():
    expected = large_fit(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(large_fit, [0]).get(120), expected)


@POSIX
def test_ctrl_c_stops_an_endless_fit_and_changes_nothing():
    script = """
        import os, pickle, signal, threading
        from support import C, base_data

        signal.signal(signal.SIGINT, signal.default_int_handler)
        X, y = base_data(C, n=50_000, d=50)
        for params in {"eta": 0.01}, {"eta": 0.01, "solver": "batch", "n_jobs": 2}, {}:
            model = C(max_iter=2, tol=None, **params).fit(X, y).set_params(max_iter=10**9)
            before = pickle.dumps(model)
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                model.fit(X, y)
            except KeyboardInterrupt:
                print(pickle.dumps(model) == before)
    """
    assert run(script).split() == ["True"] * 3


def test_extras_are_imported_only_when_needed_and_named_when_missing():
    script = """
        import sys
        from support import R, base_data
        from sklearn_gd import LossCurveDisplay

        model = R().fit(*base_data())
        print([name for name in ("dask", "matplotlib") if name in sys.modules])
        sys.modules["matplotlib"] = None
        try:
            LossCurveDisplay.from_estimator(model)
        except ImportError as error:
            print(error)
    """
    imported, message = run(script).splitlines()
    assert imported == "[]"
    assert "[plot]" in message
