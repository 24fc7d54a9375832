"""Build text edits that read as the file's author would have written them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from mxlint.analysis import syntax
from mxlint.findings import Edit, Span
from mxlint.source import tree
from mxlint.source.text import LITERAL, comments_in

_LONGEST_LINE = 100


def is_one_line(node: tree.Node) -> bool:
    return "\n" not in node.text


def replace(node: tree.Node, text: str) -> Edit:
    return Edit(Span(node.module.path, node.start, node.end), text)


def insert(module: tree.Module, offset: int, text: str) -> Edit:
    return Edit(Span(module.path, offset, offset), text)


def line_start(node: tree.Node) -> int:
    return node.module.text.rfind("\n", 0, node.start) + 1


def line_end(node: tree.Node) -> int:
    """The offset of the line break after the node's last line."""
    end = node.module.text.find("\n", node.end)
    return len(node.module.text) if end < 0 else end


def indent_of(node: tree.Node) -> str:
    line = node.module.text[line_start(node) : node.start]
    return line[: len(line) - len(line.lstrip(" \t\f"))].lstrip("\f")


def indent_step(module: tree.Module) -> str:
    """One level of the file's indentation."""
    inner = (block[0] for statement in module.body for block in syntax.blocks(statement))
    return next((step for node in inner if (step := indent_of(node))), "    ")


def has_own_lines(statement: tree.Node) -> bool:
    """Whether no other code shares the statement's lines, as in `if x: y`, `a; b` or a magic."""
    text = statement.module.text
    before = text[line_start(statement) : statement.start]
    after = text[statement.end : line_end(statement)]
    return not before.strip() and bool(re.fullmatch(r"[\s;]*(#.*)?", after))


def starts_own_line(statement: tree.Node) -> bool:
    """Whether a line can be inserted before the statement. That excludes an `elif`."""
    before = statement.module.text[line_start(statement) : statement.start]
    is_elif = isinstance(statement, tree.If) and statement.text.startswith("elif")
    return not before.strip() and not is_elif


def dedent(code: str, columns: int) -> str:
    """Shift all lines but the first to the left, leaving strings as they are."""
    pattern = rf"({LITERAL.pattern})|\n[ \t]{{0,{max(columns, 0)}}}"
    return re.sub(pattern, lambda found: found[1] or "\n", code, flags=re.DOTALL)


def shift(code: str, columns: int, blank: str = " ") -> str:
    """Shift all lines but the first to the right, or to the left if `columns` is negative."""
    if columns <= 0:
        return dedent(code, -columns)
    pattern = rf"({LITERAL.pattern})|\n(?!\n)"
    return re.sub(pattern, lambda found: found[1] or f"\n{blank * columns}", code, flags=re.DOTALL)


def moved(node: tree.Node, indent: str, prefix: str = "", text: str = "") -> str:
    """`prefix` and the node's code (or `text`), with later lines realigned for a new `indent`."""
    column = node.start - line_start(node)
    later = node.text.split("\n")[1:]
    is_hanging = any(line.strip() and line[:column].strip() for line in later)
    columns = len(indent) - len(indent_of(node)) if is_hanging else len(indent + prefix) - column
    return prefix + shift(text or node.text, columns, "\t" if "\t" in indent_of(node) else " ")


def insert_after(statement: tree.Node, lines: Sequence[str]) -> Edit:
    """Insert lines after the statement, at its indentation. Check `has_own_lines` first."""
    indent = indent_of(statement)
    text = "".join(f"\n{indent}{line}" if line else "\n" for line in lines)
    return insert(statement.module, line_end(statement), text)


def insert_before(statement: tree.Node, lines: Sequence[str]) -> Edit:
    """Insert lines before the statement, at its indentation. Check `starts_own_line` first."""
    indent = indent_of(statement)
    text = "".join(f"{indent}{line}\n" if line else "\n" for line in lines)
    decorators: list[tree.Node] = getattr(statement, "decorators", [])
    return insert(statement.module, line_start(decorators[0] if decorators else statement), text)


def replace_lines(statement: tree.Node, text: str) -> Edit:
    """Replace the whole lines that a statement is on, with their last line break."""
    return Edit(Span(statement.module.path, line_start(statement), line_end(statement) + 1), text)


def delete(statement: tree.Node) -> Edit:
    """Remove a statement's lines, but keep their comments. Its block must not become empty."""
    module, end = statement.module, line_end(statement)
    if comments_in(statement.text):
        comments = f"\n{indent_of(statement)}".join(comments_in(module.text[statement.start : end]))
        return Edit(Span(module.path, statement.start, end), comments)
    if (comment := module.text.find("#", statement.end, end)) >= 0:
        return Edit(Span(module.path, statement.start, comment), "")
    return Edit(Span(module.path, max(line_start(statement) - 1, 0), end), "")


def as_operand(node: tree.Node) -> str:
    """The expression's text, in parentheses if a method call after it needs them."""
    is_atom = isinstance(node, tree.Name | tree.Attribute | tree.Call | tree.Subscript)
    return node.text if is_atom else f"({node.text})"


def usual_quote(module: tree.Module) -> str:
    """The quotation mark that most of the file's one-line strings have."""
    found = module.answers.get(usual_quote)
    if not isinstance(found, str):
        strings = (each[:3] for each in LITERAL.findall(module.text))
        marks = [each[0] for each in strings if each[0] != "#" and each != each[0] * 3]
        found = module.answers[usual_quote] = '"' if marks.count('"') > marks.count("'") else "'"
    return found


def fits(line: str) -> bool:
    return len(line) <= _LONGEST_LINE


def add_arguments(call: tree.Call, arguments: Sequence[str]) -> Edit:
    """Append keyword arguments, on new lines if the call has one a line or would get too long."""
    text = ", ".join(arguments)
    if not call.args:
        return insert(call.module, call.end - 1, text)
    last = call.args[-1]
    starts_line = not call.module.text[line_start(last) : last.start].strip()
    shares_line = any(each.start >= line_start(last) for each in call.args[:-1])
    is_long = line_end(last) - line_start(last) + len(text) + 2 > _LONGEST_LINE
    if starts_line and not shares_line:
        text = "".join(f",\n{indent_of(last)}{argument}" for argument in arguments)
    elif is_long:
        first = next(each for each in call.args if each.start >= line_start(last) or each is last)
        margin = re.sub(r"[^\t]", " ", call.module.text[line_start(first) : first.start])
        text = f",\n{margin}{text}"
    else:
        text = f", {text}"
    return insert(call.module, last.end, text)
