"""Build text edits that read as the file's author would have written them."""

from __future__ import annotations

import builtins
import re
import sys
from collections.abc import Iterator, Sequence

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings
from mxlint.findings import Edit, Span
from mxlint.source import tree
from mxlint.source.text import LITERAL

_LONGEST_LINE = 100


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
    """Whether lines can go around it: no `if x: y`, `a; b` or notebook magic shares its line."""
    text = statement.module.text
    before = text[line_start(statement) : statement.start]
    after = text[statement.end : line_end(statement)]
    return not before.strip() and bool(re.fullmatch(r"[\s;]*(#.*)?", after))


def starts_own_line(statement: tree.Node) -> bool:
    """Whether a line can go before it. None can before an `elif`."""
    before = statement.module.text[line_start(statement) : statement.start]
    is_elif = isinstance(statement, tree.If) and statement.text.startswith("elif")
    return not before.strip() and not is_elif


def dedent(code: str, columns: int) -> str:
    """Shift all lines but the first to the left, leaving strings as they are."""
    pattern = rf"({LITERAL.pattern})|\n[ \t]{{0,{max(columns, 0)}}}"
    return re.sub(pattern, lambda found: found[1] or "\n", code, flags=re.DOTALL)


def shift(code: str, columns: int, blank: str = " ") -> str:
    """Like `dedent`, but to the right, or to the left by a negative number."""
    if columns <= 0:
        return dedent(code, -columns)
    pattern = rf"({LITERAL.pattern})|\n(?!\n)"
    return re.sub(pattern, lambda found: found[1] or f"\n{blank * columns}", code, flags=re.DOTALL)


def moved(node: tree.Node, indent: str, prefix: str = "", text: str = "") -> str:
    """The code, or new `text` for it, as it reads after `indent` and `prefix` on another line."""
    column = node.start - line_start(node)
    later = node.text.split("\n")[1:]
    is_hanging = any(line.strip() and line[:column].strip() for line in later)
    columns = len(indent) - len(indent_of(node)) if is_hanging else len(indent + prefix) - column
    return prefix + shift(text or node.text, columns, "\t" if "\t" in indent_of(node) else " ")


def insert_after(statement: tree.Node, lines: Sequence[str]) -> Edit:
    """New statements in the same block. Check `has_own_lines` first."""
    indent = indent_of(statement)
    text = "".join(f"\n{indent}{line}" if line else "\n" for line in lines)
    return insert(statement.module, line_end(statement), text)


def insert_before(statement: tree.Node, lines: Sequence[str]) -> Edit:
    """New statements in the same block. Check `has_own_lines` first."""
    indent = indent_of(statement)
    text = "".join(f"{indent}{line}\n" if line else "\n" for line in lines)
    decorators: list[tree.Node] = getattr(statement, "decorators", [])
    return insert(statement.module, line_start([*decorators, statement][0]), text)


def delete(statement: tree.Node) -> Edit:
    """Remove a statement's lines, but not a comment beside it. Its block must have another."""
    module, end = statement.module, line_end(statement)
    comment = module.text.find("#", statement.end, end)
    if comment >= 0:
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
    """Keyword arguments after the others, on a new line where the call is laid out that way."""
    text = ", ".join(arguments)
    if not call.args:
        return insert(call.module, call.end - 1, text)
    last = call.args[-1]
    starts_line = not call.module.text[line_start(last) : last.start].strip()
    has_company = any(each.start >= line_start(last) for each in call.args[:-1])
    is_long = line_end(last) - line_start(last) + len(text) + 2 > _LONGEST_LINE
    if starts_line and not has_company:
        text = "".join(f",\n{indent_of(last)}{argument}" for argument in arguments)
    elif is_long:
        first = next(each for each in call.args if each.start >= line_start(last) or each is last)
        margin = re.sub(r"[^\t]", " ", call.module.text[line_start(first) : first.start])
        text = f",\n{margin}{text}"
    else:
        text = f", {text}"
    return insert(call.module, last.end, text)


