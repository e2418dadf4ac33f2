"""From what users pass to the arrays that kernels trust.

Common inputs take a short path. Anything else, and anything wrong, goes through
scikit-learn's `check_array`, so both paths raise the same errors.
"""

import functools
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from ..._data.block import NO_VECTOR, Block
from ..._data.detection import is_dask
from ..._kernels.compiler import Array
from ..._kernels.passes import find_repeats
from .targets import in_native_order

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
# Up to this many cells, converting a frame costs less than looking at its columns.
_SMALL_FRAME = 2**12
# With more columns, a table of them costs more than sorting a copy of the entries.
_MAX_TABLE = 2**24


def as_matrix(X: Any, name: str = "X", min_rows: int = 1) -> Any:
    """A contiguous float array or a sound CSR matrix; passes will notice NaN and infinity."""
    if type(X) is pd.DataFrame:
        X = _frame_values(X, name)
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype not in _FLOATS or not X.size:
        X = _converted(X, name, min_rows)
        if sparse.issparse(X):
            return X
    return X if X.flags.forc else np.array(X, order="K")


def _converted(X: Any, name: str, min_rows: int) -> Any:
    if sparse.issparse(X):
        X = _sound_sparse(X, name)
        if X.ndim == 2 and X.format == "csr" and all(X.shape):
            if X.dtype.kind in "iub":  # SciPy's astype would also copy and sort the indices.
                X = sparse.csr_array((X.data.astype(np.float64), X.indices, X.indptr), X.shape)
            if X.dtype in _FLOATS:
                return X
    elif type(X).__module__.startswith("polars.dataframe"):
        X = _frame_values(pd.DataFrame({series.name: _from_polars(series) for series in X}), name)
    return check_array(
        X, accept_sparse="csr", dtype=list(_FLOATS), ensure_all_finite=False,
        ensure_min_samples=min_rows, input_name=name,
    )  # fmt: skip


def _sound_sparse(X: Any, name: str) -> Any:
    """Check what scikit-learn does not; SciPy and the kernels would write out of bounds."""
    if X.ndim != 2:
        return X
    if X.format == "coo":
        for indices, size in zip((X.row, X.col), X.shape, strict=True):
            _check_range(indices, size, X, name)
    elif X.format in ("csr", "csc"):
        outer, inner = X.shape if X.format == "csr" else X.shape[::-1]
        starts, parts = X.indptr, (X.data, X.indices, X.indptr)
        sound = len(starts) == outer + 1 and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
        if not (sound and starts[-1] <= min(len(X.indices), len(X.data))):
            raise ValueError(
                f"The sparse matrix {name} is corrupt: its indptr does not match its entries."
            )
        _check_range(X.indices[: starts[-1]], inner, X, name)
        if X.indices.dtype != starts.dtype or not all(part.flags.c_contiguous for part in parts):
            return type(X)(tuple(map(np.array, parts)), X.shape)
    return X


def _check_range(indices: Array, size: int, X: Any, name: str) -> None:
    if len(indices) and indices.view(f"u{indices.itemsize}").max() >= size:
        bad = indices[(indices < 0) | (indices >= size)][0]
        raise ValueError(
            f"The sparse matrix {name} has the index {bad}, which is out of range for its shape "
            f"{X.shape}."
        )


def _from_polars(column: Any) -> Any:
    levels = str(column.dtype).startswith(("Categorical", "Enum"))
    return pd.Categorical(column.to_numpy()) if levels else column.to_numpy()


