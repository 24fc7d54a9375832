"""Choose the static flags for a `hybridize` call, and add the waits that they need."""

from __future__ import annotations

from collections.abc import Iterable

from mxlint.analysis.events import Event
from mxlint.analysis.flow.attributes import attributes_named
from mxlint.analysis.graphs.gradient_uses import higher_order_gradients
from mxlint.analysis.graphs.net_uses import net_uses, unknown_uses
from mxlint.analysis.graphs.parts import Sites
from mxlint.analysis.graphs.static_shapes import judge_static_shape, static_alloc_hazard
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Block, Const, Value
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree

STATIC_FLAGS_SINCE = (1, 3)
_RESULTS_CHANGE = "the results that the program has without `static_shape` are the ones wanted"
_WHY = "# static_shape updates BatchNorm's statistics asynchronously"


def choose_flags(
    plan: Plan, program: Program, nets: list[Value], converted: Sites = ()
) -> list[str]:
    """The keyword arguments that the target version has and that are sound for these nets."""
    if program.version < STATIC_FLAGS_SINCE:
        return []
    if any(static_alloc_hazard(program, net, converted) for net in nets):
        return []
    answers = [judge_static_shape(program, net, converted) for net in nets]
    reads = [statement for answer in answers for statement in answer.stale_reads]
    if any(answer.hazard for answer in answers) or not all(map(edits.starts_own_line, reads)):
        return ["static_alloc=True"]
    wait_before(plan, reads)
    return ["static_alloc=True", "static_shape=True"]


def wait_before(plan: Plan, statements: Iterable[tree.Node]) -> None:
    for statement in statements:
        plan.insert_before(statement, [f"{plan.spell_waitall(statement)}()  {_WHY}"])


@planner("add the static flags")
def add_static_flags(plan: Plan, program: Program, call: Event) -> None:
    assert isinstance(call.node, tree.Call)
    # The call runs for every net that reaches it.
    nets = [
        e
        for e in program.values_of(getattr(call.node.func, "value", call.node))
        if not isinstance(e, Const)
    ]
    hooks = attributes_named(program, "register_op_hook")
    for node in (*(e.node for net in nets for e in higher_order_gradients(program, net)), *hooks):
        plan.refuse(node, f"{quoted(node)} does not work with static allocation")
    for net in nets or [call.receiver]:
        if isinstance(net, Block):
            plan.affects(each.site for each in net_uses(program, net))
            plan.heed(
                [*unknown_uses(program, net), *filter(None, [static_alloc_hazard(program, net)])]
            )
        else:
            plan.assume(call.node, "no unseen code takes this net's gradients with `autograd.grad`")
    flags = choose_flags(plan, program, nets or [call.receiver]) or ["static_alloc=True"]
    plan.add_either(*(edits.add_arguments(call.node, each) for each in (flags, flags[:1])))


@planner("wait for BatchNorm's statistics")
def wait_for_statistics(plan: Plan, statements: list[tree.Node]) -> None:
    wait_before(plan, statements)
    plan.assume(None, _RESULTS_CHANGE)


@planner("remove `static_shape`")
def remove_static_shape(plan: Plan, call: tree.Call, flag: tree.Argument) -> None:
    plan.remove_argument(call, flag)
    plan.assume(None, _RESULTS_CHANGE)
