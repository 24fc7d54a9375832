"""When `x += y` in a forward method can become `x = x + y`, which a graph can do."""

from __future__ import annotations

from mxlint.analysis.events import Event
from mxlint.analysis.flow import paths
from mxlint.analysis.flow.aliases import bases_of, gives_alias, shares_memory_with
from mxlint.analysis.flow.bindings import parent_of
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Items, Object
from mxlint.source import tree


def has_one_name(program: Program, change: Event, name: tree.Name) -> bool:
    """Whether only `name` refers to the array of `name += y`, so `name = name + y` is the same."""
    start = change.frame.activation.index
    for array in bases_of(change.receiver.each(Array)):
        origin = array.origin
        if isinstance(array, Array) and array.alternatives:
            continue
        if origin is None or origin.index < start or isinstance(origin.receiver, Items):
            return False
        is_parameter = isinstance(origin.receiver, Object) and origin.receiver.kind == "parameter"
        if is_parameter or (origin.kind != "run" and shares_memory_with(origin)):
            return False
    for definition in paths.definitions_reaching(name):
        match parent_of(definition):
            case tree.AugAssign():
                pass
            case tree.Assign(targets=[_], value=tree.Call() | tree.BinOp() | tree.Constant()):
                pass
            case _:
                return False
        reads = paths.references_reached(definition)
        if any(_may_create_alias(program, each) and paths.may_reach(each, name) for each in reads):
            return False
    return True


def _may_create_alias(program: Program, read: tree.Node) -> bool:
    """Whether this read may give the array, or a view of it, another name."""
    if isinstance(parent_of(read), tree.AugAssign | tree.Return):
        return False
    uses = uses_of(program, read)
    return not uses or any(
        use.node is not read or use.kind == "unknown" or gives_alias(program, use) for use in uses
    )
