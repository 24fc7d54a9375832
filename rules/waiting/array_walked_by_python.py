from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis.arrays.reads import is_numpy_style
from mxlint.analysis.arrays.shapes import shape_of
from mxlint.analysis.events import Event
from mxlint.analysis.loops.heat import gives_one_array
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array, Items, Value
from mxlint.codemods import edits
from mxlint.codemods.names import Names
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge.waiting import WALK_ANY_ARRAY, WALK_NDARRAY
from mxlint.rule import Violation, rule
from mxlint.source import tree

_FEW_ROWS = 8


class WalkedArray(NamedTuple):
    call: Event
    arguments: list[tree.Node]
    """Each is an array, or a list of arrays."""


def walked_arrays(program: Program) -> Iterator[WalkedArray]:
    seen = set()
    for call in program.find("call"):
        is_sum, is_converted = call.name == "builtins.sum", call.name in WALK_ANY_ARRAY
        is_learner = call.name.startswith("sklearn.")
        if not (is_sum or is_converted or is_learner or call.name in WALK_NDARRAY):
            continue
        if not isinstance(call.node, tree.Call) or call.node in seen:
            continue
        seen.add(call.node)
        given = [each.value for each in call.node.args if not each.star]
        walked = []
        for node in given[:1] if is_sum or is_converted else given:
            values = program.values_of(node)
            arrays = values if is_sum else [e for value in values for e in _elements(value)]
            is_dispatched = call.name in WALK_NDARRAY and any(
                is_numpy_style(program, each) for each in arrays
            )
            if arrays and all(map(_is_certain, arrays)) and not is_dispatched:
                walked += [] if is_sum and _is_short(program, node) else [node]
        if walked:
            yield WalkedArray(call, walked)
    for call in program.find("method", "fit", "fit_transform", "transform", "predict"):
        if getattr(call.receiver, "library", "") == "sklearn" and isinstance(call.node, tree.Call):
            values_by_node = {e.value: program.values_of(e.value) for e in call.node.args}
            walked = [e for e, v in values_by_node.items() if v and all(map(_is_certain, v))]
            if walked:
                yield WalkedArray(call, walked)


def _elements(value: Value) -> list[Value]:
    if not isinstance(value, Items):
        return [value]
    return [option for item in value.items for option in item.options()]


def _is_certain(value: Value) -> bool:
    """Whether it is one MXNet array. A batch or a custom net's output may be a tuple."""
    made = value.origin
    if not isinstance(value, Array) or value.style == "sym" or made is None:
        return False
    if made.kind == "run":
        return gives_one_array(made.receiver)
    if made.kind in ("index", "unpack", "operator", "attribute"):
        return any(map(_is_certain, (made.receiver, *made.args.all())))
    if made.kind == "method":
        # A guessed array may be a NumPy array, which has many of the same methods.
        is_only_ours = knowledge.method("numpy", made.name) is None
        return is_only_ours or not isinstance(made.receiver, Array) or _is_certain(made.receiver)
    row = knowledge.function(made.name)
    return row is not None and row.outputs == "array"


def _is_short(program: Program, array: tree.Node) -> bool:
    rows = next(iter(shape_of(program, array)), 1)
    return isinstance(rows, int) and rows <= _FEW_ROWS


@planner("use the array whole")
def use_whole_array(plan: Plan, program: Program, walked: WalkedArray) -> None:
    call = walked.call.node
    assert isinstance(call, tree.Call)
    if walked.call.name == "builtins.sum":
        plan.require(len(call.args) == 1, call, "the sum has a starting value")
        plan.replace(call, f"{edits.as_operand(walked.arguments[0])}.sum(axis=0)")
        plan.assume(call, "the array has rows, and the sum may differ in its last digits")
        return
    for argument in walked.arguments:
        plan.replace(argument, _on_host(program, argument))
    plan.assume(call, f"{quoted(call.func)} is meant to get numbers, not MXNet arrays of one each")


def _on_host(program: Program, node: tree.Node) -> str:
    if any(isinstance(each, Items) for each in program.values_of(node)):
        name = Names.in_file(node.module).new("array")
        return f"[{name}.asnumpy() for {name} in {node.text}]"
    return f"{edits.as_operand(node)}.asnumpy()"


@rule("MX208", "array-walked-by-python", fixable=True)
def check(program: Program) -> Iterator[Violation]:
    """An MXNet array is given to NumPy, scikit-learn or the built-in `sum`, which take it apart.

    MXNet's arrays do not tell NumPy how to convert them. So `np.array(x)` indexes `x` down to its
    single elements, with an operator call for each, and returns an array of objects with 32 axes.
    scikit-learn and pandas convert their input that way. The built-in `sum` runs two operators for
    each row.

    ## Remedy

    Call `asnumpy()` first, and write `x.sum(axis=0)` for `sum(x)`. The fix is unsafe because the
    result changes: it holds numbers where it held arrays, or is added up in another order.

    ## When not to apply it

    When you do want an object array of MXNet arrays. Lists given to `sum`, and values that may be
    tuples, such as a loader's batch or a custom net's output, are not reported.
    """
    for walked in walked_arrays(program):
        array, is_sum = quoted(walked.arguments[0]), walked.call.name == "builtins.sum"
        yield Violation(
            walked.call,
            f"`{walked.call.short_name}` takes {array} apart, "
            f"with an operator call for each {'row' if is_sum else 'element'}",
            f"call `.sum(axis=0)` on {array}" if is_sum else "convert it with `asnumpy()` first",
            fix=use_whole_array(program, walked),
        )