def _frame_values(frame: pd.DataFrame, name: str) -> Any:
    # Asking for `dtypes`, the public way, would double the time of a one-row prediction.
    if frame.size < _SMALL_FRAME and not frame._mgr.any_extension_types:
        values = frame.to_numpy()
        if values.dtype.kind in "fiub":
            return values
    kinds = list(frame.dtypes)
    dtype = np.float32 if all(kind == _FLOATS[1] for kind in kinds) else np.float64
    numeric = {
        column: kind.kind in "fiub" or (kind.kind == "O" and _holds_numbers(frame.iloc[:, i]))
        for i, (column, kind) in enumerate(zip(frame.columns, kinds, strict=True))
    }
    _refuse_text(numeric, name)
    if any(isinstance(kind, pd.SparseDtype) for kind in kinds):
        return _sparse_frame(frame)
    if all(isinstance(kind, np.dtype) and kind.kind != "O" for kind in kinds):
        return frame.to_numpy(dtype)
    return frame.astype("Float64").to_numpy(dtype, na_value=np.nan)


def _sparse_frame(frame: pd.DataFrame) -> Any:
    """Any mix of sparse and dense columns as a CSR matrix."""
    rows, values = zip(*(_entries(column) for _, column in frame.items()), strict=True)
    parts = np.concatenate(values), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    return sparse.csc_array(parts, frame.shape).tocsr()


def _entries(column: pd.Series) -> tuple[Array, Array]:
    """The rows where a column may not be zero, and its values there."""
    kind = column.dtype
    if isinstance(kind, pd.SparseDtype) and pd.notna(kind.fill_value) and kind.fill_value == 0:
        return column.array.sp_index.indices, column.array.sp_values.astype(np.float64)
    values = column.to_numpy(np.float64, na_value=np.nan)
    return np.flatnonzero(values), values[values != 0]


def _holds_numbers(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        return False  # Levels, even if they are named by numbers.
    try:
        column.astype("Float64")
    except (TypeError, ValueError):
        return False
    return True


def _refuse_text(is_numeric: dict[Any, bool], name: str) -> None:
    if others := [column for column, numeric in is_numeric.items() if not numeric]:
        raise ValueError(
            f"{name} has columns of text, dates, categories or other values that are not numbers: "
            f"{others[:10]}. Encode them first, for example with OneHotEncoder."
        )


def _without_repeats(X: Any) -> Any:
    """Sum a sparse row's repeated entries, on a copy; squared entries would be wrong."""
    block = Block(X)
    search = functools.partial(find_repeats(block.layout), block.rows, block.n_rows)
    sizes = [0, block.n_features] if block.n_features <= _MAX_TABLE else [0]
    if all(search(np.zeros(size, np.int64)) for size in sizes):
        X = sparse.csr_array(X, copy=True)
        X.sum_duplicates()
    return X


def as_parts(
    name: str, X: Any, y: Any, sample_weight: Any, min_rows: int
) -> tuple[Any, Array, Array]:
    """Training rows, their targets and their weights, which are empty if there are none."""
    X = as_matrix(X, name, min_rows)
    if type(X) is not np.ndarray and sparse.issparse(X):
        X = _without_repeats(X)
    n_rows = X.shape[0]
    y = as_targets(y, n_rows)
    return X, y, NO_VECTOR if sample_weight is None else as_weights(sample_weight, n_rows)


def as_weights(sample_weight: Any, n_rows: int) -> Array:
    """Finite, non-negative weights."""
    try:
        weights = np.asarray(sample_weight, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}.") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has the shape {weights.shape}, but X has {n_rows} rows: expected "
            f"({n_rows},)."
        )
    if n_rows and not 0 <= weights.min() <= weights.max() < np.inf:
        row = np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[0]
        kind = "Negative values" if weights[row] < 0 else "NaN and infinity"
        raise ValueError(f"{kind} are not allowed in sample_weight: row {row} has {weights[row]}.")
    return weights


def series_values(y: pd.Series) -> Array:
    """A Series as an array, in which a long run of text shares one object for each word."""
    if len(y) > 1000 and isinstance(y.dtype, pd.StringDtype | pd.CategoricalDtype):
        codes, distinct = y.factorize(use_na_sentinel=False)
        return distinct.to_numpy()[codes]
    return y.to_numpy()


