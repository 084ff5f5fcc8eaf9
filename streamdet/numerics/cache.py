"""The directory that holds a module's compiled kernels.

numba invalidates a kernel only when the kernel's own file changes, but compiled code also embeds the
kernels and constants that the file imports. The directory name is therefore a digest of the module and of
every streamdet module that it imports, directly or indirectly.
"""

import hashlib
import os
import re
from functools import cache
from pathlib import Path

import platformdirs

SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (streamdet[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _read_module(source_root: Path, module_name: str) -> tuple[bytes, frozenset[str]]:
    """Return the module's source and the names that it imports; both are empty if it is not a module."""
    stem = source_root.joinpath(*module_name.split("."))
    path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    source = path.read_bytes() if path.is_file() else b""
    imported = set()
    for package, names in _IMPORT.findall(source):
        imported.add(package)
        imported.update(package + b"." + name for name in re.findall(rb"\w+", names))
    return source, frozenset(name.decode() for name in imported)


@cache
def compute_source_digest(module_name: str, source_root: Path = SOURCE_ROOT) -> str:
    """Hash the source of `module_name` and of its transitive imports."""
    sources: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name], imported = _read_module(source_root, name)
            pending += imported
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()[:16]


def _get_cache_root() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("streamdet"))


def get_cache_directory(module_name: str) -> Path:
    return _get_cache_root() / compute_source_digest(module_name)


def is_cache_writable() -> bool:
    """Call it after a kernel has been defined, which creates the directory if it can."""
    return os.access(_get_cache_root(), os.W_OK)