def fresh_name(module: tree.Module, wanted: str, taken: Sequence[str] = ()) -> str:
    """A name that the file does not use."""
    name, number = wanted, 1
    used = bindings.index_of(module).names
    while name in taken or name in used or hasattr(builtins, name):
        number += 1
        name = f"{wanted}_{number}"
    return name


def spell(place: tree.Node, dotted: str) -> tuple[str, list[Edit]]:
    """How code at this place names an API, and the import that it needs first, if any."""
    spellings = []
    for local, meaning in _imports_at(place):
        if dotted == meaning or dotted.startswith(f"{meaning}."):
            spellings.append(local + dotted[len(meaning) :])
    if spellings:
        return min(spellings, key=lambda text: text.count(".")), []
    package, _, rest = dotted.partition(".")
    alias = {"mxnet": "mx", "numpy": "np"}.get(package, package)
    if ("np", "mxnet.np") in _imports_at(place) and package == "numpy":
        alias = "onp"
    binding = bindings.index_of(place.module).top.bindings.get(alias)
    later = binding.definitions if binding else []
    # A later `import mxnet as mx` at the top level gives the name the same meaning.
    is_same = bool(later) and all(_meaning_of(each) == package for each in later)
    if not (is_same and syntax.is_in(place.module.body, place)):
        alias = fresh_name(place.module, alias)
    line = f"import {package}" if alias == package else f"import {package} as {alias}"
    return f"{alias}.{rest}" if rest else alias, [_add_import(place, line)]


def _imports_at(place: tree.Node) -> Iterator[tuple[str, str]]:
    """The imported names that are surely bound here, with what each means."""
    index, function = bindings.index_of(place.module), bindings.function_of(place)
    scope = index.scope_inside(function)
    for name in index.imported:
        binding = index.look_up(name, scope)
        meanings = set(map(_meaning_of, binding.definitions)) if binding else set()
        if binding and len(meanings) == 1 and (meaning := meanings.pop()):
            is_outer = binding.scope is not scope
            if any(_is_bound_at(each, place, is_outer) for each in binding.definitions):
                yield name, meaning


def _is_bound_at(alias: tree.Node, place: tree.Node, is_outer: bool) -> bool:
    """An import under an `if` may not have run. One in a `try` has, or the program has ended."""
    statement, *around = bindings.enclosing(alias)
    branches = (each for each in around if isinstance(each, tree.If | tree.For | tree.While))
    if not all(syntax.contains(each, place) for each in branches):
        return False
    is_unconditional = not around or isinstance(around[0], tree.FunctionDef)
    return statement.end <= place.start or (is_outer and is_unconditional)


def _meaning_of(definition: tree.Node) -> str:
    return bindings.imported_by(definition) if isinstance(definition, tree.Alias) else ""


def top_imports(module: tree.Module, before: int) -> list[tree.Node]:
    """The top level's imports that have lines of their own and end by this offset."""
    found = module.answers.get(top_imports)
    if not isinstance(found, list):
        imports = (each for each in module.body if isinstance(each, tree.Import | tree.ImportFrom))
        found = module.answers[top_imports] = list(filter(has_own_lines, imports))
    return [each for each in found if each.end <= before]


def _packages_of(statement: tree.Node) -> set[str]:
    return {_meaning_of(each).partition(".")[0] for each in statement.children()}


def _add_import(place: tree.Node, line: str) -> Edit:
    earlier = top_imports(place.module, place.start)
    related = [each for each in earlier if "mxnet" in _packages_of(each)]
    standard = [each for each in earlier if _packages_of(each) <= sys.stdlib_module_names]
    if standard and line.split()[1].partition(".")[0] in sys.stdlib_module_names:
        return insert_after(standard[-1], [line])
    if related:
        return insert_before(related[0], [line])
    if relative := [each for each in earlier if getattr(each, "level", 0)]:
        return insert_before(relative[0], [line])
    if earlier:
        return insert_after(earlier[-1], [line])
    return insert_before(syntax.placements(place)[-1][0], [line])
