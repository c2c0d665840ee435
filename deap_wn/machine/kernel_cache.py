"""The disk cache of compiled kernels, and its invalidation."""

import ast
import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching

from .linking import bind_symbol, find_links

# Only these statements are parsed, as parsing whole modules would slow every import of the package.
_RELATIVE_IMPORT = re.compile(rb"^from \.[\w.]* import (?:\([^)]*\)|.*)", re.MULTILINE)


class _ExternalCacheImpl(caching.CompileResultCacheImpl):
    """Stores kernels in ``NUMBA_CACHE_DIR``, or else in the user's cache directory.

    By default numba writes next to the source. pip does not uninstall such files, and their directory then imports
    as an empty package that shadows an editable install.
    """

    _locator_classes = [caching.UserProvidedCacheLocator, caching.UserWideCacheLocator]

    def reduce(self, compiled: Any) -> tuple[Any, Any]:
        return find_links(compiled.library), super().reduce(compiled)

    def rebuild(self, context: Any, stored: tuple[Any, Any]) -> Any:
        links, compiled = stored
        for link in links:
            bind_symbol(link)
        return super().rebuild(context, compiled)


class _ChecksummedFiles(caching.IndexDataCacheFile):
    """One self-validating file for each signature and processor. Any invalid file is a cache miss.

    numba's index assigns numbered files to signatures, so concurrent writers can associate a signature with the
    code of another. Here the key determines the file name, and no index is read or written.
    """

    def load(self, key: Any) -> Any:
        try:
            content = self._get_path(key).read_bytes()
        except OSError:
            return None
        checksum, _, payload = content.partition(b"\n")
        if checksum != self._compute_checksum(key, payload):
            return None
        return pickle.loads(payload)

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._get_path(key)) as file:
            file.write(self._compute_checksum(key, payload) + b"\n" + payload)

    def _get_path(self, key: Any) -> Path:
        key_digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return Path(self._index_path).with_suffix(f".{key_digest}.nbc")

    def _compute_checksum(self, key: Any, payload: bytes) -> bytes:
        """The checksum also covers ``key``, numba's version and the source stamp, so a stale file fails it."""
        header = repr((key, self._version, self._source_stamp)).encode()
        return hashlib.sha256(header + payload).hexdigest().encode()


class _KernelCache(caching.FunctionCache):
    _impl_class = _ExternalCacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # After a failed write, as on a full disk, the next process compiles the kernel again.
        with suppress(OSError):
            super().save_overload(signature, compiled)


def cache_on_disk(compiled: Any, function: Callable[..., Any]) -> None:
    """Cache ``compiled`` as ``cache=True`` would, but outside the package and keyed by its dependencies too."""
    # numba checks only the kernel's source file, although it inlines code and constants from other files.
    function.__qualname__ += f"-{_hash_dependencies(Path(function.__code__.co_filename))}"
    with suppress(RuntimeError):  # No directory is writable, so every process compiles the kernel.
        compiled._cache = _KernelCache(function)


@cache
def _hash_dependencies(source: Path) -> str:
    """Return a digest of the module ``source`` and its transitive imports."""
    visited = set()
    pending = {source}
    while pending:
        visited |= pending
        pending = {imported for path in pending for imported in _find_imported_files(path)} - visited
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(visited))).hexdigest()[:8]


@cache
def _find_imported_files(source: Path) -> set[Path]:
    """Return the files of a module's top-level relative imports. The package imports itself in no other way."""
    files = set()
    for node in ast.parse(b"\n".join(_RELATIVE_IMPORT.findall(source.read_bytes()))).body:
        if isinstance(node, ast.ImportFrom):
            module = source.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                candidates = module / f"{alias.name}.py", module / "__init__.py", module.with_suffix(".py")
                files.add(next(filter(Path.exists, candidates)))
    return files
