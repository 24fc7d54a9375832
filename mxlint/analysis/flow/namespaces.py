"""Find code that goes through all the variables of a scope, and so would notice a new one."""

from __future__ import annotations

from mxlint.analysis.flow import bindings
from mxlint.source import tree

_FORMATS = ("format", "format_map", "substitute", "safe_substitute")


def listing_of(module: tree.Module, function: bindings.FunctionNode | None) -> tree.Call | None:
    """A call such as `locals()` whose whole result is used. No function means the top level."""
    index = bindings.index_of(module)
    for name in ("dir", "globals", "locals", "vars"):
        for use in index.unbound.get(name, ()):
            call = index.parents.get(use)
            if isinstance(call, tree.Call) and not call.args and not _is_look_up(call):
                listed = None if name == "globals" else bindings.function_of(call)
                if listed is function:
                    return call
    return None


def _is_look_up(call: tree.Call) -> bool:
    """Whether only names that the code asks for are taken, as in `globals()[name]`."""
    match bindings.parent_of(call):
        case tree.Subscript() | tree.Compare(ops=["in" | "not in"]) | tree.BinOp(op="%"):
            return True
        case tree.Attribute(attr="get" | "update"):
            return True
        case tree.Argument() as argument:
            called = getattr(bindings.parent_of(argument), "func", argument)
            return getattr(called, "attr", "") in _FORMATS
    return False
