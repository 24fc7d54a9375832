from __future__ import annotations

from mxlint.analysis.values import Value, join
from mxlint.source import tree


class Scope:
    __slots__ = ("_replaced", "module", "names", "outer", "parent")

    def __init__(self, parent: Scope | None, module: Namespace) -> None:
        self.parent = parent
        self.module = module
        self.names: dict[str, Value] = {}
        self.outer: dict[str, Scope] = {}
        """The scope that owns each name declared `global` or `nonlocal`."""
        self._replaced: list[dict[str, Value | None]] = []  # for each open branch, the old values

    def assign(self, name: str, value: Value) -> None:
        if self._replaced:
            self._replaced[-1].setdefault(name, self.names.get(name))
        self.names[name] = value

    def enter_branch(self) -> None:
        self._replaced.append({})

    def leave_branch(self) -> dict[str, Value]:
        """Undo the branch's assignments, and return the last value that it gave each name."""
        assigned = {}
        for name, earlier in self._replaced.pop().items():
            assigned[name] = self.names[name]
            if earlier is None:
                del self.names[name]
            else:
                self.names[name] = earlier
        return assigned

    def merge(self, branches: list[dict[str, Value]]) -> None:
        """Join the results of `leave_branch`: each name may now have its value from any branch."""
        for name in dict.fromkeys(name for assigned in branches for name in assigned):
            before = self.names.get(name)
            merged, *others = filter(None, (each.get(name, before) for each in branches))
            for value in others:
                merged = merged if value is merged else join([merged, value])
            self.assign(name, merged)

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
        self.stars: list[Value] = []  # the `x` of each `from x import *`
        self.has_started = False


class Imported(Value):
    """A name that an import binds, not looked up yet: most imports never matter."""

    def __init__(self, module: tree.Module, source: str, level: int, name: str | None) -> None:
        self.importer = module.path
        self.source = source
        self.level = level
        self.name = name
        self.value: Value | None = None
