"""Rewrite a transform of one sample so that it takes many along a new first axis."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow.bindings import function_of
from mxlint.analysis.loaders.datasets import sample_events
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object
from mxlint.codemods.batch_axis import batch_length, shifted_axis, shifted_order
from mxlint.codemods.plan import Plan
from mxlint.knowledge import data
from mxlint.source import tree

_UNCLEAR = "what this does to a whole batch is not clear"


def rearrangements(program: Program, loader: Object) -> list[Event]:
    """The calls such as `transpose` and `reshape`, whose arguments must allow for a batch axis."""
    return [e for e in sample_events(program, loader) if e.short_name in data.REARRANGEMENTS]


def add_batch_axis(plan: Plan, call: Event) -> None:
    """Rewrite the call's axes or shape: `x.transpose((1, 0))` to `x.transpose((0, 2, 1))`."""
    node = call.node
    if not isinstance(node, tree.Call) or any(each.star for each in node.args):
        plan.refuse(node, _UNCLEAR)
    arguments = [each.value for each in node.args[0 if call.kind == "method" else 1 :]]
    plan.require(arguments, node, _UNCLEAR)
    if call.short_name not in ("transpose", "reshape"):
        for axis in arguments:
            plan.replace(axis, str(shifted_axis(_axis(plan, axis))))
        return
    is_packed = isinstance(arguments[0], tree.Collection)
    plan.require(len(arguments) == 1 or not any(e.keyword for e in node.args), node, _UNCLEAR)
    items = list(arguments[0].children()) if is_packed else arguments
    if call.short_name == "transpose":
        parts = list(map(str, shifted_order(_axis(plan, each) for each in items)))
    else:
        plan.require(is_packed or items[1:] or syntax.integer_of(items[0]), node, _UNCLEAR)
        parts = [_batch_size(plan, node, items), *(each.text for each in items)]
    plan.replace_span(node, arguments[0].start, arguments[-1].end, f"({', '.join(parts)})")


def _axis(plan: Plan, axis: tree.Node) -> int:
    number = syntax.integer_of(axis)
    if number is None:
        plan.refuse(axis, _UNCLEAR)
    return number


def _batch_size(plan: Plan, call: tree.Call, sizes: list[tree.Node]) -> str:
    """Code for the batch axis's length, to go before `sizes` in a `reshape`: -1, 0 or `len(x)`."""
    numbers = list(map(syntax.integer_of, sizes))
    # Only `mx.nd` takes the sizes 0, -2, -3 and -4. If none is used, the sample may be NumPy's.
    has_codes = any(each is not None and each != -1 and each <= 0 for each in numbers)
    code = batch_length(numbers, has_copy_code=has_codes)
    if code and (has_codes or None not in numbers):
        return code
    array = call.func.value if isinstance(call.func, tree.Attribute) else call
    if isinstance(array, tree.Name) and len(call.args) == 1:
        return f"len({array.id})"
    function = function_of(call)
    parameters = [each.name for each in function.params] if function else []
    names = [e.id for e in syntax.walk([array, *call.args[:1]]) if isinstance(e, tree.Name)]
    inputs = [name for name in names if name in parameters]
    is_getter = isinstance(function, tree.FunctionDef) and function.name == "__getitem__"
    plan.require(inputs and not is_getter, call, _UNCLEAR)
    return f"len({inputs[0]})"
