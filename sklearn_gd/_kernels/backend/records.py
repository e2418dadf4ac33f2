"""Named records as the arguments of kernels."""

from typing import Any, get_args

from numba import types


def packed(record: type) -> Any:
    """The kernel type of ``tuple(record(...))``, from the annotations of its fields.

    Numba recognises a named tuple slowly, and lets no writable array in one stand for a
    read-only one. So callers pass a plain tuple, and the kernel names its fields again.
    """
    return types.Tuple([get_args(field)[1] for field in record.__annotations__.values()])
