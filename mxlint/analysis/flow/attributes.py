"""Find the places where an attribute of given objects may be read or assigned."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mxlint.analysis.flow.bindings import FileIndex, index_of
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import UNKNOWN, Unknown, Value
from mxlint.source import tree

_ByOwner = dict[Value | None, list[tree.Attribute]]
"""None stands for code that the run did not get to."""


def attributes_named(program: Program, name: str) -> Iterator[tree.Attribute]:
    """Every `something.name` in the program's files."""
    for module in program.modules:
        # Searching the text is quicker than building an index, and slower than asking one.
        if FileIndex in module.answers or name in module.text:
            yield from index_of(module).attributes.get(name, ())


def attributes_of(
    program: Program, name: str, owners: Iterable[Value], *, with_unknown: bool = True
) -> list[tree.Attribute]:
    """Those on one of these owners, those in skipped code, and those on an unknown owner."""
    known = _by_name(program)
    if name not in known:
        known[name] = grouped(
            (UNKNOWN if isinstance(owner, Unknown) else owner, node)
            for node in attributes_named(program, name)
            for owner in program.values_of(node.value) or _SKIPPED
        )
    keys = (*owners, None, *([UNKNOWN] if with_unknown else []))
    found = {node for key in keys for node in known[name].get(key, ())}
    return sorted(found, key=lambda node: (node.module.path, node.start))


_SKIPPED = (None,)


@once_per_program
def _by_name(program: Program) -> dict[str, _ByOwner]:
    return {}
