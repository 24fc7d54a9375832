"""Define helpers and variables at the top level of the user's file."""

from __future__ import annotations

import re
from itertools import takewhile

from mxlint.analysis import syntax
from mxlint.analysis.flow.bindings import index_of
from mxlint.analysis.flow.paths import cell_of
from mxlint.codemods import edits, imports
from mxlint.codemods.names import Names
from mxlint.codemods.plan import Plan
from mxlint.source import tree

_FIELD = re.compile(r"\{(\w+)\}")
_BLANK_LINES_AROUND = 2


def define_helper(plan: Plan, place: tree.Node, name: str, template: str, /, **apis: str) -> str:
    """Put a function or class below the imports, unless an earlier fix has, and give its name.

    The template is indented by four spaces. `{name}` stands for the helper's name, which gets a
    number if the file uses it already. A keyword such as `nd="mxnet.nd"` fills in `{nd}`.
    Every place in a file gets the same edits, so several fixes define the helper once.
    """
    module = place.module
    template = template.strip("\n").replace("    ", edits.indent_step(module))
    apis = {field: api for field, api in apis.items() if f"{{{field}}}" in template}
    if earlier := _earlier_helper(module, name, template):
        spellings = {field: imports.spell(earlier, api)[0] for field, api in apis.items()}
        expected = _filled(template, name=earlier.name, **spellings)
        if earlier.text.split() != expected.split():
            plan.assume(earlier, f"`{earlier.name}` is as an earlier fix wrote it")
        return earlier.name

    name = Names.in_file(module).new(name)
    last_import = _last_import(place)
    following = _statement_after(last_import) if last_import else syntax.placements(place)[-1][0]
    spellings = {field: plan.spell(following, api) for field, api in apis.items()}
    lines = _filled(template, name=name, **spellings).split("\n")
    margin = [""] * _BLANK_LINES_AROUND
    if last_import:
        plan.insert_after(last_import, [*margin, *lines])
        _leave_room_after(plan, last_import)
    else:
        plan.insert_before(following, [*lines, *margin])
    return name


def _leave_room_after(plan: Plan, last_import: tree.Node) -> None:
    """Add the blank lines below the helpers as a separate edit, so that they are added once."""
    module, next_line = last_import.module, edits.line_end(last_import) + 1
    if module.is_notebook and cell_of(last_import) != cell_of(_statement_after(last_import)):
        return
    start = module.text[next_line : next_line + _BLANK_LINES_AROUND]
    if missing := _BLANK_LINES_AROUND - (len(start) - len(start.lstrip("\n"))):
        plan.add(edits.insert(module, next_line, "\n" * missing))


def _filled(template: str, /, **fields: str) -> str:
    """Replace each `{field}`. Unlike `str.format`, this leaves all other braces alone."""
    return _FIELD.sub(lambda found: fields.get(found[1], found[0]), template)


def _earlier_helper(
    module: tree.Module, name: str, template: str
) -> tree.FunctionDef | tree.ClassDef | None:
    """The helper that an earlier fix defined: it has the name and the template's summary line."""
    summary = template.split('"""')[1].partition("\n")[0]
    variables, names = index_of(module).top.bindings, Names()
    while (candidate := names.new(name)) in index_of(module).names:
        match variables[candidate].definitions if candidate in variables else []:
            case [tree.FunctionDef() | tree.ClassDef() as helper] if summary in helper.text:
                return helper
    return None


def _last_import(place: tree.Node) -> tree.Node | None:
    """The last import of the group that imports MXNet, or else of the file's first group."""
    earlier = imports.top_imports(place.module, place.start)
    if not earlier:
        return None
    body = place.module.body
    first = next((each for each in earlier if "mxnet" in imports.packages_of(each)), earlier[0])
    return list(takewhile(earlier.__contains__, body[syntax.position_in(body, first) :]))[-1]


def _statement_after(statement: tree.Node) -> tree.Node:
    body = statement.module.body
    return body[syntax.position_in(body, statement) + 1]


def define_global(plan: Plan, place: tree.Node, code: str, *, is_definition: bool = False) -> None:
    """Insert code before the top-level statement that holds `place`, and before its comments."""
    module, home = place.module, syntax.placements(place)[-1][0]
    previous = module.body[max(syntax.position_in(module.body, home) - 1, 0)]
    # Helpers are inserted directly after the imports. This code may use them, so it goes lower.
    is_import = isinstance(previous, tree.Import | tree.ImportFrom)
    if module.is_notebook or previous is home or is_import or not edits.has_own_lines(previous):
        plan.insert_before(home, [code, "", ""])
    elif is_definition or syntax.blocks(previous):
        plan.insert_after(previous, ["", "", code])
    else:
        plan.insert_after(previous, [code] if isinstance(previous, tree.Assign) else ["", code])
