"""How every kernel is compiled. Numba's private cache classes and options are used only here."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
# No kernel is called from C, so compiling that entry point would be time lost.
_OPTIONS["no_cfunc_wrapper"] = True


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile to serial code that releases the GIL: Dask supplies the threads."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # No folder can be written to, as in a read-only container.
        compiled._cache = _SharedCache(function)
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile into each calling kernel, so that constant arguments stay constants."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def uncounted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a step so short that counting references to its arrays would take longer. It cannot allocate."""
    return numba.njit(_nrt=False, forceinline=True)(function)  # type: ignore[call-overload]


class _SharedCache(FunctionCache):
    """Numba's cache, made safe for processes and hosts to share. If it fails, a kernel is only compiled again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _FilePerKey(self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):  # An unreadable or damaged file can raise anything.
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _FilePerKey:
    """Numba numbers a function's files without a lock, so two writers can file their code under each other's key.

    Here a file is named after all that decides its code: the types, the processor, the sources, Numba's version,
    and whether bounds are checked.
    """

    def __init__(self, folder: str, name: str, source_stamp: Any) -> None:
        self._folder, self._name, self._source_stamp = folder, name, source_stamp

    def load(self, key: Any) -> Any:
        return self._file(key).load(key)

    def save(self, key: Any, data: Any) -> None:
        file = self._file(key)
        file.flush()  # Its index may be damaged.
        file.save(key, data)

    def _file(self, key: Any) -> Any:
        compiler = numba.__version__, numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
        digest = hashlib.sha256(repr((key, self._source_stamp, _digest_of_kernels(), compiler)).encode()).hexdigest()
        return IndexDataCacheFile(self._folder, f"{self._name}.{digest[:16]}", self._source_stamp)


@functools.cache
def _digest_of_kernels() -> str:
    """Numba watches only a kernel's own file, though it compiles in what the kernel calls from others."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
