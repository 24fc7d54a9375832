"""Find code that goes through all the variables of a scope, and so would notice a new one."""

from __future__ import annotations

from mxlint.analysis.flow import bindings
from mxlint.knowledge.calls import FILL_TEMPLATE
from mxlint.source import tree


def listing_of(module: tree.Module, function: bindings.FunctionNode | None) -> tree.Call | None:
    """A call such as `locals()` that lists all variables of the function, or of the top level."""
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
    """Whether the call's result is only used to look up given names, as in `globals()[name]`."""
    match bindings.parent_of(call):
        case tree.Subscript() | tree.Compare(ops=["in" | "not in"]) | tree.BinOp(op="%"):
            return True
        case tree.Attribute(attr="get" | "update"):
            return True
        case tree.Argument() as argument:
            match bindings.parent_of(argument):
                case tree.Call(func=tree.Attribute(attr=method)):
                    return method in FILL_TEMPLATE
    return False
