"""Eight float64 numbers at a time, prefetching, and counting bits.

LLVM vectorises a plain loop in strides of up to 32 and finishes it one number at a
time, which is all of a typical row. These operations mask the last stride instead.
LLVM lowers them to whatever the processor has. Each has a plain Python twin, which
states its meaning and runs when compilation is turned off.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from .arguments import Array
from .jit import compiled_as

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def whole_vectors(count: int) -> int:
    """`count` rounded up to a multiple of LANES."""
    return (count + LANES - 1) // LANES * LANES


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("sklearn_gd.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_vector = _VectorType()


def _call(builder: Any, name: str, result: Any, *values: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **flags)


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, LANES)(None))


def _locate(context: Any, builder: Any, kind: Any, array: Any, i: Any, j: Any, count: Any) -> Any:
    """A pointer to the vector at array[i, j], and the mask of its first `count` lanes."""
    view = context.make_array(kind)(context, builder, array)
    full = builder.icmp_signed(">=", count, _I64(LANES))
    if context.enable_boundscheck:
        last = builder.add(j, builder.sub(builder.select(full, _I64(LANES), count), _I64(1)))
        cgutils.get_item_pointer(context, builder, kind, view, [i, last], boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, kind, view, [i, j])
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    lanes = ir.VectorType(_I64, LANES)(list(range(LANES)))
    mask = builder.icmp_signed("<", lanes, _spread(builder, count))
    return builder.bitcast(pointer, vector.as_pointer()), vector, full, mask


def _load(context: Any, builder: Any, kinds: Any, array: Any, i: Any, j: Any, count: Any) -> Any:
    pointer, vector, full, mask = _locate(context, builder, kinds[0], array, i, j, count)
    bits, slot = kinds[0].dtype.bitwidth, cgutils.alloca_once(builder, vector)
    # Some processors have no masked load, so whole vectors do without one.
    with builder.if_else(full) as (whole, partial):
        with whole:
            builder.store(builder.load(pointer, align=1), slot)
        with partial:
            name = f"llvm.masked.load.v{LANES}f{bits}.p0"
            builder.store(_call(builder, name, vector, pointer, _I32(1), mask, vector(None)), slot)
    return builder.load(slot) if bits == 64 else builder.fpext(builder.load(slot), _VECTOR)


def _store(
    context: Any, builder: Any, kinds: Any, array: Any, i: Any, j: Any, count: Any, value: Any
) -> None:
    pointer, _, full, mask = _locate(context, builder, kinds[0], array, i, j, count)
    with builder.if_else(full) as (whole, partial):
        with whole:
            builder.store(value, pointer, align=8)
        with partial:
            _call(
                builder,
                f"llvm.masked.store.v{LANES}f64.p0",
                ir.VoidType(),
                value,
                pointer,
                _I32(8),
                mask,
            )


def _prefetch(context: Any, builder: Any, kinds: Any, array: Any, offset: Any) -> None:
    data = context.make_array(kinds[0])(context, builder, array).data
    address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
    read, keep, is_data = _I32(0), _I32(3), _I32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, is_data)


def _prefetch_span(
    context: Any, builder: Any, kinds: Any, array: Any, start: Any, stop: Any
) -> None:
    per_line = _I64(512 // kinds[0].dtype.bitwidth)
    with cgutils.for_range_slice(builder, start, stop, per_line) as (offset, _):
        _prefetch(context, builder, kinds, array, offset)


def _splat(context: Any, builder: Any, kinds: Any, value: Any) -> Any:
    return _spread(builder, value)


def _fma(context: Any, builder: Any, kinds: Any, *values: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{LANES}f64", _VECTOR, *values)


def _total(context: Any, builder: Any, kinds: Any, value: Any) -> Any:
    name, zero = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(-0.0)
    return _call(builder, name, zero.type, zero, value, fastmath=("reassoc",))


def _count_ones(context: Any, builder: Any, kinds: Any, word: Any) -> Any:
    return builder.ctpop(word)


@compiled_as(_vector, _load)
def load(array: Array, i: int, j: int, count: int) -> Array:
    """Up to `count` numbers from array[i, j] on, then zeros. Indices are 64-bit."""
    part = array[i, j : j + min(count, LANES)]
    return np.append(part, np.zeros(LANES - len(part)))


@compiled_as(types.void, _store)
def store(array: Array, i: int, j: int, count: int, vector: Array) -> None:
    array[i, j : j + min(count, LANES)] = vector[:count]


@compiled_as(_vector, _splat)
def splat(value: float) -> Array:
    return np.full(LANES, value)


@compiled_as(_vector, _fma)
def fma(a: Array, b: Array, c: Array) -> Array:
    return a * b + c


@compiled_as(types.float64, _total)
def total(vector: Array) -> float:
    return vector.sum()


@compiled_as(types.void, _prefetch)
def prefetch(array: Array, offset: int) -> None:
    """Ask the processor to start loading the element at a flat offset."""


@compiled_as(types.void, _prefetch_span)
def prefetch_span(array: Array, start: int, stop: int) -> None:
    """`prefetch` for each cache line between two 64-bit offsets."""


@compiled_as(types.int64, _count_ones)
def count_ones(word: int) -> int:
    return int(np.bitwise_count(np.int64(word).view(np.uint64)))
