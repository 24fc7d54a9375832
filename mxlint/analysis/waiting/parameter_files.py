"""Whether a file of parameters is only a way from one net to another."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.program import Program
from mxlint.knowledge.loading import TEMPORARY_FOLDERS
from mxlint.source import tree


def is_private_file(program: Program, save: Event, load: Event) -> bool:
    """Whether it lies in a temporary folder, and nothing but these two calls gets to know it."""
    name = syntax.argument(save.node, 0, "filename")
    paths = origins_of(program, name.value) if name else []
    if not paths or not all(_calls(program, each, {"os.path.join"}) for each in paths):
        return False
    if any(e.site not in (save.node, load.node) for p in paths for e in uses_of(program, p)):
        return False
    given = filter(None, (syntax.argument(each, 0) for each in paths))
    folders = [folder for each in given for folder in origins_of(program, each.value)]
    return bool(folders) and all(
        _is_temporary(program, folder) and all(e.site in paths for e in uses_of(program, folder))
        for folder in folders
    )


def _is_temporary(program: Program, folder: tree.Node) -> bool:
    item = bindings.parent_of(folder)
    maker = item.value if isinstance(item, tree.WithItem) else folder
    return _calls(program, maker, TEMPORARY_FOLDERS)


def _calls(program: Program, node: tree.Node, names: frozenset[str] | set[str]) -> bool:
    events = program.events_at(node)
    return bool(events) and all(each.name in names for each in events)
