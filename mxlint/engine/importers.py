"""Find the importers of a few files in a large project, without resolving every import in it.

A file can only import a module whose name stands in one of its import statements. Searching bytes
for that name is many times quicker than decoding each file and resolving its imports.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial

from mxlint.engine.layout import ancestors
from mxlint.engine.pool import Death, run_all
from mxlint.engine.resolver import SOURCE_FOLDER
from mxlint.source.document import Unreadable, is_notebook_path, read_bytes

_REST_OF_IMPORT = re.compile(
    rb"""import
    [^\n(\\]* (?: \\\r?\n? [^\n(\\]* )*  # the line, and the lines that continue it
    (?: \( [^)\#]* (?: \#.* [^)\#]* )* )?  # brackets, with the comments in them
    """,
    re.VERBOSE,
)
_FILES_PER_BATCH = 1000
_CONTINUATIONS = (b"\\", b"\\\r")
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))


class ImporterSearch:
    """Searches `files`, which lie in the project at `root`. Each file is read once, at the start.

    `unsearched` holds the project's links and its excluded files and folders. A chain of imports
    may pass through those, so the imports of their possible importers are resolved at once.
    """

    def __init__(
        self,
        root: str,
        files: frozenset[str],
        unsearched: Set[str],
        imports_of: Callable[[str], set[str]],
        jobs: int,
    ) -> None:
        self._files, self._imports_of = files, imports_of
        self._files_by_word: dict[bytes, set[str]] = defaultdict(set)
        self._importers: dict[str, set[str]] = defaultdict(set)
        self._resolved: set[str] = set()
        for path, words in _read_all(root, sorted(files), jobs):
            if words is None:
                self.resolve([path])
                continue
            for word in words.split():
                self._files_by_word[word].add(path)
        for path in unsearched - files:
            self.resolve(self._candidates(path))

    def resolve(self, paths: Iterable[str]) -> None:
        """Record what these files import, and follow any import that leaves the searched files."""
        pending = list(paths)
        while pending:
            path = pending.pop()
            if path not in self._resolved:
                self._resolved.add(path)
                imported = self._imports_of(path)
                for file in imported:
                    self._importers[file].add(path)
                pending += imported - self._files

    def importers(self, paths: Iterable[str]) -> frozenset[str]:
        """The paths, and the files that import them directly or not."""
        found = set(paths)
        newest = set(found)
        while newest:
            for path in newest:
                self.resolve(self._candidates(path))
            newest = {importer for path in found for importer in self._importers[path]} - found
            found |= newest
        return frozenset(found)

    def _candidates(self, path: str) -> Iterator[str]:
        """The files that may import the module or folder at `path`.

        To import `a/b/c.py`, a file in `a/b` must name `c`, and a file elsewhere in `a` must name
        `b` and `c`. No import has to name an `__init__.py` or the `src` folder.
        """
        folder, name = os.path.split(path)
        is_implicit = name in ("__init__.py", SOURCE_FOLDER)
        candidates = self._files if is_implicit else self._files_naming(name.removesuffix(".py"))
        for around in ancestors(folder):
            prefix = os.path.join(around, "")
            yield from (file for file in candidates if file.startswith(prefix))
            if os.path.basename(around) != SOURCE_FOLDER:
                candidates = candidates & self._files_naming(os.path.basename(around))

    def _files_naming(self, name: str) -> Set[str]:
        # The bytes of a non-ASCII name depend on the importer's encoding, so any file may have it.
        return self._files_by_word[name.encode()] if name.isascii() else self._files


def _read_all(root: str, paths: list[str], jobs: int) -> Iterator[tuple[str, bytes | None]]:
    starts = range(0, len(paths), _FILES_PER_BATCH)
    batches = [tuple(paths[start : start + _FILES_PER_BATCH]) for start in starts]
    for batch, words in run_all(partial(_read_batch, root), batches, min(jobs, len(batches))):
        yield from dict.fromkeys(batch).items() if isinstance(words, Death) else words.items()


def _read_batch(root: str, paths: tuple[str, ...]) -> dict[str, bytes | None]:
    return {path: _words_in_imports(path, root) for path in paths}


def _words_in_imports(path: str, root: str) -> bytes | None:
    """The words in the file's import statements; None if its imports must be resolved instead."""
    if is_notebook_path(path):
        return None
    try:
        data = read_bytes(path)
    except Unreadable:
        return b""
    is_wide_encoding = b"\0" in data
    if is_wide_encoding or b"sys.path" in data:
        return None
    last_import = data.rfind(b"import")
    statements = []
    end = 0
    while end <= last_import and (rest := _REST_OF_IMPORT.search(data, end)):
        start = data.rfind(b"\n", end, rest.start())
        while start > end and data.endswith(_CONTINUATIONS, end, start):
            start = data.rfind(b"\n", end, start)
        statements.append(data[max(start, end) : rest.end()])
        end = rest.end()
    code = b" ".join(statements)
    # `from .. import x` in the root folder leaves the project, and `x` may import the project.
    dots_that_leave_root = b"." * (path.count(os.sep) - root.count(os.sep) + 1)
    if dots_that_leave_root in code.translate(None, b" \t\r\n\\"):
        return None
    return code.translate(_ONLY_WORDS)
