"""Write fixed files without losing data to a signal, a full disk or a concurrent edit."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping

from mxlint.findings import Fix
from mxlint.source.document import Document

_STOP_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM")


def write_changes(
    old: Mapping[str, Document], new: Mapping[str, Document], fixes: Iterable[Fix]
) -> dict[str, str]:
    """Write each file of `new`; return the reason for each file that was not written.

    `old` holds the documents as they were first read. Files that are edited by the same fix
    are all written or all left alone.
    """
    groups = {path: {path} for path in new}
    for fix in fixes:
        tied = set().union(*(groups.get(edit.span.path, ()) for edit in fix.edits))
        groups.update(dict.fromkeys(tied, tied))
    failures: dict[str, str] = {}
    for paths in sorted({tuple(sorted(group)) for group in groups.values()}):
        try:
            _write_together({path: (_bytes(old[path]), _bytes(new[path])) for path in paths})
        except _LeftAlone as failure:
            other = f"its fix also changes {os.path.basename(failure.path)}, which was left alone"
            failures |= dict.fromkeys(paths, other) | {failure.path: failure.reason}
    return failures


class _LeftAlone(Exception):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason


def _bytes(document: Document) -> bytes:
    return document.encoding.encode(document.raw) if document.data is None else document.data


def replace_file(path: str, data: bytes) -> None:
    """Write one file, which may be new, as safely as a fixed file. Raises OSError."""
    with _signals_held(), contextlib.ExitStack() as cleanup:
        _commit(_stage(path, data, cleanup), path)


def _write_together(changes: dict[str, tuple[bytes, bytes]]) -> None:
    """Write all files or none. `changes` holds each path's old bytes and new bytes."""
    fixed: dict[str, str] = {}
    backups: dict[str, str] = {}
    replaced: list[str] = []
    with _signals_held(), contextlib.ExitStack() as cleanup:
        try:  # Stage every file first, so that a full disk shows before any is replaced.
            for path, (before, after) in changes.items():
                if not os.stat(path).st_mode & 0o222 or not os.access(path, os.W_OK):
                    raise _LeftAlone(path, "it is read-only")
                fixed[path] = _stage(path, after, cleanup)
                if len(changes) > 1:
                    backups[path] = _stage(path, before, cleanup)
            for path, (before, _) in changes.items():
                with open(path, "rb") as file:
                    if file.read() != before:
                        raise _LeftAlone(path, "it changed while mxlint was running")
                _commit(fixed[path], path)
                replaced.append(path)
        except BaseException as error:
            for done in backups.keys() & replaced:
                _commit(backups[done], done)
            if isinstance(error, OSError):
                reason = (error.strerror or str(error)).lower()
                raise _LeftAlone(path, f"it could not be written: {reason}") from None
            raise


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Delay stop signals until the files are complete and the temporary ones are removed."""
    received: list[int] = []
    usual = {}
    # Only the main thread may set handlers.
    if threading.current_thread() is threading.main_thread():
        for stop in signal.Signals:
            if stop.name in _STOP_SIGNALS and signal.getsignal(stop) is not None:
                usual[stop] = signal.signal(stop, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for stop, handler in usual.items():
            signal.signal(stop, handler)
        for number in received:
            signal.raise_signal(number)


def _stage(path: str, data: bytes, cleanup: contextlib.ExitStack) -> str:
    """Write `data` to a temporary file beside `path`, with the same permissions and owner."""
    target = os.path.realpath(path)
    staged = os.path.join(os.path.dirname(target), f".mxlint-{os.urandom(6).hex()}.tmp")
    exists = os.path.exists(target)
    mode = 0o600 if exists else 0o666
    with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        cleanup.callback(_discard, staged)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if exists:
        if hasattr(os, "chown"):
            with contextlib.suppress(OSError):
                os.chown(staged, *_owner(target))
        shutil.copystat(target, staged)  # This also copies access control lists.
        os.utime(staged)
    return staged


def _commit(staged: str, path: str) -> None:
    """Rename the staged file over `path`. If that would change the owner, overwrite in place."""
    target = os.path.realpath(path)
    if not os.path.exists(target) or _owner(staged) == _owner(target):
        os.replace(staged, target)
        return
    with open(staged, "rb") as file:
        data = file.read()
    os.unlink(staged)  # Frees the space that the file may need.
    with open(target, "rb") as file:
        before = file.read()
    try:
        _overwrite(target, data)
    except OSError:
        _overwrite(target, before)
        raise


def _overwrite(path: str, data: bytes) -> None:
    with open(path, "r+b") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())


def _owner(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_uid, status.st_gid


def _discard(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
