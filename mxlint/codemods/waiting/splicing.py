"""Write code again with some of its parts replaced, where its layout allows that."""

from __future__ import annotations

from collections.abc import Mapping

from mxlint.analysis import syntax
from mxlint.analysis.waiting.arrays import array_read_by
from mxlint.codemods import edits
from mxlint.source import tree


def spliced(node: tree.Node, parts: Mapping[tree.Node, str]) -> str:
    """The node's text, with new text for these parts of it, which must not overlap."""
    text, position, pieces = node.module.text, node.start, []
    for part in sorted(parts, key=lambda each: each.start):
        pieces += [text[position : part.start], parts[part]]
        position = part.end
    return "".join(pieces) + text[position : node.end]


def dot_of(method: tree.Attribute) -> int:
    """The offset of the dot, which comes after any parentheses around the owner."""
    return method.module.text.rindex(".", method.value.end, method.end)


def is_one_line(node: tree.Node) -> bool:
    return "\n" not in node.text


def is_async(loop: tree.For) -> bool:
    return loop.text.startswith("async")


def shows_its_code(field: tree.Formatted) -> bool:
    """Whether this is written `{value=}`, so that an edit would be printed."""
    return field.module.text[field.value.end : field.end].lstrip(") ").startswith("=")


def unread(read: tree.Node) -> str:
    """`x.asscalar()` or `float(x)` without the read, ready for a method call."""
    array = array_read_by(read)
    assert array is not None
    return edits.as_operand(array)


def label_of(node: tree.Node) -> str:
    """A word for a variable, an attribute or an entry, from which to make a new name."""
    match node:
        case tree.Subscript(index=tree.Constant(value=str(key))) if key.isidentifier():
            return key
        case tree.Attribute(attr=name) | tree.Name(id=name):
            return name.strip("_") or "values"
    inner = (each for each in syntax.walk(node.children()) if isinstance(each, tree.Name))
    return next(map(label_of, inner), "values")
