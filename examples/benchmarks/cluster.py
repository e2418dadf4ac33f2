"""Fits on a local Dask cluster."""

import pickle
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import dask_ml.linear_model
import numpy as np
import pandas as pd
import psutil
import real_data
from distributed import Client, LocalCluster, wait

from sklearn_gd import GDLinearClassifier, GDLinearRegressor

from .fits import synthetic
from .measure import Figure, Row, fit_times, objective, optimum

_WORKER_LIMIT = 1e9


def _cluster(n_workers, **options):
    return LocalCluster(
        n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
        silence_logs=50, **options,
    )  # fmt: skip


def _spread(client, X, y, parts=8):
    """Persisted arrays, with the partitions dealt evenly to the workers."""
    workers = list(client.scheduler_info()["workers"])
    arrays = []
    for values in (X, y):
        blocks = []
        for i, part in enumerate(np.array_split(values, parts)):
            future = client.scatter(part, workers=[workers[i % len(workers)]], hash=False)
            blocks.append(da.from_delayed(future, part.shape, part.dtype))
        arrays.append(da.concatenate(blocks).persist())
    wait(arrays)
    return arrays


def _out_of_core():
    X, _, y = synthetic(100_000, 50)
    table = pd.DataFrame(X).add_prefix("x").assign(label=y)
    copies = int(4.2 * _WORKER_LIMIT / X.nbytes)
    with (
        tempfile.TemporaryDirectory() as folder,
        _cluster(2, memory_limit=_WORKER_LIMIT) as cluster,
        Client(cluster),
    ):
        for i in range(copies):
            table.to_parquet(
                Path(folder, f"{i:04}.parquet"), compression=None, use_dictionary=False
            )
        for count in (copies // 10, copies):
            rows = dd.read_parquet([str(path) for path in sorted(Path(folder).iterdir())[:count]])
            model, memory, start = (
                GDLinearClassifier(alpha=1e-4),
                [psutil.Process().memory_info().rss],
                time.perf_counter(),
            )
            with ThreadPoolExecutor(1) as pool:
                fit = pool.submit(model.fit, rows.drop(columns="label"), rows["label"])
                while not fit.done():
                    time.sleep(0.05)
                    memory.append(psutil.Process().memory_info().rss)
            seconds, peak, model = (
                time.perf_counter() - start,
                max(memory) - memory[0],
                fit.result(),
            )
            # Copies of a table have the optimum of the table.
            gap = objective(model, model, X, y) / optimum(model, X, y) - 1
            measured = f"{seconds:.0f} s, gap {gap:.0e}, driver grew by {peak / 1e6:.0f} MB"
            case = f"{count * X.nbytes / 1e9:.1f} GB on two workers of {_WORKER_LIMIT / 1e9:.0f} GB"
            yield Figure("Dask, from Parquet", case, measured, "driver flat")


def _traffic():
    """Count the rounds of a fit, and the bytes that one partition returns in each."""
    for name, model in (
        ("flights", GDLinearRegressor()),
        ("flights_late", GDLinearClassifier(alpha=1e-4)),
    ):
        for solver in ("sgd", "batch"):
            results = []

            def counting(graph, keys, results=results, **options):
                answer = dask.threaded.get(graph, keys, **options)
                results.append(len(pickle.dumps(answer)))
                return answer

            rows = [
                da.from_array(part, chunks=(50_000, *part.shape[1:]))
                for part in real_data.table(name)
            ]
            with dask.config.set(scheduler=counting):
                model.set_params(solver=solver).fit(*rows)
            measured = (
                f"{len(results)} rounds for {model.n_iter_} iterations; results of "
                f"{np.median(results):.0f} bytes, at most {max(results)}"
            )
            yield Figure("Dask traffic, 27 columns", f"{name}, {solver}", measured)


def distributed(quick):
    yield from _traffic()
    if quick:
        return
    X, _, y = synthetic(400_000, 200, n_classes=30)
    times = []
    for n_workers in (1, 2):
        with _cluster(n_workers) as cluster, Client(cluster) as client:
            rows = _spread(client, X, y)
            times += fit_times([GDLinearClassifier(alpha=1e-4)], *rows)
    yield Row(
        "Dask, two workers", "400,000 x 200, 30 classes", times[1], "one worker", times[0], 1.6
    )

    X, _, y = synthetic(4_000_000, 50)
    ours = GDLinearClassifier(alpha=1e-4)
    best, results = optimum(ours, X, y), []
    with _cluster(2) as cluster, Client(cluster) as client:
        rows = _spread(client, X, y)
        (our_time,) = fit_times([ours], *rows)
        for solver in ("newton", "lbfgs", "admm"):
            for tol in (1e-1, 1e-2, 1e-4):
                model = dask_ml.linear_model.LogisticRegression(
                    C=1 / (ours.alpha * len(y)),
                    solver=solver,
                    tol=tol,
                    max_iter=2 if solver == "admm" else 20,
                )
                start = time.perf_counter()
                model.fit(*rows)
                seconds, gap = time.perf_counter() - start, objective(ours, model, X, y) / best - 1
                results.append((max(gap, 1e-4), seconds, f"dask-ml {solver}", gap))
                if gap <= 1e-4 or (min(results)[0] <= 1e-4 and seconds > min(results)[1]):
                    break
    _, seconds, name, gap = min(results)
    our_gap = objective(ours, ours, X, y) / best - 1
    yield Row("Dask, logistic", "4,000,000 x 50", our_time, name, seconds, 3, our_gap, gap)
    del X, y
    yield from _out_of_core()
