"""X, y and weights stay paired, however Dask came by them."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from support import R, assert_refused

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(600, 4)), columns=["a", "b", "noise", "unused"])
TABLE = TABLE.assign(y=3 * TABLE.a - 2 * TABLE.b, key=RNG.integers(12, size=600))
# Only the right weights drop the rows on which z is wrong.
TABLE = TABLE.assign(w=1.0 * (TABLE.noise > 0), z=TABLE.y + 50 * (TABLE.noise <= 0))
LOOKUP = pd.DataFrame({"key": range(12), "extra": np.arange(12.0)})
AB = ["a", "b"]


def lookup():
    return dd.from_pandas(LOOKUP, npartitions=3)


OPERATIONS = {
    "set_index": lambda f: f.set_index("key"),
    "merge": lambda f: f.merge(lookup(), on="key", broadcast=False),
    "shuffle": lambda f: f.shuffle("key"),
    "sort_values": lambda f: f.sort_values("key"),
    "filter": lambda f: f.shuffle("key").query("unused > -1").dropna()[lambda g: g.a < 2],
    "size": lambda f: f.repartition(partition_size="20kB"),
    "sample": lambda f: f.shuffle("key").sample(frac=0.8),
    "drop_duplicates": lambda f: f.drop_duplicates("a", split_out=3),
    "concat": lambda f: dd.concat([f.shuffle("key"), f.sort_values("key")]),
}


@pytest.fixture(scope="module", params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        with dask.config.set(scheduler="threads", num_workers=4):
            yield
        return
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster, Client(cluster):
        yield


@pytest.fixture
def frame():
    return dd.from_pandas(TABLE, npartitions=4)


@pytest.fixture
def parquet(tmp_path):
    dd.from_pandas(TABLE, npartitions=10).to_parquet(tmp_path)
    return dd.read_parquet(tmp_path)


def assert_right(model):
    assert_allclose(model.coef_, [3, -2], atol=1e-9)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_columns_of_one_frame(scheduler, frame, operation):
    f = operation(frame)
    model = R().fit(f[AB], f.z + 0, f.w)
    assert_right(model)
    assert model.score(f[AB], f.z, f.w) == pytest.approx(1)


@pytest.mark.parametrize("operation", ["set_index", "merge"])
def test_a_shuffle_that_dask_would_split(scheduler, frame, operation):
    f = OPERATIONS[operation](frame)
    assert_right(R().fit(f.map_partitions(lambda part: part[AB]), f.y))
    assert_right(R().fit(f[AB], f.y, np.ones(600)))


def test_validation_data(scheduler, frame):
    f = frame.shuffle("key")
    model = R().fit(TABLE[AB], TABLE.y, X_val=f[AB], y_val=f.y)
    assert model.history_["validation_loss"].iloc[-1] < 1e-18


def test_early_stopping_holds_out_the_same_rows_after_any_shuffle(frame):
    shuffled = [own.shuffle("key") for own in (frame, dd.from_pandas(TABLE[::-1], 4, sort=False))]
    one, two = (R(early_stopping=True, random_state=0).fit(f[AB], f.z) for f in shuffled)
    assert_array_equal(one.coef_, two.coef_)


def test_arrays_that_were_shuffled_apart(scheduler, frame):
    f, model = frame.set_index("key"), R()
    for y in f.y.values, f.y:
        assert_refused(model, lambda y=y: model.fit(f[AB].values, y), "different orders.*persist")
    both = f[[*AB, "y"]].values
    assert_right(model.fit(both[:, :2], both[:, 2]))
    f = f.persist()
    assert_right(model.fit(f[AB].values, f.y.values))


def test_an_index_in_another_order_is_refused(frame):
    model, y = R(), frame.y.map_partitions(lambda part: part[::-1])
    assert_refused(model, lambda: model.fit(frame[AB], y), "different orders")


@pytest.mark.parametrize("operation", ["set_index", "merge", "filter", None])
def test_parquet_loads_only_the_columns_used(parquet, operation, monkeypatch):
    import pyarrow.parquet

    read, real = set(), pyarrow.parquet.ParquetFile.read

    def spy(self, columns=None, **options):
        read.update(columns or TABLE.columns)
        return real(self, columns, **options)

    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "read", spy)
    change = {**OPERATIONS, "filter": lambda f: f[f.key > 2], None: lambda f: f}[operation]
    f = change(parquet)
    with dask.config.set({"scheduler": "sync", "dataframe.shuffle.method": "disk"}):
        assert_right(R().fit(f[AB], f.y))
    assert {"a", "b", "y"} <= read & set(TABLE) <= {"a", "b", "y", "key"}


def test_collections_that_are_cut_differently(scheduler, parquet, frame):
    assert_right(R().fit(parquet[AB].persist(), parquet.y.persist()))
    wide = parquet.drop(columns="y").persist()
    assert_allclose(R().fit(wide, parquet.y.persist()).predict(wide).compute(), TABLE.y, atol=1e-9)
    # As many partitions as X, but of other lengths.
    y = frame.y.repartition(divisions=(0, 1, 100, 590, 599))
    assert_right(R().fit(frame[AB], y))
    assert_right(R().fit(frame[AB], TABLE.z.to_numpy(), da.from_array(TABLE.w.values, chunks=77)))


def test_one_weight_for_all_rows(frame):
    for X in frame[AB], da.from_array(TABLE[AB].to_numpy(), chunks=200):
        for weight in 2.0, frame.w.max():
            assert_right(R().fit(X, frame.y, weight))


def test_unknown_column_chunks():
    rows = da.from_array(TABLE[[*AB, "noise"]].to_numpy(), chunks=(200, 2))
    X = rows[:, da.from_array(np.array([True, True, False]), chunks=2)]
    model = R().fit(X, TABLE.y)
    assert_allclose(model.predict(X).compute(), TABLE.y, atol=1e-9)
    assert np.isnan(X.shape[1])


@pytest.mark.parametrize("lazy", [False, True])
def test_xarray(lazy):
    X, y = xarray.DataArray(TABLE[AB].to_numpy()), xarray.DataArray(TABLE.y.to_numpy())
    X, y = (X.chunk(200), y.chunk(150)) if lazy else (X, y)
    predictions = R().fit(X, y).predict(X)
    assert isinstance(predictions, da.Array) == lazy
    assert_allclose(predictions, TABLE.y, atol=1e-9)
