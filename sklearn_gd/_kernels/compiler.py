"""What it takes to write a kernel: decorators, and annotations for its arguments."""

from .backend.arguments import (
    Array,
    Flag,
    Indices,
    Int,
    Matrix,
    OutIndices,
    OutMatrix,
    OutShortIndices,
    OutStack,
    OutVector,
    Real,
    Rows,
    Stack,
    Vector,
)
from .backend.jit import Function, by_layout, helper, inline, inline_in_order, kernel

__all__ = [
    "Array",
    "Flag",
    "Function",
    "Indices",
    "Int",
    "Matrix",
    "OutIndices",
    "OutMatrix",
    "OutShortIndices",
    "OutStack",
    "OutVector",
    "Real",
    "Rows",
    "Stack",
    "Vector",
    "by_layout",
    "helper",
    "inline",
    "inline_in_order",
    "kernel",
]
