"""Versioned pickles, which consist of `unpickle`, the public name of a class, a version and built-in data types.

Such a pickle refers to no internal module, so those modules can be moved or renamed. See ``docs/stored.md``.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

VERSION = 2
"""The format version of the fields of every `VersionedPickleMixin` subclass. The oldest pickles have no version."""

Fields = dict[str, Any]

UPGRADES: dict[str, Callable[[Fields], Fields]] = {}
"""By class name, the function that converts an unversioned pickle's attributes to fields. `migration` fills it."""


def unpickle(kind: str | type, version: int) -> Any:
    """Create an empty instance for ``pickle.load``. ``kind`` is the name of a public class, or a user's subclass."""
    if version > VERSION:
        raise ValueError(f"The pickle has version {version}, newer than {VERSION}; upgrade deap_wn.")
    return object.__new__(getattr(import_module("deap_wn"), kind) if isinstance(kind, str) else kind)


class VersionedPickleMixin:
    """Pickles an instance as versioned fields, which later releases can load. By default they are its attributes."""

    def _get_fields(self) -> Fields:
        return dict(vars(self))

    def _set_fields(self, fields: Fields) -> None:
        self.__dict__.update(fields)

    def __reduce__(self) -> tuple[Any, ...]:
        # Setting the class's ``__module__`` would give it a public name too, but hide it from ``inspect.getsource``.
        cls = type(self)
        is_public = getattr(import_module("deap_wn"), cls.__name__, None) is cls
        return unpickle, (cls.__name__ if is_public else cls, VERSION), (VERSION, self._get_fields())

    def __setstate__(self, state: tuple[int, Fields] | Fields) -> None:
        if isinstance(state, tuple):
            return self._set_fields(state[1])
        upgrade = next((UPGRADES[cls.__name__] for cls in type(self).__mro__ if cls.__name__ in UPGRADES), dict)
        self._set_fields(upgrade(state))
