"""The same estimators on a local cluster of two worker processes."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Problem, gap
from scipy import sparse
from support import BOTH, C, R, assert_refused, assert_same_model, base_data

UNEVEN = (1, 0, 299, 0, 1700)


@pytest.fixture(scope="module", autouse=True)
def client():
    # Port 0 is any free one; two test processes would collide on the default.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def spread(*arrays, chunks=UNEVEN):
    return [da.from_array(array, chunks=(chunks, *array.shape[1:])) for array in arrays]


def sorted_rows(Model, n_classes=2):
    X, y = base_data(Model, n=2000, d=5, n_classes=n_classes)
    order = np.argsort(y)
    return (X * (X > -0.5))[order] * [1, 100, 1e-2, 1, 1] + [0, 0, 0, 1e6, 0], y[order]


@pytest.mark.parametrize(("Model", "n_classes"), [(R, 0), (C, 2), (C, 3)])
@pytest.mark.parametrize("variant", ["plain", "weights", "l1", "sparse"])
def test_the_in_memory_optimum(Model, n_classes, variant):
    X, y = sorted_rows(Model, n_classes)
    weights = np.arange(2000.0) % 3 if variant == "weights" else None
    rows, targets = spread(X, y)
    if variant == "sparse":
        rows = rows.map_blocks(sparse.csr_matrix, meta=sparse.csr_matrix((0, 0)))
    model = Model(penalty="l1", alpha=0.02) if variant == "l1" else Model()
    model.fit(rows, targets, None if weights is None else spread(weights)[0])
    assert gap(model, X, y, weights) <= 1e-6
    assert variant != "l1" or (model.coef_ == 0).any()


def test_frames_of_unknown_length_with_text_labels():
    X, y = sorted_rows(C, 3)
    table = pd.DataFrame(X, columns=[*"abcde"]).assign(
        label=np.array(["x", "y", "z"])[y], w=1.0 + y
    )
    rows = dd.from_pandas(table, npartitions=12).query("a > 0")
    table, model = table.query("a > 0"), C(class_weight="balanced")
    features, local = rows[[*"abcde"]], table[[*"abcde"]]
    model.fit(features, rows["label"], rows["w"])
    assert_same_model(
        model, C(class_weight="balanced").fit(local, table["label"], table["w"]), 1e-6
    )
    assert_array_equal(model.predict(features).compute(), model.predict(local))
    assert model.score(features, rows["label"], rows["w"]) == pytest.approx(
        model.score(local, table["label"], table["w"])
    )
    assert_refused(model, lambda: model.predict(rows[[*"bacde"]]), "same order")
    recut = rows["label"].repartition(npartitions=3)
    assert model.score(features, recut) == pytest.approx(model.score(local, table["label"]))


@BOTH
def test_predictions_are_lazy(Model):
    X, y = sorted_rows(Model, 3)
    y = np.column_stack([y, y**2]) if Model is R else y
    rows, targets = da.from_array(X, chunks=(700, 2)), da.from_array(y, chunks=300)
    model = Model().fit(rows, targets)
    for method in ["predict"] + ["predict_proba", "decision_function"] * (Model is C):
        lazy, expected = getattr(model, method)(rows), getattr(model, method)(X)
        assert isinstance(lazy, da.Array)
        assert lazy.shape == expected.shape
        assert_allclose(lazy.compute(), expected)
    assert model.score(rows, y) == pytest.approx(model.score(X, y))


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_sgd_samples_from_every_partition_on_local_threads():
    X, y = base_data(C, n=240_000, d=30)
    X, y = X[np.argsort(y)], np.sort(y)
    with dask.config.set(scheduler="threads"):
        model = C(record_path=True).fit(*spread(X, y, chunks=10_000))
    sampled = np.flatnonzero(model.history_["rows_per_step"] < len(y))
    early = model.coef_path_[sampled[-1]], model.intercept_path_[sampled[-1]]
    assert Problem(model, X, y).value(*early) < 1.05 * model.loss_curve_[-1]
    assert gap(model, X, y) <= 1e-6


def test_classic_batch_is_the_same_update_and_classic_sgd_is_refused():
    X, y = base_data(C, n=2000)
    params = {"solver": "batch", "optimizer": "momentum", "max_iter": 5, "tol": None}
    model = C(**params).fit(*spread(X, y))
    assert_same_model(model, C(**params).fit(X, y), 1e-12)
    assert_refused(
        model.set_params(solver="sgd"), lambda: model.fit(*spread(X, y)), "use solver='batch'"
    )


def test_early_stopping():
    X, y = base_data(C, n=2000)
    model = C(early_stopping=True, random_state=0).fit(*spread(X, y))
    assert 0.2 < model.history_["validation_loss"].min() < 0.55


def test_bad_partitions_leave_the_model_as_it_was():
    X, y = base_data(n=2000)
    model = R().fit(X, y)
    rows, targets = spread(X, y)
    assert_refused(model, lambda: model.fit(rows, targets[1:]), "do not line up")
    assert_refused(
        model,
        lambda: model.fit(rows[targets > 0], targets[targets > 1]),
        "do not line up",
    )
    X[1500, 2] = np.nan
    assert_refused(model, lambda: model.fit(*spread(X, y)), "NaN in column 2")


def test_a_worker_that_dies_during_the_fit(tmp_path):
    X, y = sorted_rows(C)
    rows, targets = spread(X, y, chunks=500)
    folder, driver = str(tmp_path), os.getpid()

    def fragile(block):
        # The tenth read, in the third pass, kills the worker that makes it.
        for count in range(10):
            try:
                os.mkdir(os.path.join(folder, str(count)))
            except FileExistsError:
                continue
            if count == 9 and os.getpid() != driver:
                os._exit(1)
            break
        return block

    model = C().fit(rows.map_blocks(fragile, meta=X[:0]), targets)
    assert len(os.listdir(folder)) == 10
    assert_same_model(model, C().fit(rows, targets), 1e-12)
