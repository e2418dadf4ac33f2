"""Threads, forks and signals."""

import copy
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import POSIX, C, R, base_data, flat, run
from threadpoolctl import threadpool_info

from sklearn_gd._data.threads import thread_map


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
        scaled = C(penalty="elasticnet", penalty_scale=np.arange(wide.shape[1]) % 3, **brief)
        scaled.partial_fit(wide, y).set_params(eta=0.01).fit(wide, y)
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


def test_overlapping_fits_leave_the_limits_as_they_were():
    script = """
        import os, threading
        from threadpoolctl import threadpool_info, threadpool_limits
        from sklearn_gd._data.threads import serial_blas

        def limits():
            return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

        def fit(started, finish):
            with serial_blas():
                started.set()
                finish.wait()

        def set_on_a_thread(count):
            thread = threading.Thread(target=threadpool_limits, args=[count])
            thread.start(), thread.join()

        set_on_a_thread(3)
        fits = []
        for _ in range(2):
            started, finish = threading.Event(), threading.Event()
            fits.append((threading.Thread(target=fit, args=[started, finish]), finish))
            fits[-1][0].start(), started.wait()
        assert limits() == {1}
        if hasattr(os, "fork"):
            if not os.fork():
                restored = limits()
                set_on_a_thread(2)
                os._exit((restored, limits()) != ({3}, {2}))
            print("child", os.wait()[1])
        for thread, finish in fits:
            finish.set(), thread.join()
        assert limits() == {3}
        with serial_blas():
            pass
        set_on_a_thread(2)  # No thread has kept the right to set limits to itself.
        assert limits() == {2}
    """
    assert run(script).split()[1:] in ([], ["0"])


@POSIX
def test_fork_while_another_thread_compiles_or_learns():
    script = """
        import os, signal, threading, time
        from numba.core.compiler_lock import global_compiler_lock
        from sklearn_gd._estimators.locks import updating
        from support import R, base_data

        model, started, forked = R(), threading.Event(), threading.Event()

        def learn():
            with updating(model):
                with global_compiler_lock:
                    started.set(), time.sleep(0.2)
                forked.wait()

        threading.Thread(target=learn).start(), started.wait()
        if not os.fork():
            signal.alarm(200)
            os._exit(model.partial_fit(*base_data()).n_iter_ - 1)
        forked.set()
        print(os.wait()[1])
    """
    assert run(script).strip() == "0"


def test_every_chunk_counts_when_threads_share_a_model():
    X, y = base_data(n=40_000, d=20)
    model = R()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.partial_fit, np.split(X, 200), np.split(y, 200)))
    assert copy.deepcopy(model).n_iter_ == 200
    assert_allclose(flat(model), np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0], atol=1e-9)


def test_a_fit_on_a_thread_that_outlives_the_main_one():
    script = """
        import threading
        from support import R, base_data

        def fit():
            threading.main_thread().join()
            print(R(n_jobs=2).fit(*base_data(n=100_000, d=30)).coef_[:2].round(1))

        threading.Thread(target=fit).start()
    """
    assert "[ 1.5 -2. ]" in run(script)


@pytest.mark.parametrize(("allowed", "n_jobs"), [(1, -1), (2, -2), (1, -5)])
def test_negative_n_jobs_counts_the_allowed_cores(allowed, n_jobs, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", str(allowed))
    assert joblib.effective_n_jobs(n_jobs) == 1

    def pause(_):
        threading.Event().wait(0.002)
        return threading.get_ident()

    assert set(thread_map(pause, range(20), n_jobs)) == {threading.get_ident()}


def test_an_error_on_a_pooled_thread_reaches_the_caller():
    caller, both = threading.get_ident(), threading.Barrier(2, timeout=60)

    def fail_elsewhere(_):
        both.wait()
        return 1 / (threading.get_ident() == caller)

    with pytest.raises(ZeroDivisionError):
        thread_map(fail_elsewhere, range(2), 2)


@POSIX
def test_ctrl_c_stops_an_endless_fit_and_changes_nothing():
    script = """
        import os, pickle, signal, threading
        from support import C, base_data

        signal.signal(signal.SIGINT, signal.default_int_handler)
        X, y = base_data(C, n=50_000, d=50)
        # An automatic fit ends at the limit of rounding, so it must be a long one.
        automatic = {"loss": "hinge", "penalty": "l1"}
        for params in {"eta": 0.01}, {"eta": 0.01, "solver": "batch", "n_jobs": 2}, automatic:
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
