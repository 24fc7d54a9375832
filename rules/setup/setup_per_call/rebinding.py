"""Keep an executor, and copy each input into it instead of binding another."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Loop
from mxlint.analysis.flow.bindings import parent_of, starts_at_self, variable_of
from mxlint.analysis.program import Program
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_global
from mxlint.codemods.plan import Plan
from mxlint.source import tree

from .detect import RepeatedSetup


def keep_executor(plan: Plan, program: Program, setup: RepeatedSetup, label: str) -> None:
    """Fix `arrays[name] = ...` followed by `executor = symbol.bind(ctx, arrays)`.

    Only the last executor is kept, so that inputs of many shapes do not fill the memory.
    """
    call, statement = setup.node, parent_of(setup.node)
    given = syntax.argument(call, 1, "args") if call is setup.event.node else None
    arrays = variable_of(given.value) if given and setup.event.name == "bind" else None
    if not (arrays and isinstance(statement, tree.Assign) and len(statement.targets) == 1):
        plan.refuse(call, "this setup is mixed up with the work on one input")
    block = syntax.placements(statement)[0][1]
    earlier = block[: syntax.position_in(block, statement)]
    items = [
        target
        for each in earlier
        for target in syntax.targets(each)
        if isinstance(target, tree.Subscript) and variable_of(target.value) == arrays
    ]
    plan.require(items, call, "it is not clear which of the bound arrays are inputs")
    for node in (each.node for each in program.inside(setup.cause) if each.kind == "set-item"):
        is_bound = isinstance(node, tree.Subscript) and variable_of(node.value) == arrays
        is_replaced = is_bound and not isinstance(parent_of(node), tree.AugAssign)
        plan.require(node in items or not is_replaced, node, "the executor would miss this array")
    store = plan.fresh_name(call, f"{label}_last_executor")
    shapes = plan.fresh_name(call, "shapes")
    define_global(plan, call, f"{store} = {{}}")
    owner = [arrays.binding.name] if given and starts_at_self(given.value) else []
    key = ", ".join([*owner, *(f"{each.text}.shape" for each in items)])
    step, executor = edits.indent_step(call.module), f"{store}[{shapes}]"
    shift = len(f"{step}{executor} = ") - (call.start - statement.start)
    lines = [f"{shapes} = {key}", f"if {shapes} in {store}:"]
    lines += [f"{step}{e.text}.copyto({executor}.arg_dict[{e.index.text}])" for e in items]
    lines += [
        "else:",
        f"{step}{store}.clear()",
        f"{step}{executor} = {edits.shift(call.text, shift)}",
    ]
    plan.insert_before(statement, lines)
    plan.replace(call, executor)
    plan.assume(call, "the symbol and the other arrays that it is bound to stay the same")
    plan.assume(setup.run.node, "the outputs are used before the next call overwrites them")
    if not isinstance(setup.cause, Loop):
        plan.assume(setup.run.node, "no two threads run the net at the same time")
