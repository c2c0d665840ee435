"""Decorators that compile functions to kernels."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, cast

import numba
from numba.core import event

from .kernel_cache import cache_on_disk
from .linking import call_by_symbol

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise ImportError(
        "deap_wn requires numba's compiler, because its kernels use LLVM intrinsics that Python cannot interpret. "
        "Unset the environment variable NUMBA_DISABLE_JIT, or set it to 0."
    )


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile ``function`` on first use and cache it on disk.

    Kernels are serial and by default release the GIL, so they are safe under ``fork`` and scale on threads.
    They cannot allocate: the caller owns every array, and reference counting is disabled.
    """
    settings: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "_nrt": False,
        "no_cfunc_wrapper": True,
    } | options
    compiled = numba.njit(**settings)(function)
    cache_on_disk(compiled, function)
    _ignore_literals(compiled)
    return cast(Function, compiled)


def _ignore_literals(compiled: Any) -> None:
    """Stop numba from recompiling a callee for each literal argument, such as a counter's initial value."""
    get_template = compiled.get_call_template
    compiled.get_call_template = lambda args, kwargs: get_template(tuple(map(numba.types.unliteral, args)), kwargs)


def subroutine[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile a kernel that only other kernels call. Omitting the Python wrapper shortens compilation."""
    return kernel(function, no_cpython_wrapper=True, **options)


def shared_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a large kernel that returns nothing only once, however many kernels call it."""
    return cast(Function, call_by_symbol(kernel(function)))


class _CompilationListener(event.Listener):
    def __init__(self, message: str) -> None:
        self.message = message

    def on_start(self, _event: event.Event) -> None:
        if self.message:
            print(self.message, file=sys.stderr, flush=True)
        self.message = ""

    def on_end(self, _event: event.Event) -> None:
        pass


def announce_compilation() -> AbstractContextManager[Any]:
    """Return a context manager that prints one notice if any kernel is not cached and must be compiled."""
    message = "deap_wn is compiling its kernels. This takes some seconds, and only on first use."
    return event.install_listener("numba:compile", _CompilationListener(message))
