"""Find the importers of a few files in a large project, without resolving every import in it.

A file can only import a module whose name stands in one of its import statements. Searching bytes
for that name is many times quicker than decoding each file and resolving its imports.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set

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
    """Searches `files`. Each is read once, when the search is made.

    An import may also lead through a link or an excluded folder, whose names are `detours`.
    """

    def __init__(
        self,
        files: frozenset[str],
        detours: Iterable[str],
        imports_of: Callable[[str], set[str]],
        jobs: int,
    ) -> None:
        self._files, self._imports_of = files, imports_of
        self._files_by_word: dict[bytes, set[str]] = defaultdict(set)
        self._importers: dict[str, set[str]] = defaultdict(set)
        self._resolved: set[str] = set()
        for path, words in _read_all(sorted(files), jobs):
            if words is None:
                self.resolve([path])
                continue
            for word in words.split():
                self._files_by_word[word].add(path)
        for name in list(detours):
            if name.isidentifier():
                self.resolve(self._naming(name))

    def resolve(self, paths: Iterable[str]) -> None:
        """Note what these files import. What lies outside the searched files is followed too."""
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
        """An importer names the module, and each folder around it that the importer is not in."""
        folder, name = os.path.split(path)
        naming = self._files if name == "__init__.py" else self._naming(name.removesuffix(".py"))
        for around in ancestors(folder):
            prefix = os.path.join(around, "")
            yield from (file for file in naming if file.startswith(prefix))
            if os.path.basename(around) != SOURCE_FOLDER:
                naming = naming & self._naming(os.path.basename(around))

    def _naming(self, name: str) -> Set[str]:
        # The bytes of any other name depend on the importer's encoding.
        return self._files_by_word[name.encode()] if name.isascii() else self._files


def _read_all(paths: list[str], jobs: int) -> Iterator[tuple[str, bytes | None]]:
    starts = range(0, len(paths), _FILES_PER_BATCH)
    batches = [tuple(paths[start : start + _FILES_PER_BATCH]) for start in starts]
    for batch, words in run_all(_read_batch, batches, min(jobs, len(batches))):
        yield from dict.fromkeys(batch).items() if isinstance(words, Death) else words.items()


def _read_batch(paths: tuple[str, ...]) -> dict[str, bytes | None]:
    return {path: _words_in_imports(path) for path in paths}


def _words_in_imports(path: str) -> bytes | None:
    """At least the words of the file's import statements; None if bytes alone cannot tell."""
    if is_notebook_path(path):
        return None
    try:
        data = read_bytes(path)
    except Unreadable:
        return b""
    last_import = data.rfind(b"import")
    is_wide_encoding = b"\0" in data
    if is_wide_encoding or data.find(b"sys.path", 0, last_import + 1) >= 0:
        return None
    statements = []
    end = 0
    while end <= last_import and (rest := _REST_OF_IMPORT.search(data, end)):
        start = data.rfind(b"\n", end, rest.start())
        while start > end and data.endswith(_CONTINUATIONS, end, start):
            start = data.rfind(b"\n", end, start)
        statements.append(data[max(start, end) : rest.end()])
        end = rest.end()
    return b" ".join(statements).translate(_ONLY_WORDS)
