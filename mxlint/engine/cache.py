"""`.mxlint_cache/`: an entry that is damaged or out of date reads as missing."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
from functools import cache
from importlib.util import find_spec

FOLDER_NAME = ".mxlint_cache"
_TAG = "CACHEDIR.TAG"
_TAG_TEXT = b"Signature: 8a477f597d28d172789f06886806bc55\n"
_SEAL_SIZE = 32
_SAFE_OPEN_FLAGS = sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


@cache
def code_version(*packages: str) -> str:
    """Changes whenever a file of these packages does, or LibCST, or Python."""
    parser = find_spec("libcst")
    files = [parser.origin] if parser and parser.origin else []
    for package in packages:
        spec = find_spec(package)
        for location in (spec and spec.submodule_search_locations) or ():
            for folder, inner, names in os.walk(location):
                inner[:] = [name for name in inner if name != "__pycache__"]
                files.extend(os.path.join(folder, name) for name in names)
    stamps: list[object] = [sys.version]
    for path in sorted(files):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            stamps.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest(ascii(stamps).encode())


class Cache:
    """Each entry starts with a seal: a hash of its name, version, data and the folder's secret.

    The secret is the inode and the change time of the folder's tag file. Neither Git nor an
    archive can set those, so entries that came with a repository are never read. A damaged or
    half-written entry fails the same test. Without a usable folder, nothing is kept.
    """

    def __init__(self, root: str | None, *, is_lazy: bool = False) -> None:
        """With `is_lazy`, a missing folder is made only by `create`; entries wait in memory."""
        self._folder = os.path.join(root or "", FOLDER_NAME)
        self._secret: bytes | None = None
        self._waiting: dict[str, tuple[str, bytes]] | None = {} if root else None
        if root and (not is_lazy or os.path.isdir(self._folder)):
            self.create()

    @property
    def is_usable(self) -> bool:
        return self._secret is not None

    def create(self) -> None:
        if self._waiting is not None:
            waiting, self._waiting = self._waiting, None
            self._secret = _open_folder(self._folder)
            for name, (version, data) in waiting.items():
                self.put(name, version, data)

    def get(self, name: str, version: str) -> bytes | None:
        if self._secret is None:
            return None
        try:
            with open(os.open(self._path(name), os.O_RDONLY | _SAFE_OPEN_FLAGS), "rb") as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    return None
                seal, data = file.read(_SEAL_SIZE), file.read()
        except OSError:
            return None
        return data if seal == self._seal(name, version, data) else None

    def put(self, name: str, version: str, data: bytes) -> None:
        """A new version of an entry replaces the old one, so edits do not grow the cache."""
        if self._waiting is not None:
            self._waiting[name] = version, data
        if self._secret is None:
            return
        path = self._path(name)
        temporary = f"{path}.{os.urandom(6).hex()}"
        try:
            with open(temporary, "xb") as file:
                file.write(self._seal(name, version, data) + data)
            os.replace(temporary, path)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(temporary)

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, digest(ascii(name).encode()))

    def _seal(self, name: str, version: str, data: bytes) -> bytes:
        header = ascii((name, version)).encode()
        sealer = hashlib.blake2b(header, digest_size=_SEAL_SIZE, key=self._secret or b"")
        sealer.update(data)
        return sealer.digest()


def _open_folder(folder: str) -> bytes | None:
    """Create the folder if need be. Returns its secret, or None if it cannot be trusted."""
    with contextlib.suppress(OSError):
        os.mkdir(folder)
    if os.path.islink(folder):
        return None
    for name, text in ((".gitignore", b"*\n"), (_TAG, _TAG_TEXT)):
        with contextlib.suppress(OSError), open(os.path.join(folder, name), "xb") as file:
            file.write(text)
    try:
        tag = os.lstat(os.path.join(folder, _TAG))
    except OSError:
        return None
    # In a shared folder, another user could have made the tag, and would know the secret.
    if hasattr(os, "geteuid") and tag.st_uid != os.geteuid():
        return None
    return f"{tag.st_ino}:{tag.st_ctime_ns}".encode()
