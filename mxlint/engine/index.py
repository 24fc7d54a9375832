"""What is known of each file without parsing it, kept from run to run."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from mxlint.engine.cache import Cache, code_version, digest
from mxlint.source.document import Document, Unreadable, read_bytes
from mxlint.source.text import normalise

if TYPE_CHECKING:
    from mxlint.engine.scan import ScannedImport

# Some file systems round times to two seconds, so a second write may not change them.
_SETTLING_NS = 2_000_000_000
_INDEXING_PACKAGES = ("mxlint.source", "mxlint.engine")

Problem = tuple[str, int, int, int | None, int]
"""The cause, line, column, cell and offset of something unreadable."""


class Facts(NamedTuple):
    digest: str
    """A hash of the file's text; empty if the file is unreadable."""
    size: int
    imports: Sequence[ScannedImport]
    path_edits: Sequence[str]  # The folders that the file adds to `sys.path`.
    problems: dict[str, list[Problem]]
    """What is unreadable, for each way of reading tried so far: "parsed" or "skimmed" (no tree)."""
    scripts: Sequence[str] = ()
    """What a notebook runs with `%run`, relative to its folder."""
    unread_cells: Sequence[tuple[int, int, str]] = ()
    """The number and offset of each cell that may run code which is not analysed, and why."""


def problem_of(error: Unreadable) -> Problem:
    return (error.cause, *error.position, error.offset)


def digest_of(document: Document | Unreadable) -> str:
    if isinstance(document, Unreadable):
        return ""
    problems = list(map(problem_of, document.problems))
    cells = [(cell.number, cell.start) for cell in document.cells]
    return digest((ascii((problems, cells)) + document.source).encode(errors="surrogatepass"))


def facts_of(path: str, document: Document | Unreadable, known: Facts | None) -> Facts:
    if isinstance(document, Unreadable):
        return Facts("", 0, _likely_imports(path), (), {"skimmed": [problem_of(document)]})
    text_digest, text = digest_of(document), document.text
    if known and known.digest == text_digest:
        return known
    from mxlint.engine.scan import imports_in, path_edits_in

    imports, scripts, unread = imports_in(text), [], []
    for cell in document.cells:
        if cell.is_broken:
            imports += imports_in(normalise(cell.raw))
            unread.append((cell.number, cell.start, "could not be parsed"))
        for magic in cell.hidden_magics:
            from mxlint.source.magics import scripts_run_by

            imports += imports_in(magic)
            scripts += scripts_run_by(magic)
            unread.append((cell.number, cell.start, f"runs `{magic.split()[0][:30]}`"))
    return Facts(text_digest, len(text), imports, path_edits_in(text), {}, scripts, unread)


def _likely_imports(path: str) -> list[ScannedImport]:
    from mxlint.engine.scan import imports_in_bytes

    try:
        return imports_in_bytes(read_bytes(path))
    except Unreadable:
        return []


def stamp_of(path: str, since: int | None = None) -> str | None:
    """A string that changes whenever the file does; None if the file is missing or too new.

    With `since`, a time in nanoseconds, it is also None if the file changed after that time.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    changed, now = max(status.st_mtime_ns, status.st_ctime_ns), time.time_ns()
    if (since or now) - _SETTLING_NS < changed < now + _SETTLING_NS:
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Index:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.is_dirty = False
        self._next_save = 0.0

    @cached_property
    def _entries(self) -> dict[str, tuple[str | None, Facts]]:
        stored = json.loads(self._cache.get("index", code_version(*_INDEXING_PACKAGES)) or "{}")
        return {path: (stamp, Facts(*fields)) for path, (stamp, fields) in stored.items()}

    def get(self, path: str) -> tuple[str | None, Facts | None]:
        return self._entries.get(path, (None, None))

    def put(self, path: str, stamp: str | None, facts: Facts) -> None:
        if facts.digest and self._entries.get(path) != (stamp, facts):
            self._entries[path] = stamp, facts
            self.is_dirty = True

    def forget(self, path: str) -> None:
        self._entries.pop(path, None)

    def save(self) -> None:
        """Save changes, but rarely enough that saving takes at most 2% of the running time."""
        if self.is_dirty and (start := time.monotonic()) >= self._next_save:
            kept = {path: entry for path, entry in self._entries.items() if os.path.exists(path)}
            self._cache.put("index", code_version(*_INDEXING_PACKAGES), json.dumps(kept).encode())
            self.is_dirty = False
            self._next_save = start + 50 * (time.monotonic() - start)
