"""Put new code together from pieces of the user's own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from mxlint.analysis import syntax
from mxlint.codemods import edits
from mxlint.source import tree
from mxlint.source.text import LITERAL


def dot_of(method: tree.Attribute) -> int:
    """The offset of the dot, which comes after any parentheses around the owner."""
    return method.module.text.rindex(".", method.value.end, method.end)


def shows_its_code(field: tree.Formatted) -> bool:
    """Whether the f-string field is written `{value=}`, which prints its own source text."""
    return field.module.text[field.value.end : field.end].lstrip(") ").startswith("=")


def spliced(node: tree.Node, changes: Mapping[tree.Node, str]) -> str:
    """The node's code, with each inner node that is a key of `changes` replaced by its text."""
    return spliced_range(node.module, node.start, node.end, changes)


def spliced_range(
    module: tree.Module, start: int, end: int, changes: Mapping[tree.Node, str]
) -> str:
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
    code = spliced_range(module, start, edits.line_end(statement), changes)
    return edits.dedent(code.lstrip(), len(edits.indent_of(statement)))


def bare(code: str) -> str:
    """The code on one line and without its comments, for measuring or comparing it."""
    return " ".join(LITERAL.sub(lambda found: "" if found[0][0] == "#" else found[0], code).split())


def indented(lines: Iterable[str], indent: str) -> list[str]:
    """Indent each piece of code, which may span lines. Blank lines and strings stay as they are."""
    return [indent + edits.shift(code, 1, indent) if code else "" for code in lines]


def as_statements(lines: Iterable[str], place: tree.Node) -> str:
    """The lines as one text that can replace the statement at `place`, at its indentation."""
    return "\n".join(indented(lines, edits.indent_of(place))).lstrip()


def operand(node: tree.Node, code: str) -> str:
    """`code`, which replaces the node, in parentheses if `node.method()` would need them."""
    return code if edits.as_operand(node) == node.text else f"({code})"