def as_targets(y: Any, n_rows: int) -> Array:
    """y as an array of one or two dimensions, with as many rows as X."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if type(y) is not np.ndarray:
        y = (
            y.toarray()
            if sparse.issparse(y)
            else np.asarray(series_values(y) if isinstance(y, pd.Series) else y)
        )
    if y.ndim not in (1, 2) or (y.ndim == 2 and not y.shape[1]):
        raise ValueError(
            "y must have one value or one row of values for each row of X. Got the shape "
            f"{y.shape}."
        )
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and y has {len(y)}."
        )
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    return in_native_order(y)


def first_bad_entry(block: Block, tiles: range) -> tuple[Any, ...]:
    """A list with the column and the value of the first NaN or infinity, if there is one."""
    for start in range(tiles.start, tiles.stop, 4096):
        part = block.X[start : min(start + 4096, tiles.stop)]
        bad = np.flatnonzero(~np.isfinite(part.data if block.sparse else part))
        if len(bad) and block.sparse:
            return ([(part.indices[bad[0]], part.data[bad[0]])],)
        if len(bad):
            return ([(bad[0] % block.n_features, part.flat[bad[0]])],)
    return ([],)


def refuse_not_finite(data: Any, names: Any, name: str = "X") -> None:
    """Raise the error that names the first NaN or infinity in a data set, if it has one."""
    for column, value in data.total(first_bad_entry)[0][:1]:
        where = f"column {column}" if names is None else f"column {names[column]!r}"
        if np.isnan(value):
            raise ValueError(
                f"Input {name} contains NaN in {where}. Drop those rows, or fill them in, for "
                "example with SimpleImputer."
            ) from None
        raise ValueError(f"Input {name} contains infinity in {where}.") from None


def refuse_overflow(data: Any, names: Any, name: str = "X") -> NoReturn:
    """Say why a pass met a number that is not finite."""
    refuse_not_finite(data, names, name)
    raise ValueError(
        f"The values in {name}, y or the weights are too large: their squares overflow float64. "
        "Rescale them, or remove the outliers."
    ) from None


def feature_names(estimator: Any, X: Any) -> dict[str, Any]:
    """The attribute that fitting on X would set, if any; the estimator is not touched."""
    if type(X) is np.ndarray or sparse.issparse(X):
        return {}
    spare = object.__new__(type(estimator))
    vars(spare).update(vars(estimator))
    validate_data(spare, _header(X), skip_check_array=True, ensure_2d=False)
    names = getattr(spare, "feature_names_in_", None)
    return {} if names is None else {"feature_names_in_": names}


def _header(X: Any) -> Any:
    """Something with the column names of X that scikit-learn can read."""
    return pd.DataFrame(columns=X.columns) if is_dask(X) and hasattr(X, "columns") else X


def require_names(estimator: Any, X: Any, names: Array | None) -> None:
    """Raise or warn, as scikit-learn does, unless X has the fitted column names."""
    if names is None:
        if type(X) is np.ndarray or sparse.issparse(X):
            return
    elif type(X) is pd.DataFrame and X.columns.tolist() == names.tolist():
        return
    validate_data(estimator, _header(X), reset=False, skip_check_array=True, ensure_2d=False)


def require_width(owner: str, found: int, expected: int, name: str = "X") -> None:
    if found != expected:
        raise ValueError(
            f"{name} has {found} features, but {owner} is expecting {expected} features as input."
        )


def as_model(coef: Any, intercept: Any, shape: tuple[int, int], names: tuple[str, str]) -> Array:
    """A new model array from weights and intercepts; None stands for zeros."""
    model = np.zeros(shape)
    for value, part, name in zip(
        (coef, intercept), (model[:, :-1], model[:, -1]), names, strict=True
    ):
        if value is None:
            continue
        value = np.asarray(value, dtype=np.float64)
        if value.squeeze().shape != part.squeeze().shape:
            raise ValueError(
                f"{name} has the shape {value.shape}, but this data needs {part.shape}."
            )
        if not np.isfinite(value).all():
            raise ValueError(f"{name} must be finite, but it contains NaN or infinity.")
        part[:] = value.reshape(part.shape)
    return model
