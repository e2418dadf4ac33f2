"""Less usual containers, and inputs that ask for an absurd model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from support import METHODS, POSIX, C, R, assert_refused, base_data, run


@pytest.mark.parametrize("n", [40, 2000])
@pytest.mark.parametrize("mixed", [False, True])
def test_sparse_dummies(n, mixed):
    X, y = base_data(n=n)
    frame = pd.get_dummies(pd.Series(np.arange(n) % 7), prefix="level", sparse=True)
    if mixed:
        ones = pd.arrays.SparseArray(np.where(X[:, 1] > 0, 1.0, X[:, 1]), fill_value=1.0)
        frame = frame.assign(x=X[:, 0], ones=ones, whole=pd.array(np.arange(n) % 3, "Int64"))
    dense = np.column_stack([np.asarray(column, float) for _, column in frame.items()])
    expected = Ridge(0.1 * n).fit(dense, y).predict(dense)
    assert_allclose(R(alpha=0.1).fit(frame, y).predict(frame), expected, atol=1e-6)


def test_a_sparse_column_whose_gaps_are_missing_values():
    frame, model = pd.DataFrame({"a": pd.arrays.SparseArray([1.0, np.nan, 2.0])}), R()
    assert_refused(model, lambda: model.fit(frame, [1, 2, 3]), "NaN in column 'a'")


@METHODS
@pytest.mark.parametrize("dtype", [">i4", ">f8", ">U1"])
def test_big_endian_data(method, dtype):
    X, y = base_data(C, n=2000, n_classes=3)
    model, native = (
        getattr(C(), method)(*own) for own in [(X.astype(">f8"), y.astype(dtype)), (X, y)]
    )
    assert_array_equal(model.predict(X), native.predict(X).astype(dtype))
    assert model.score(X, y.astype(dtype)) == native.score(X, y)


@METHODS
@pytest.mark.parametrize("n", [10, 5000])
def test_unordered_categories_are_not_numbers(method, n):
    X, y = base_data(n=n)
    frame, model = pd.DataFrame({"x": X[:, 0], "zone": np.arange(n) % 3}), R()
    train = getattr(model, method)
    polar = pl.DataFrame({"zone": pl.Series(list(map(str, frame.zone)), dtype=pl.Categorical)})
    for levels in frame.astype({"zone": "category"}), polar:
        assert_refused(model, lambda own=levels: train(own, y), "'zone'.*OneHotEncoder")
    ranks = frame.astype({"zone": pd.CategoricalDtype(range(3), ordered=True)})
    assert_allclose(train(ranks, y).coef_, R().fit(frame, y).coef_)


@METHODS
def test_a_label_for_nearly_every_row(method):
    X, model = base_data(n=3000)[0], C()
    # The suite turns warnings into errors, so this also shows that it comes before the work.
    call = getattr(model, method)
    assert_refused(model, lambda: call(X, np.arange(3000) % 2900), "unique classes", UserWarning)


@POSIX
def test_a_model_too_large_for_memory():
    script = """
        import resource
        import numpy as np
        from scipy import sparse
        from support import C, R, assert_refused

        resource.setrlimit(resource.RLIMIT_AS, (6 * 2**30, 6 * 2**30))
        for model, width, size in (C(), 2**22, "12.5 GiB"), (R(), 2**30, "8.0 GiB"):
            # Unsorted, so that the search for repeated entries runs too.
            parts = np.ones(2400), np.tile([width - 1, 0], 1200), np.arange(0, 2401, 2)
            X, y = sparse.csr_array(parts, (1200, width)), np.arange(1200) % 400
            for train in model.fit, model.partial_fit:
                assert_refused(model, lambda: train(X, y), "too large.*" + size)
    """
    run(script, OPENBLAS_NUM_THREADS=1)
