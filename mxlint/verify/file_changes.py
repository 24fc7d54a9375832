"""What one launch of a program wrote and deleted, read from the mirror tree of its file view."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from mxlint.verify.probe.fileview.view import GONE, MIRROR, MOVED, ORIGIN, link_target


@dataclass
class FileChanges:
    """Paths are absolute, with links resolved, as the program would have used them."""

    written: dict[str, Path] = field(default_factory=dict)
    """Where each regular file's new content can be read, until the launch ends."""
    deleted: set[str] = field(default_factory=set)
    """Real files and folders that are gone. The contents of a deleted folder are not listed."""


def read_changes(scratch: Path, is_kernel_overlay: bool, ignored: Collection[str]) -> FileChanges:
    """Temporary files, folders, links and files that were opened but not written do not count."""
    changes = FileChanges()

    def visit(path: str, place: str, is_merged: bool) -> None:
        """`place` stands behind `path`. With `is_merged`, the real parent folder shows through."""
        mark = link_target(place)
        if mark.startswith(MOVED):
            place = mark.removeprefix(MOVED)
        status = os.lstat(place)
        if mark == GONE or stat.S_ISCHR(status.st_mode):  # the kernel's mark is a device
            if os.path.lexists(path):
                changes.deleted.add(path)
        elif stat.S_ISREG(status.st_mode):
            if path not in ignored and not _is_unchanged(path, status):
                changes.written[path] = Path(place)
        elif stat.S_ISDIR(status.st_mode):
            visit_folder(path, place, is_merged)

    def visit_folder(path: str, place: str, is_merged: bool) -> None:
        entries = {name: os.path.join(place, name) for name in _names(place) if name != ORIGIN}
        if is_kernel_overlay:
            is_merged = is_merged and not _is_opaque(place)
        elif path != "/":
            origin = link_target(os.path.join(place, ORIGIN)).removeprefix(MOVED)
            is_merged = origin == path
            if origin and not is_merged:  # a renamed folder
                entries = {name: os.path.join(origin, name) for name in _names(origin)} | entries
        if not is_merged:
            changes.deleted.update(os.path.join(path, n) for n in _names(path) if n not in entries)
        for name in sorted(entries):
            with contextlib.suppress(OSError):
                visit(os.path.join(path, name), entries[name], is_merged)

    visit_folder("/", str(scratch / MIRROR), True)
    return changes


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_opaque(folder: str) -> bool:
    """Whether the kernel has marked a folder as made anew, so that the real one is hidden."""
    try:
        return os.getxattr(folder, "user.overlay.opaque") == b"y"
    except OSError:
        return False


def _is_unchanged(path: str, copy: os.stat_result) -> bool:
    try:
        real = os.lstat(path)
    except OSError:
        return False
    return (real.st_size, real.st_mtime_ns) == (copy.st_size, copy.st_mtime_ns)
