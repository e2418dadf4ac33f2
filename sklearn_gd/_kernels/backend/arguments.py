"""The annotations of a kernel's arguments, which carry their Numba types."""

from typing import Annotated, Any

from numba import types
from numpy.typing import NDArray

Array = NDArray[Any]


def _read_only(dtype: Any, ndim: int, order: Any = "C") -> Any:
    """The array type that accepts both writable and read-only arguments."""
    return types.Array(dtype, ndim, order, readonly=True)


Int = Annotated[int, types.int64]
Real = Annotated[float, types.float64]
Flag = Annotated[bool, types.boolean]
Indices = Annotated[Array, _read_only(types.int64, 1)]
Vector = Annotated[Array, _read_only(types.float64, 1)]
Matrix = Annotated[Array, _read_only(types.float64, 2)]
Stack = Annotated[Array, _read_only(types.float64, 3)]
OutIndices = Annotated[Array, types.int64[::1]]
OutShortIndices = Annotated[Array, types.int32[::1]]
OutVector = Annotated[Array, types.float64[::1]]
OutMatrix = Annotated[Array, types.float64[:, ::1]]
OutStack = Annotated[Array, types.float64[:, :, ::1]]
# A dense array, or the (data, indices, indptr) of a CSR matrix: the layout decides.
Rows = Annotated[Any, None]


def rows_type(layout: str) -> Any:
    """Translate a layout such as "C_float64" or "csr_float32_uint32"."""
    order, *dtypes = layout.split("_")
    values, *index = (getattr(types, name) for name in dtypes)
    if order == "csr":
        return types.Tuple([_read_only(dtype, 1) for dtype in (values, *index, *index)])
    return _read_only(values, 2, order)
