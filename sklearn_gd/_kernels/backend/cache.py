"""Compiled kernels on disk. Whatever goes wrong here, the kernel is compiled again.

Numba's own cache writes beside the source, trusts its files, shares an unlocked index
between processors, and misses edits to the helpers that a kernel calls. Here a kernel is
one checksummed file, named by all that its machine code depends on.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

# Room for over a thousand kernels, which serves several versions and processors.
MAX_BYTES = 2**28
_config: Any = numba.config


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)


# Read on import, as the files may be replaced while the process runs.
_SOURCE = b"".join(_sources(resources.files(__name__.rsplit(".", 2)[0])))
_VERSIONS = (
    hashlib.sha256(_SOURCE).hexdigest(),
    sys.implementation.cache_tag,
    getattr(sys, "abiflags", ""),
    *(library.__version__ for library in (numba, llvmlite, np)),
)


def _identity(part: Any) -> Any:
    """A value, or what tells a function from others of its name, alike in every process."""
    if not callable(part):
        return part
    cells = getattr(part, "__closure__", None) or ()
    return part.__module__, part.__qualname__, [_identity(cell.cell_contents) for cell in cells]


def cache_for(name: str, variant: tuple[Any, ...]) -> NullCache:
    """The cache for one variant of a kernel."""
    root = Path(os.path.abspath(_config.CACHE_DIR) if _config.CACHE_DIR else user_cache_dir())
    # A frozen program has no source to tell its versions by, and a user may have no home.
    if not (_SOURCE and root.is_absolute()):
        return NullCache()
    return _KernelFile(root / "sklearn_gd_kernels", name, [_identity(part) for part in variant])


class _KernelFile(NullCache):
    """The two methods that Numba calls around a compilation."""

    def __init__(self, folder: Path, name: str, variant: list[Any]) -> None:
        self.folder, self.name, self.variant = folder, name, variant

    def _path(self, context: Any) -> Path:
        target = context.codegen().magic_tuple(), _config.BOUNDSCHECK, _config.OPT
        key = hashlib.sha256(repr((_VERSIONS, target, self.variant)).encode()).hexdigest()
        return self.folder / f"{self.name}-{key[:32]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = self._path(context)
        with contextlib.suppress(Exception):
            checksum, _, payload = path.read_bytes().partition(b"\n")
            # LLVM would crash on damaged code, or run it.
            if checksum == _checksum(path, payload):
                with contextlib.suppress(OSError):  # The cache may be read-only.
                    os.utime(path)
                _log("loaded from", path)
                return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # Addresses that hold in this process only.
            return
        path, payload = self._path(result.target_context), dumps(result._reduce())
        draft = self.folder / f"draft-{uuid.uuid4().hex}"
        with contextlib.suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(_checksum(path, payload) + b"\n" + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            _log("saved to", path)
            _prune(self.folder)


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).hexdigest().encode()


def _prune(folder: Path) -> None:
    """Delete the files that have gone unused for longest, down to MAX_BYTES."""
    files = [(path.stat(), path) for path in folder.iterdir()]
    kept = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        kept += status.st_size
        if kept > MAX_BYTES:
            path.unlink(missing_ok=True)


def _log(event: str, path: Path) -> None:
    if _config.DEBUG_CACHE:
        print(f"[cache] data {event} {str(path)!r}")
