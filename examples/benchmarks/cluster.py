"""Fits on a local Dask cluster."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import dask_ml.linear_model
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait

from sklearn_gd import GDLinearClassifier

from .fits import synthetic
from .measure import Figure, Row, best_time, objective, optimum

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
        for count in (copies // 4, copies):
            rows = dd.read_parquet([str(path) for path in sorted(Path(folder).iterdir())[:count]])
            tracemalloc.start()
            start = time.perf_counter()
            model = GDLinearClassifier().fit(rows.drop(columns="label"), rows["label"])
            seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            # Copies of a table have the optimum of the table.
            gap = objective(model, model, X, y) / optimum(model, X, y) - 1
            measured = f"{seconds:.0f} s, gap {gap:.0e}, driver peak {peak / 1e6:.0f} MB"
            case = f"{count * X.nbytes / 1e9:.1f} GB on two workers of {_WORKER_LIMIT / 1e9:.0f} GB"
            yield Figure("Dask, from Parquet", case, measured, "driver flat")


def distributed(quick):
    if quick:
        return
    X, _, y = synthetic(400_000, 200, n_classes=30)
    times = []
    for n_workers in (1, 2):
        with _cluster(n_workers) as cluster, Client(cluster) as client:
            rows = _spread(client, X, y)
            times.append(best_time(lambda rows=rows: GDLinearClassifier().fit(*rows)))
    yield Row(
        "Dask, two workers", "400,000 x 200, 30 classes", times[1], "one worker", times[0], 1.6
    )

    X, _, y = synthetic(4_000_000, 50)
    ours = GDLinearClassifier()
    best, results = optimum(ours, X, y), []
    with _cluster(2) as cluster, Client(cluster) as client:
        rows = _spread(client, X, y)
        our_time = best_time(lambda: ours.fit(*rows))
        for solver in ("lbfgs", "newton", "admm"):
            for tol in (1e-1, 1e-2, 1e-4):
                model = dask_ml.linear_model.LogisticRegression(
                    C=1 / (ours.alpha * len(y)), solver=solver, tol=tol, max_iter=20
                )
                start = time.perf_counter()
                model.fit(*rows)
                seconds, gap = time.perf_counter() - start, objective(ours, model, X, y) / best - 1
                results.append((max(gap, 1e-4), seconds, f"dask-ml {solver}", gap))
                if gap <= 1e-4:
                    break
    _, seconds, name, gap = min(results)
    our_gap = objective(ours, ours, X, y) / best - 1
    yield Row("Dask, logistic", "4,000,000 x 50", our_time, name, seconds, 3, our_gap, gap)
    del X, y
    yield from _out_of_core()
