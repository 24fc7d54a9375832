"""Name an API as the file does, and import it where the file has not."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings
from mxlint.analysis.program import Program
from mxlint.codemods.edits import has_own_lines, insert_after, insert_before
from mxlint.codemods.names import Names
from mxlint.findings import Edit
from mxlint.source import tree


def move_method(program: Program) -> str:
    return "as_in_ctx" if program.version >= (2, 0) or program.opts_into_numpy else "as_in_context"


def spell(place: tree.Node, dotted: str) -> tuple[str, list[Edit]]:
    """How code at `place` writes an API ("mx.nd" for "mxnet.nd"), and any import to add for it."""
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
        alias = Names.in_file(place.module).new(alias)
    line = f"import {package}" if alias == package else f"import {package} as {alias}"
    return f"{alias}.{rest}" if rest else alias, [_add_import(place, line)]


def _imports_at(place: tree.Node) -> Iterator[tuple[str, str]]:
    """(local name, dotted name) for each import that has surely run at this place."""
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
    """Whether the import has surely run at `place`. `is_outer`: it is in an enclosing scope."""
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


def packages_of(statement: tree.Node) -> set[str]:
    return {_meaning_of(each).partition(".")[0] for each in statement.children()}


def _add_import(place: tree.Node, line: str) -> Edit:
    earlier = top_imports(place.module, place.start)
    related = [each for each in earlier if "mxnet" in packages_of(each)]
    standard = [each for each in earlier if packages_of(each) <= sys.stdlib_module_names]
    if standard and line.split()[1].partition(".")[0] in sys.stdlib_module_names:
        return insert_after(standard[-1], [line])
    if related:
        return insert_before(related[0], [line])
    if relative := [each for each in earlier if getattr(each, "level", 0)]:
        return insert_before(relative[0], [line])
    if earlier:
        return insert_after(earlier[-1], [line])
    return insert_before(syntax.placements(place)[-1][0], [line])
