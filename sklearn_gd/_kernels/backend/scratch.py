"""Scratch arrays, cut from one `spare` vector that the caller of a kernel allocates.

Kernels do no reference counting, whose atomic steps cost more than learning from a row.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from .arguments import Array
from .jit import compiled_as, helper, inline


def _view_type(spare: Any, shape: Any, size: Any) -> Any:
    return spare.copy(ndim=len(shape))(spare, shape, size)


def _build_view(context: Any, builder: Any, kinds: Any, spare: Any, shape: Any, size: Any) -> Any:
    source = context.make_array(kinds[0])(context, builder, spare)
    view = context.make_array(_view_type(*kinds).return_type)(context, builder)
    strides = [context.get_constant(types.intp, 8)]
    for length in cgutils.unpack_tuple(builder, shape)[:0:-1]:
        strides.insert(0, builder.mul(length, strides[0]))
    view.data, view.itemsize, view.nitems = source.data, strides[-1], size
    view.shape, view.strides = shape, cgutils.pack_array(builder, strides)
    return view._getvalue()


@compiled_as(_view_type, _build_view)
def _view(spare: Array, shape: tuple[int, ...], size: int) -> Array:
    return spare[:size].reshape(shape)


@inline
def carve(spare: Array, shape: tuple[Any, ...]) -> tuple[Array, Array]:
    """An array of any contents, and the rest of `spare`."""
    size = 1
    for length in shape:
        size *= length
    if size > len(spare):
        raise MemoryError("A kernel was given too little scratch space.")
    return _view(spare, shape, size), spare[size:]


@helper
def copy(source: Array, out: Array) -> None:
    """out[...] = source, for contiguous arrays of one size. Numba's own would allocate."""
    for p in range(out.size):
        out.flat[p] = source.flat[p]
