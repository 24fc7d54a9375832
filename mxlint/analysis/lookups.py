"""Indexes of one file, so that no finding has to read all of a long file again."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Concatenate, ParamSpec, TypeVar, cast

from mxlint.analysis import syntax
from mxlint.analysis.in_place import changed_in
from mxlint.analysis.program import grouped
from mxlint.source import tree

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Function = tree.FunctionDef | tree.Lambda


def once_per_module(
    question: Callable[Concatenate[tree.Module, _P], _T],
) -> Callable[Concatenate[tree.Module, _P], _T]:
    """Keep the answer with the tree, which never changes, for every program that loads it."""

    @wraps(question)
    def remembered(module: tree.Module, /, *args: _P.args, **keywords: _P.kwargs) -> _T:
        key = question, *args, *keywords.items()
        if key not in module.answers:
            module.answers[key] = question(module, *args, **keywords)
        return cast(_T, module.answers[key])

    return remembered


@once_per_module
def words(module: tree.Module) -> Counter[str]:
    """How often each word occurs, in code, strings and comments alike."""
    return Counter(re.findall(r"\w+", module.text))


@once_per_module
def matches(module: tree.Module, pattern: str) -> list[re.Match[str]]:
    return list(re.finditer(pattern, module.text))


@once_per_module
def hidden_writes(module: tree.Module) -> str:
    """The different lines that hold `global`, `nonlocal` or `:=`."""
    lines = dict.fromkeys(module.text.split("\n"))
    return "\n".join(e for e in lines if "global " in e or "nonlocal " in e or ":=" in e)


class Code:
    """The body of a function or a module. All lists are in source order."""

    def __init__(self, body: list[tree.Node]) -> None:
        self.body = body

    @cached_property
    def assigned(self) -> frozenset[str]:
        return frozenset(syntax.assigned_names(self.body))

    @cached_property
    def declared_outer(self) -> frozenset[str]:
        """The names under its own `global` and `nonlocal` statements."""
        return frozenset(
            name.text
            for each in syntax.statements(self.body)
            if isinstance(each, tree.Simple) and each.kind in ("global", "nonlocal")
            for name in each.values
        )

    @cached_property
    def imports(self) -> list[tree.Import | tree.ImportFrom]:
        own = syntax.statements(self.body)
        return [each for each in own if isinstance(each, tree.Import | tree.ImportFrom)]

    @cached_property
    def has_branches(self) -> bool:
        return any(isinstance(each, tree.If | tree.Try) for each in syntax.statements(self.body))

    def assignments(self, text: str) -> list[tree.Node]:
        """The targets of its own statements that are written this way."""
        return self._assignments.get(text, [])

    def changed_in_place(self, text: str) -> list[tree.Node]:
        return self._changed_in_place.get(text, [])

    def mentions(self, text: str) -> list[tree.Node]:
        """The names and attributes that are written this way, in inner functions too."""
        return self._contents[0].get(text, [])

    def functions_mentioning(self, text: str) -> list[_Function]:
        return self._functions_by_mention.get(text, [])

    @cached_property
    def _assignments(self) -> dict[str, list[tree.Node]]:
        own = syntax.statements(self.body)
        return grouped((target.text, target) for each in own for target in syntax.targets(each))

    @cached_property
    def _changed_in_place(self) -> dict[str, list[tree.Node]]:
        return grouped((each.text, each) for each in changed_in(self.body))

    @cached_property
    def _contents(self) -> tuple[dict[str, list[tree.Node]], list[_Function]]:
        mentions: dict[str, list[tree.Node]] = defaultdict(list)
        functions = []
        for node in syntax.walk(self.body):
            if isinstance(node, tree.Name | tree.Attribute):
                mentions[node.text].append(node)
            elif isinstance(node, _Function):
                functions.append(node)
        return mentions, functions

    @cached_property
    def _functions_by_mention(self) -> dict[str, list[_Function]]:
        found = defaultdict(list)
        for function in self._contents[1]:
            inside = syntax.walk([function])
            for text in {e.text for e in inside if isinstance(e, tree.Name | tree.Attribute)}:
                found[text].append(function)
        return found


@once_per_module
def code_of(module: tree.Module, function: tree.FunctionDef | None, /) -> Code:
    """None stands for the module's top level."""
    return Code(function.body if function else module.body)


def code_around(node: tree.Node) -> Code:
    """The body of the function around the node, else of its module."""
    functions = (each for each in syntax.ancestors(node) if isinstance(each, tree.FunctionDef))
    return code_of(node.module, next(functions, None))
