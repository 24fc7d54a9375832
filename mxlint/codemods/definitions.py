"""Define a helper that several fixes in one file may need."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import takewhile

from mxlint.analysis import syntax
from mxlint.analysis.flow.bindings import index_of
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan
from mxlint.source import tree


def define_once(
    plan: Plan, place: tree.Node, name: str, template: str, needs: Mapping[str, str]
) -> None:
    """Put a function or class below the file's imports, by the same edits for every place.

    `needs` maps the template's fields to the APIs that they stand for.
    """
    module = place.module
    index = index_of(module)
    if name in index.names:
        earlier = index.top.bindings[name].definitions if name in index.top.bindings else []
        is_helper = len(earlier) == 1 and isinstance(earlier[0], tree.FunctionDef | tree.ClassDef)
        docstrings = template.split('"""')[1:2]
        is_helper = is_helper and all(each.split("\n")[0] in earlier[0].text for each in docstrings)
        plan.require(is_helper, place, f"the file uses the name `{name}` for something else")
        spelt = {key: edits.spell(earlier[0], api)[0] for key, api in needs.items()}
        if earlier[0].text.split() != template.format(**spelt).split():
            plan.assume(earlier[0], f"`{name}` is as an earlier fix wrote it")
        return
    last = _last_import(plan, place)
    following = module.body[syntax.position_in(module.body, last) + 1]
    source = template.format(**{key: plan.spell(following, api) for key, api in needs.items()})
    lines = source.replace("    ", edits.indent_step(module)).split("\n")
    gap = module.text[edits.line_end(last) : following.start]
    blank_lines = len(gap) - len(gap.lstrip("\n")) - 1
    plan.insert_after(last, ["", "", *lines, *[""] * max(0, 2 - blank_lines)])


def define_global(plan: Plan, place: tree.Node, code: str, *, is_definition: bool = False) -> None:
    """Put code above the top-level statement around the place, and above that one's comments."""
    module, home = place.module, syntax.placements(place)[-1][0]
    previous = module.body[max(syntax.position_in(module.body, home) - 1, 0)]
    # After an import, it could come before a helper that it needs.
    is_import = isinstance(previous, tree.Import | tree.ImportFrom)
    if module.is_notebook or previous is home or is_import or not edits.has_own_lines(previous):
        plan.insert_before(home, [code, "", ""])
    elif is_definition or syntax.blocks(previous):
        plan.insert_after(previous, ["", "", code])
    else:
        plan.insert_after(previous, [code] if isinstance(previous, tree.Assign) else ["", code])


def _last_import(plan: Plan, place: tree.Node) -> tree.Node:
    """The end of the run of imports that brings in MXNet, or else of the first run."""
    body = place.module.body
    imports = edits.top_imports(place.module, place.start)
    plan.require(imports, place, "the file has no imports for a helper to follow")
    first = next(filter(_imports_mxnet, imports), imports[0])
    return list(takewhile(imports.__contains__, body[syntax.position_in(body, first) :]))[-1]


def _imports_mxnet(statement: tree.Node) -> bool:
    sources = (getattr(statement, "source", e.name) for e in getattr(statement, "names", ()))
    return any(each.partition(".")[0] == "mxnet" for each in sources)
