"""Python 3.15's ``lazy import`` leaves a proxy in a module's dictionary until the name is first used."""

import types
from typing import Any


def is_lazy_import(value: Any) -> bool:
    return type(value) is getattr(types, "LazyImportType", None)


def resolve_lazy_import(value: Any) -> Any:
    """Return the object that a lazy import binds. Any other ``value`` is returned unchanged."""
    return value.resolve() if is_lazy_import(value) else value
