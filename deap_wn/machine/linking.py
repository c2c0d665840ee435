"""Dynamic linking of kernels: calls by symbol, as between shared libraries.

numba copies a callee into each of its callers, and optimises and compiles it there again. The stack machine is
large and has many callers, so that would account for much of the compilation time.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import binding
from numba import extending, types
from numba.core import cgutils

Link = tuple[str, tuple[types.Type, ...]]
"""A callee's name and the types of its arguments."""

_CALLEES: dict[str, Any] = {}
_LINKS_BY_SYMBOL: dict[str, Link] = {}


def bind_symbol(link: Link) -> str:
    """Load or compile a callee, and return its symbol, which is the same in every process."""
    name, argument_types = link
    symbol = f"linked_{hashlib.sha256(repr(link).encode()).hexdigest()[:16]}"
    if symbol not in _LINKS_BY_SYMBOL:
        _CALLEES[name].compile(argument_types)
        compiled = _CALLEES[name].overloads[argument_types]
        binding.add_symbol(symbol, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
        _LINKS_BY_SYMBOL[symbol] = link
    return symbol


def find_links(library: Any) -> list[Link]:
    """Return the links that another process must pass to `bind_symbol` before it loads ``library``."""
    code = library.get_llvm_str()
    return [link for symbol, link in _LINKS_BY_SYMBOL.items() if symbol in code]


def call_by_symbol(callee: Any) -> Callable[..., None]:
    """Wrap the kernel ``callee``, which must return nothing, so that other kernels link to it instead of copying it."""
    name = f"{callee.__module__}.{callee.__name__}"
    _CALLEES[name] = callee

    @wraps(callee, updated=())
    def wrapper(*arguments: Any) -> None:
        callee(*arguments)

    def infer_return_type(*_argument_types: Any, **_kwargs: Any) -> Any:
        return types.void

    infer_return_type.__signature__ = inspect.signature(callee.py_func)  # type: ignore[attr-defined]
    extending.type_callable(wrapper)(lambda _context: infer_return_type)

    @extending.lower_builtin(wrapper, types.VarArg(types.Any))
    def codegen(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
        argument_types = tuple(map(types.unliteral, signature.args))
        convention = context.call_conv
        function_type = convention.get_function_type(types.void, argument_types)
        function = cgutils.get_or_insert_function(builder.module, function_type, bind_symbol((name, argument_types)))
        status, _ = convention.call_function(builder, function, types.void, argument_types, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return wrapper
