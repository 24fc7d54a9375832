"""Where names live."""

from __future__ import annotations

from mxlint.analysis.values import Value
from mxlint.source import tree


class Scope:
    __slots__ = ("module", "names", "outer", "parent")

    def __init__(self, parent: Scope | None, module: Namespace) -> None:
        self.parent = parent
        self.module = module
        self.names: dict[str, Value] = {}
        self.outer: dict[str, Scope] = {}
        """The home of each name declared `global` or `nonlocal`."""

    def home_of(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope is not None and name not in scope.names:
            scope = scope.parent
        return scope


class Namespace(Value):
    """A module or package of the project. Its top level runs when a name in it is first needed."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.scope = Scope(None, self)
        self.stars: list[Value] = []
        self.has_started = False


class Imported(Value):
    """A name that an import binds, not looked up yet: most imports never matter."""

    def __init__(self, module: tree.Module, source: str, level: int, name: str | None) -> None:
        self.importer = module.path
        self.source = source
        self.level = level
        self.name = name
        self.value: Value | None = None
