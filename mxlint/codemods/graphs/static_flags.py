"""Choose the static flags for a `hybridize` call."""

from __future__ import annotations

from collections.abc import Sequence

from mxlint.analysis.events import Event
from mxlint.analysis.flow.attributes import attributes_named
from mxlint.analysis.graphs.closed_set import is_from_zoo, outsiders
from mxlint.analysis.graphs.gradient_uses import higher_order_gradients
from mxlint.analysis.graphs.net_uses import unknown_uses
from mxlint.analysis.graphs.nets import receiver_of
from mxlint.analysis.graphs.parts import Sites
from mxlint.analysis.graphs.static_shapes import static_alloc_hazard, static_shape_hazard
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Block, Const, Value
from mxlint.codemods import edits
from mxlint.codemods.graphs.assumptions import rest_on
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree

STATIC_FLAGS_SINCE = (1, 3)
_RESULTS_CHANGE = "the results that the program has without `static_shape` are the ones wanted"
_WHY = "# static_shape updates BatchNorm's statistics asynchronously"
_STATIC_ALLOC_SUITS = "takes no higher-order gradients, and leaves no BatchNorm out of the loss"


def choose_flags(program: Program, nets: Sequence[Value], converted: Sites = ()) -> list[str]:
    """The keyword arguments that the target version has and that are sound for these nets."""
    if program.version < STATIC_FLAGS_SINCE:
        return []
    if any(static_alloc_hazard(program, net, converted) for net in nets):
        return []
    if any(static_shape_hazard(program, net, converted) for net in nets):
        return ["static_alloc=True"]
    return ["static_alloc=True", "static_shape=True"]


def flags_to_add(program: Program, call: Event) -> list[str]:
    """For a call that has none. `static_alloc` alone suits any net of a model zoo."""
    nets = _nets_of(program, call)
    flags = choose_flags(program, nets)
    is_known = all(isinstance(e, Block) and not _is_unprobed_zoo_net(program, e) for e in nets)
    return flags if flags and is_known else ["static_alloc=True"]


def _nets_of(program: Program, call: Event) -> list[Value]:
    """The call runs for every net that reaches it."""
    held = program.values_of(receiver_of(call))
    return [each for each in held if not isinstance(each, Const)] or [call.receiver]


def _is_unprobed_zoo_net(program: Program, net: Block) -> bool:
    outside = outsiders(program, net)
    return bool(outside) and all(map(is_from_zoo, outside))


@planner("add the static flags")
def add_static_flags(plan: Plan, program: Program, call: Event) -> None:
    assert isinstance(call.node, tree.Call)
    nets = _nets_of(program, call)
    hooks = attributes_named(program, "register_op_hook")
    for node in (*(e.node for net in nets for e in higher_order_gradients(program, net)), *hooks):
        plan.refuse(node, f"{quoted(node)} does not work with static allocation")
    blocks = [each for each in nets if isinstance(each, Block)]
    # The net already runs as a graph, so code that is out of sight can spoil little.
    unseen = [e for net in blocks for e in unknown_uses(program, net)]
    if len(blocks) < len(nets) or any(each.effect != "untried" for each in unseen):
        plan.assume(call.node, f"the code that mxlint cannot follow {_STATIC_ALLOC_SUITS}")
    hazards = [each for each in unseen if each.effect == "untried"]
    hazards += filter(None, (static_alloc_hazard(program, net) for net in blocks))
    to_prove = [each for each in blocks if not _is_unprobed_zoo_net(program, each)]
    rest_on(plan, program, to_prove, hazards, "computes the same with static memory")
    flags = flags_to_add(program, call)
    plan.add_either(*(edits.add_arguments(call.node, each) for each in (flags, flags[:1])))


@planner("wait for BatchNorm's statistics")
def wait_for_statistics(plan: Plan, statements: list[tree.Node]) -> None:
    for statement in statements:
        plan.insert_before(statement, [f"{plan.spell_waitall(statement)}()  {_WHY}"])
    plan.assume(None, _RESULTS_CHANGE)


@planner("remove `static_shape`")
def remove_static_shape(plan: Plan, call: tree.Call, flag: tree.Argument) -> None:
    plan.remove_argument(call, flag)
    plan.assume(None, _RESULTS_CHANGE)
