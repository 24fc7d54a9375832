"""Who imports whom, and which files reach MXNet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from mxlint.engine.resolver import MXNET_PACKAGES, Resolver, is_plain_module

if TYPE_CHECKING:
    from mxlint.engine.index import Facts
    from mxlint.engine.scan import ScannedImport


def names_mxnet(statement: ScannedImport) -> bool:
    """Whether the statement names MXNet, or a package that is built on MXNet."""
    level, name, members = statement
    top, _, rest = name.partition(".")
    inner = [rest.partition(".")[0]] if rest else members or ()
    if level or (top == "gluoncv" and rest.startswith("torch")):
        return False
    return top in MXNET_PACKAGES or "mxnet" in inner or (top == "gluonts" and "mx" in inner)


class ImportGraph:
    """The imports between `files` and all that they import, directly or not."""

    def __init__(
        self, files: Iterable[str], facts: Callable[[str], Facts], resolver: Resolver
    ) -> None:
        self._imported: dict[str, set[str]] = {}
        self._importers: dict[str, set[str]] = defaultdict(set)
        users = set()
        pending = list(files)
        while pending:
            path = pending.pop()
            if path in self._imported:
                continue
            imported, imports_mxnet = direct_imports(path, facts(path), resolver)
            self._imported[path] = imported
            if imports_mxnet:
                users.add(path)
            for file in imported:
                self._importers[file].add(path)
            pending.extend(imported)
        self.programs = _reachable(users, self._importers)
        """The files that import MXNet, directly or through other files."""

    def importers(self, paths: Iterable[str]) -> set[str]:
        """The paths, and the files that import them directly or not."""
        return _reachable(paths, self._importers)

    def imported(self, path: str) -> set[str]:
        """The path, and the files that it imports directly or not."""
        return _reachable([path], self._imported)


def direct_imports(path: str, facts: Facts, resolver: Resolver) -> tuple[set[str], bool]:
    """The project's files that this one imports or runs, and whether it imports MXNet."""
    imported = set(filter(None, (resolver.script(path, script) for script in facts.scripts)))
    imports_mxnet = False
    for statement in facts.imports:
        found = list(_files_of(statement, path, resolver))
        imported.update(file for file in found if file.endswith(".py"))
        imports_mxnet = imports_mxnet or (not found and names_mxnet(statement))
    return imported, imports_mxnet


def _files_of(statement: ScannedImport, importer: str, resolver: Resolver) -> Iterator[str]:
    level, name, members = statement
    found = resolver.resolve(importer, name, level)
    if found is None:
        return
    yield found
    if members is None:
        # `import a.b.c` binds `a`, and with it all that `a` and `a.b` hold.
        while name := name.rpartition(".")[0]:
            yield from filter(None, [resolver.resolve(importer, name, 0)])
    elif not is_plain_module(found):
        yield from filter(None, (resolver.submodule(found, member) for member in members))


def _reachable(starts: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    seen = set(starts)
    frontier = seen
    while frontier:
        frontier = set().union(*(edges.get(path, ()) for path in frontier)) - seen
        seen |= frontier
    return seen
