"""Write fixed files so that nothing is lost, whatever happens meanwhile."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterable, Mapping

from mxlint.findings import Fix
from mxlint.source.document import Document


def write_changes(
    old: Mapping[str, Document], new: Mapping[str, Document], fixes: Iterable[Fix]
) -> dict[str, str]:
    """Write each file of `new`; return why, for those left alone.

    `old` holds the documents as they were first read. Files that one of `fixes` ties together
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


def _write_together(changes: dict[str, tuple[bytes, bytes]]) -> None:
    """All that can fail for lack of space happens before the first file is replaced."""
    fixed: dict[str, str] = {}
    spares: dict[str, str] = {}
    replaced: list[str] = []
    with contextlib.ExitStack() as cleanup:
        try:
            for path, (before, after) in changes.items():
                fixed[path] = _stage(path, after, cleanup)
                if len(changes) > 1:
                    spares[path] = _stage(path, before, cleanup)
            for path, (before, _) in changes.items():
                with open(path, "rb") as file:
                    if file.read() != before:
                        raise _LeftAlone(path, "it changed while mxlint was running")
                os.replace(fixed[path], os.path.realpath(path))
                replaced.append(path)
        except BaseException as error:
            for done in spares.keys() & replaced:
                os.replace(spares[done], os.path.realpath(done))
            if isinstance(error, OSError):
                reason = (error.strerror or str(error)).lower()
                raise _LeftAlone(path, f"it could not be written: {reason}") from None
            raise


def _stage(path: str, data: bytes, cleanup: contextlib.ExitStack) -> str:
    """A finished copy beside the real file, with its mode and, if allowed, its owner."""
    target = os.path.realpath(path)
    status = os.stat(target)
    if not status.st_mode & 0o222 or not os.access(target, os.W_OK):
        raise _LeftAlone(path, "it is read-only")
    handle, staged = tempfile.mkstemp(".tmp", ".mxlint-", os.path.dirname(target))
    cleanup.callback(_discard, staged)
    with open(handle, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(handle)
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(staged, status.st_uid, status.st_gid)
    os.chmod(staged, stat.S_IMODE(status.st_mode))
    return staged


def _discard(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
