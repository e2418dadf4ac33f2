"""Turns annotated Python functions into cached, GIL-free machine code."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import lower_builtin, overload, register_jitable, type_callable

from .arguments import Rows, rows_type
from .cache import cache_for

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

# Full fastmath would let LLVM assume away the NaNs that reveal bad input.
OPTIONS: Any = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # Unused, and as slow to compile as the function itself.
    "_nrt": False,  # No allocation and no reference counting: see scratch.py.
}
INLINE_OPTIONS: Any = {**OPTIONS, "forceinline": True}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for this lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def helper(function: F) -> F:
    """Make a function callable from kernels. It stays callable from Python."""
    return register_jitable(**OPTIONS)(function)


def inline(function: F) -> F:
    """Like `helper`, but always merged into the caller, so loops can vectorise."""
    return register_jitable(**INLINE_OPTIONS)(function)


def inline_in_order(function: F) -> F:
    """Like `inline`, without the reassociation that would cancel terms that carry low bits."""
    return register_jitable(**{**INLINE_OPTIONS, "fastmath": {"contract"}})(function)


def by_layout(dense: Function, sparse: Function, fortran: Function | None = None) -> Function:
    """One function that picks its body, at compile time, by its first argument."""

    def dispatch(X: Rows, *args: Any) -> Any:
        return (sparse if isinstance(X, tuple) else dense)(X, *args)

    @overload(dispatch, strict=False, jit_options=INLINE_OPTIONS)
    def select(X: Any, *args: Any) -> Function:
        if not isinstance(X, types.Array):
            return sparse
        return fortran if fortran and X.layout == "F" else dense

    return dispatch


def compiled_as(result: Any, generate: Function) -> Callable[[Function], Function]:
    """In kernels, replace a function by ``generate(context, builder, kinds, *values)``."""

    def register(twin: Function) -> Function:
        @type_callable(twin)
        def signature(typing_context: Any) -> Function:
            return functools.wraps(twin)(lambda *kinds: result(*map(types.unliteral, kinds)))

        @lower_builtin(twin, types.VarArg(types.Any))
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emitted = generate(context, builder, signature.args, *values)
            return context.get_dummy_value() if emitted is None else emitted

        return twin

    return register


def kernel(factory: Function) -> Function:
    """Compile what ``factory(*variant)`` returns, once per variant, on first use.

    The result is called as ``name(layout, *variant)(*arguments)``, with an empty
    layout for a kernel that takes no `Rows`. Argument types come from annotations.
    """

    @functools.cache
    def specialise(layout: str = "", *variant: Any) -> Function:
        function = factory(*variant)
        signature = tuple(
            get_args(annotation)[1] or rows_type(layout)
            for name, annotation in function.__annotations__.items()
            if name != "return"
        )
        # Symbols are named after the function, and those of two variants must not clash.
        words = [str(getattr(part, "__name__", part)) for part in variant]
        function.__qualname__ = "_".join([factory.__name__, layout, *words])
        compiled: Any = numba.njit(nogil=True, **OPTIONS)(function)
        if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            compiled._cache = cache_for(factory.__name__, (factory, layout, *variant))
            compiled.compile(signature)
            compiled.disable_compile()
        return compiled

    return specialise
