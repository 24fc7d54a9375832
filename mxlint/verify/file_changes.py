"""What one launch of a program wrote and deleted."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from mxlint.verify.probe.fileview.changes import deleted_files, written_files
from mxlint.verify.probe.fileview.view import MIRROR


@dataclass
class FileChanges:
    """Paths are absolute, with links resolved, as the program would have used them."""

    written: dict[str, Path] = field(default_factory=dict)
    """Where each regular file's new content can be read, until the launch ends."""
    deleted: set[str] = field(default_factory=set)
    """Real files and folders that are gone. The contents of a deleted folder are not listed."""


def read_changes(scratch: Path) -> FileChanges:
    written = {path: scratch / MIRROR / path[1:] for path in written_files(str(scratch))}
    return FileChanges(written, set(deleted_files(str(scratch))))
