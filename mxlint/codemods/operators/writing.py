"""Put new code together from pieces of the user's own."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterable, Mapping
from itertools import chain, count, takewhile

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan
from mxlint.source import tree
from mxlint.source.text import LITERAL


def substituted(node: tree.Node, changes: Mapping[tree.Node, str]) -> str:
    """The node's code, with other code in place of some nodes in it."""
    return _spliced(node.module, node.start, node.end, changes)


def _spliced(module: tree.Module, start: int, end: int, changes: Mapping[tree.Node, str]) -> str:
    pieces = []
    for node in sorted(changes, key=lambda each: (each.start, -each.end)):
        if start <= node.start and node.end <= end:
            pieces += [module.text[start : node.start], changes[node]]
            start = node.end
    return "".join([*pieces, module.text[start:end]])


def with_comments(statement: tree.Node, changes: Mapping[tree.Node, str]) -> str:
    """A statement with the comments above and beside it, shifted to the left margin."""
    module, start = statement.module, edits.line_start(statement)
    block = syntax.placements(statement)[0][1]
    position = block.index(statement)
    floor = block[position - 1].end if position else 0
    while start > floor:
        above = module.text.rfind("\n", 0, start - 1) + 1
        if above < floor or not module.text[above:start].lstrip().startswith("#"):
            break
        start = above
    code = _spliced(module, start, edits.line_end(statement), changes)
    return edits.dedent(code.lstrip(), len(edits.indent_of(statement)))


def bare(code: str) -> str:
    """The code on one line and without its comments, to measure or compare."""
    return " ".join(LITERAL.sub(lambda found: "" if found[0][0] == "#" else found[0], code).split())


def indented(lines: Iterable[str], indent: str) -> list[str]:
    """Each of these may have several lines itself. Those inside strings stay as they are."""
    pattern = re.compile(rf"({LITERAL.pattern})|\n(?!\n)", re.DOTALL)
    return [e and indent + pattern.sub(lambda found: found[1] or f"\n{indent}", e) for e in lines]


def as_statements(lines: Iterable[str], place: tree.Node) -> str:
    """The code to put where a statement starts."""
    return "\n".join(indented(lines, edits.indent_of(place))).lstrip()


def operand(node: tree.Node, code: str) -> str:
    """Code that stands for the node, in parentheses if a method call after it needs them."""
    return code if edits.as_operand(node) == node.text else f"({code})"


class Names:
    """New variables for one function, or for a file's top level."""

    def __init__(self, place: tree.Node) -> None:
        index = bindings.index_of(place.module)
        function = place if isinstance(place, tree.FunctionDef) else bindings.function_of(place)
        self._taken = {*index.top.bindings, *index.unbound, *dir(builtins)}
        for node in syntax.walk([function]) if function else ():
            self._taken.update(each.name for each in [bindings.binding_of(node)] if each)

    def new(self, *wanted: str) -> str:
        """The first of these that is free."""
        numbered = (f"{wanted[0]}_{number}" for number in count(2))
        name = next(each for each in chain(wanted, numbered) if each not in self._taken)
        self._taken.add(name)
        return name


def define(plan: Plan, place: tree.Node, name: str, source: str, **apis: str) -> str:
    """Add a function after the file's first imports, unless an earlier fix has, and name it.

    The source has `{name}` for the name and `{word}` for each API, and is indented by four spaces.
    """
    for word, api in apis.items():
        if (field := f"{{{word}}}") in source:
            source = source.replace(field, plan.spell(syntax.placements(place)[-1][0], api))
    module, step = place.module, edits.indent_step(place.module)
    source = source.strip("\n").replace("    ", step)
    if source.replace("{name}", name) in module.text:
        return name
    name = edits.fresh_name(module, name)
    source = source.replace("{name}", name)
    imports = edits.top_imports(module, place.start)
    if module.is_notebook or not imports:
        plan.insert_before(syntax.placements(place)[-1][0], [*source.split("\n"), "", ""])
        return name
    following = module.body[module.body.index(imports[0]) :]
    last = list(takewhile(imports.__contains__, following))[-1]
    end = edits.line_end(last)
    gap = len(module.text[end : end + 3]) - len(module.text[end : end + 3].lstrip("\n"))
    plan.add(edits.insert(module, end, f"\n\n\n{source}"))
    if gap < 3:
        plan.add(edits.insert(module, end + 1, "\n" * (3 - gap)))
    return name


def symbolic_namespace(place: tree.Node) -> str | None:
    """What the `hybrid_forward` around this place calls its `F`."""
    function = bindings.function_of(place)
    if isinstance(function, tree.FunctionDef) and function.name == "hybrid_forward":
        return function.params[1].name if function.params[1:] else None
    return None


def namespace_at(plan: Plan, place: tree.Node) -> str:
    """How code at this place names the operators of `mx.nd`."""
    return symbolic_namespace(place) or plan.spell(place, "mxnet.nd")
