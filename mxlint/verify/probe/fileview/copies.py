"""Keeps large data sets from being copied into the scratch folder.

Both kinds of view copy a file when it is opened for writing. NumPy's memory maps, HDF5, SQLite and
LMDB open for writing by default, also when the program only reads.
"""

import os
import sys
from typing import Any, Callable, Dict, Set, Tuple

from ..patching import Function, ImportWatcher, wrap
from .notices import Refused, notice

SMALL_FILE = 1 << 20
ALLOWANCE = 256 << 20  # bytes, for all avoidable copies together
LARGEST_COPY = 1 << 30

_LMDB_PARAMETERS = (
    "path map_size subdir readonly metasync sync map_async mode create readahead writemap meminit "
    "max_readers max_dbs max_spare_txns lock"
)


def refuse_if_huge(path: str, size: int) -> None:
    if size > LARGEST_COPY:
        raise Refused(
            f"{path} was opened to be changed in place, and at over 1 GiB it is too "
            "large to copy. Open it read-only."
        )


class CopyLimit:
    """Limits the total size of avoidable copies, since a data set may consist of many files."""

    def __init__(self) -> None:
        self._admitted: Set[str] = set()
        self._total = 0

    def admits(self, path: str, size: int) -> bool:
        if size <= SMALL_FILE or path in self._admitted:
            return True
        if self._total + size > ALLOWANCE:
            return False
        self._admitted.add(path)
        self._total += size
        return True


class LargeFiles:
    """Opens a data set read-only when copying it would cost too much."""

    def __init__(self, bytes_to_copy: Callable[[str], int]) -> None:
        self._bytes_to_copy = bytes_to_copy
        self._limit = CopyLimit()

    def watch(self, imports: ImportWatcher) -> None:
        imports.after("numpy", lambda numpy: wrap(numpy.memmap, "__new__", self._map_file))
        imports.after("h5py", lambda h5py: wrap(h5py.File, "__init__", self._open_hdf5))
        imports.after("sqlite3.dbapi2", lambda dbapi: wrap_sqlite(dbapi, self._open_sqlite))
        imports.after("lmdb", lambda lmdb: wrap_lmdb(lmdb, self._open_lmdb))

    def _is_too_large(self, path: Any) -> bool:
        try:
            path = os.path.abspath(os.fsdecode(path))
            if self._limit.admits(path, self._bytes_to_copy(path)):
                return False
        except (OSError, TypeError):  # the library reports a bad path in its own way
            return False
        notice(f"{path} is too large to copy, so it was opened read-only. Try a smaller one.")
        return True

    def _map_file(self, original: Function, cls: Any, filename: Any, *args: Any, **kw: Any) -> Any:
        options = dict(zip(("dtype", "mode", "offset", "shape", "order"), args), **kw)
        if options.get("mode", "r+") in ("r+", "readwrite") and self._is_too_large(filename):
            options["mode"] = "c"  # changes stay in memory
        return original(cls, filename, **options)

    def _open_hdf5(
        self, original: Function, file: Any, name: Any, mode: Any = None, *args: Any, **kw: Any
    ) -> None:
        default = "r" if sys.modules["h5py"].version.version_tuple[0] >= 3 else "a"
        if (mode or default) in ("a", "r+") and self._is_too_large(name):
            mode = "r"
        original(file, name, *([mode] if mode or args else []), *args, **kw)

    def _open_sqlite(self, path: str, query: str) -> Tuple[str, str]:
        return path, "mode=ro&immutable=1" if self._is_too_large(path) else query

    def _open_lmdb(self, options: Dict[str, Any]) -> None:
        if not options.get("readonly") and self._is_too_large(lmdb_data_file(options)):
            options.update(readonly=True, lock=False, writemap=False)


def wrap_sqlite(dbapi: Any, adjust: Callable[[str, str], Tuple[str, str]]) -> None:
    """`adjust` may change the path and the URI's query of each database that is on disk."""
    from urllib.parse import quote, unquote, urlsplit

    def connect(original: Function, database: Any, *args: Any, **kwargs: Any) -> Any:
        path, query = os.fsdecode(database), ""
        if path.startswith("file:"):
            parts = urlsplit(path)
            path, query = unquote(parts.path), parts.query
        if path in ("", ":memory:") or "mode=memory" in query:
            return original(database, *args, **kwargs)
        path, query = adjust(path, query)
        kwargs["uri"] = True
        return original(f"file:{quote(os.fsencode(path))}?{query}", *args[:6], **kwargs)

    wrap(dbapi, "connect", connect)
    if hasattr(sys.modules["sqlite3"], "connect"):
        vars(sys.modules["sqlite3"])["connect"] = dbapi.connect


def wrap_lmdb(lmdb: Any, adjust: Callable[[Dict[str, Any]], None]) -> None:
    """`adjust` may change the keyword arguments of each environment that is opened."""
    original = lmdb.Environment

    class StandIn(type):
        """A metaclass that imitates `lmdb.Environment`, which cannot be subclassed."""

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            options = dict(zip(_LMDB_PARAMETERS.split(), args), **kwargs)
            options["path"] = os.fsdecode(options["path"])
            adjust(options)
            return original(**options)

    lmdb.open = lmdb.Environment = StandIn("Environment", (), {})


def lmdb_data_file(options: Dict[str, Any]) -> str:
    path: str = options["path"]
    return os.path.join(path, "data.mdb") if options.get("subdir", True) else path
