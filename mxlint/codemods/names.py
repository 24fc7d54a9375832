from __future__ import annotations

import builtins
from collections.abc import Container
from itertools import chain, count

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings
from mxlint.source import tree

_BUILTINS = frozenset(dir(builtins))


class Names:
    """Gives out names that are not in use, each of them once."""

    def __init__(self, *in_use: Container[str]) -> None:
        self._given: set[str] = set()
        self._in_use = (*in_use, _BUILTINS, self._given)

    @classmethod
    def in_file(cls, module: tree.Module, *also_in_use: Container[str]) -> Names:
        """A source of names that no scope of the file uses."""
        return cls(bindings.index_of(module).names, *also_in_use)

    @classmethod
    def in_function(cls, place: tree.Node) -> Names:
        """A source of new variables for the function around this place."""
        index = bindings.index_of(place.module)
        function = place if isinstance(place, tree.FunctionDef) else bindings.function_of(place)
        mentioned = map(bindings.binding_of, syntax.walk([function] if function else []))
        return cls(index.top.bindings, index.unbound, {each.name for each in mentioned if each})

    def is_free(self, name: str) -> bool:
        return not any(name in each for each in self._in_use)

    def new(self, *wanted: str) -> str:
        """The first free name in `wanted`; else the first with a number, as in `total_2`."""
        numbered = (f"{wanted[0]}_{number}" for number in count(2))
        name = next(filter(self.is_free, chain(wanted, numbered)))
        self._given.add(name)
        return name


def label_of(node: tree.Node) -> str:
    """A word to build a new name from: "loss" for `loss`, `self._loss` or `stats["loss"]`."""
    match node:
        case tree.Subscript(index=tree.Constant(value=str(key))) if key.isidentifier():
            return key
        case tree.Attribute(attr=name) | tree.Name(id=name):
            return name.strip("_") or "values"
    inner = (each for each in syntax.walk(node.children()) if isinstance(each, tree.Name))
    return next(map(label_of, inner), "values")
