"""Hand over an array whole, where Python or NumPy would take it apart."""

from __future__ import annotations

from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Items
from mxlint.analysis.waiting.walked_arrays import WalkedArray
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree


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
        name = edits.fresh_name(node.module, "array")
        return f"[{name}.asnumpy() for {name} in {node.text}]"
    return f"{edits.as_operand(node)}.asnumpy()"
