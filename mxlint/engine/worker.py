"""Parsing and analysis, in this process or another. Imported only when there is some to do."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mxlint.engine.cache import Cache, code_version
from mxlint.engine.catalogue import load_rules
from mxlint.engine.index import Problem, digest_of, problem_of
from mxlint.engine.records import Job, Record, by_path
from mxlint.engine.snapshot import Snapshot
from mxlint.findings import Claims
from mxlint.source import serial
from mxlint.source.deep import run_deep
from mxlint.source.document import Document, Unreadable
from mxlint.source.parse import check_syntax, parse
from mxlint.source.tree import Module

if TYPE_CHECKING:
    from mxlint.source.lower import Pieces

# Trees take some 25 bytes for each character of source.
_MOST_CHARACTERS_HELD = 8_000_000
# LibCST's own trees take some 250 bytes for each character.
_MOST_CHARACTERS_REUSED = 200_000


class Reading(NamedTuple):
    digest: str
    problems: list[Problem]
    packed_tree: bytes | None = None  # From `serial.dump`, if the tree is not in the cache.
    error: str | None = None  # The message for a bug in mxlint.


class Trees:
    """The latest tree of each file: in memory, packed by another process, or in the cache."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._version = code_version("mxlint.source")
        self.modules: dict[str, tuple[str, Module | Unreadable]] = {}
        self.packed: dict[str, tuple[str, bytes]] = {}
        """Trees that are not in the cache, as a worker process sent them."""
        self._characters = 0
        self._process = os.getpid()
        self._pieces: Pieces = {}
        """LibCST's trees for the unsaved text parsed last, to reuse after the next edit."""

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker gets no trees: they are too deep to send."""
        return vars(self) | {"modules": self._failures(), "_characters": 0, "_pieces": {}}

    def _failures(self) -> dict[str, tuple[str, Module | Unreadable]]:
        return {
            path: entry for path, entry in self.modules.items() if isinstance(entry[1], Unreadable)
        }

    def packed_tree(self, path: str, digest: str) -> bytes | None:
        packed_digest, data = self.packed.get(path, ("", None))
        return data if packed_digest == digest else None

    def trim(self) -> None:
        """Drop the trees in memory if they are too many. Unpacking one again is cheap."""
        if self._characters > _MOST_CHARACTERS_HELD:
            if not self._cache.is_usable:
                for path, (digest, tree) in self.modules.items():
                    if isinstance(tree, Module) and not self.packed_tree(path, digest):
                        self.packed[path] = digest, serial.dump(tree)
            self.modules, self._characters = self._failures(), 0
            gc.collect()

    def get(self, path: str, snapshot: Snapshot) -> tuple[str, Module | Unreadable]:
        """The digest of the file's text, and its tree or the reason why it has none."""
        known = self.modules.get(path)
        if known is None or known[0] != snapshot.facts(path).digest:
            document = snapshot.read(path)
            digest = digest_of(document)
            try:
                if isinstance(document, Unreadable):
                    raise document
                known = digest, self._tree(document, digest, path not in snapshot.unsaved)
            except Unreadable as error:
                known = digest, error.with_traceback(None)
            self.modules[path] = known
            self._characters += snapshot.facts(path).size
        return known

    def _tree(self, document: Document, digest: str, is_saved: bool) -> Module:
        path = document.path
        name, version = f"tree {path}", self._version + digest
        if data := self.packed_tree(path, digest) or self._cache.get(name, version):
            with contextlib.suppress(ValueError):
                return serial.load(data, path, document.text)
        is_edited = not is_saved and len(document.text) < _MOST_CHARACTERS_REUSED
        module = parse(document, self._pieces if is_edited else None)
        if is_saved and self._cache.is_usable:
            self._cache.put(name, version, serial.dump(module))
        elif os.getpid() != self._process:
            self.packed[path] = digest, serial.dump(module)
        return module


class Worker(NamedTuple):
    snapshot: Snapshot
    trees: Trees

    def read(self, task: tuple[str, str]) -> Reading:
        path, how = task
        self.trees.trim()
        try:
            return run_deep(lambda: self._read(path, how))
        except Exception as error:
            digest = self.snapshot.facts(path).digest
            return Reading(digest, [], error=f"internal error while reading {path}: {error!r}")

    def _read(self, path: str, how: str) -> Reading:
        document = self.snapshot.read(path)
        if isinstance(document, Unreadable):
            return Reading("", [problem_of(document)])
        problems, digest, packed = list(document.problems), digest_of(document), None
        if how == "parsed":
            digest, tree = self.trees.get(path, self.snapshot)
            if isinstance(tree, Unreadable):
                problems.append(tree)
            else:
                packed = self.trees.packed_tree(path, digest)
        else:
            try:
                check_syntax(document)
            except Unreadable as error:
                problems.append(error)
        return Reading(digest, list(map(problem_of, problems)), packed)

    def analyse(self, job: Job) -> Record:
        self.trees.trim()
        project = _RecordingProject(self.snapshot, self.trees)
        try:
            claims = run_deep(lambda: _claims_of(job, project))
        except Exception as error:
            message = f"internal error while analysing {job.path}: {error!r}"
            claims = Claims(errors=(message,), failed_codes=job.codes)
        ran: dict[str, list[Sequence[Any]]] = {}
        for span in claims.ran:
            ran.setdefault(span.path, []).append(span[1:])
        return Record(
            project.loaded,
            [(*question, found) for question, found in project.resolved.items()],
            [(*question, found) for question, found in project.members.items()],
            by_path(claims.findings),
            by_path(claims.assumed),
            by_path(claims.quiet),
            claims.errors,
            claims.failed_codes,
            ran,
            claims.skipped,
        )


def _claims_of(job: Job, project: _RecordingProject) -> Claims:
    from mxlint.analysis.project import Target, is_test_module
    from mxlint.engine.programs import run_rules

    entry = project.load(job.path)
    if entry is None:
        return Claims(skipped="could not be parsed")
    if is_test_module(entry):
        return Claims(skipped="is a test module")
    rules = [rule for rule in load_rules() if rule.code in job.codes]
    return run_rules(entry, project, Target(job.version, job.device), rules)


class _RecordingProject:
    """The analysis's `Project`. It keeps every answer, for the cache to check later."""

    def __init__(self, snapshot: Snapshot, trees: Trees) -> None:
        self._snapshot, self._trees = snapshot, trees
        self._modules: dict[str, Module | None] = {}
        self.loaded: dict[str, str] = {}
        self.resolved: dict[tuple[str, str, int], str | None] = {}
        self.members: dict[tuple[str, str], str | None] = {}

    def resolve(self, importer: str, name: str, level: int) -> str | None:
        found = self._snapshot.resolver.resolve(importer, name, level)
        return self.resolved.setdefault((importer, name, level), found)

    def submodule(self, package: str, name: str) -> str | None:
        found = self._snapshot.resolver.submodule(package, name)
        return self.members.setdefault((package, name), found)

    def load(self, path: str) -> Module | None:
        if path not in self._modules:
            tree = None
            if not os.path.isdir(path):
                self.loaded[path], tree = self._trees.get(path, self._snapshot)
            self._modules[path] = tree if isinstance(tree, Module) else None
        return self._modules[path]
