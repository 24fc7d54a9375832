"""Move `hybridize` and `cast` calls out of the loop that repeats them."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.flow.hoisting import hoisting_hazards
from mxlint.analysis.flow.variation import variation
from mxlint.analysis.graphs.graph_costs import Rebuild
from mxlint.analysis.graphs.net_uses import entries, unknown_uses
from mxlint.analysis.graphs.nets import receiver_of
from mxlint.analysis.graphs.parts import graphs_in
from mxlint.analysis.graphs.static_shapes import static_shape_hazard
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.codemods.graphs.assumptions import graph_hazards, rest_on
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree


@planner("do it once, before the loop")
def hoist_rebuilds(plan: Plan, program: Program, rebuilds: list[Rebuild]) -> None:
    """One fix for all of a loop's calls, because their order matters."""
    loop = rebuilds[0].cause
    if not isinstance(loop, Loop):
        plan.refuse(None, "call it once, where the net is loaded")
    calls = [each.call for each in rebuilds]
    for call in calls:
        _check_position(plan, program, call, loop)
    # A `cast` that moves along, in its order, no longer follows the `hybridize`.
    last = max((call.index for call in calls if call.name == "hybridize"), default=0)
    casts = [call.node for call in calls if call.name == "cast" and call.index < last]
    hazards = [each for call in calls for each in _hazards(program, call, loop)]
    nets = [e.receiver for e in calls if e.name == "hybridize" and isinstance(e.receiver, Block)]
    rest_on(plan, program, nets, (e for e in hazards if e.node not in casts or not e.is_obstacle))
    for statement in dict.fromkeys(syntax.statement_of(call.node) for call in calls):
        plan.move_before(statement, loop.node)


def _check_position(plan: Plan, program: Program, call: Event, loop: Loop) -> None:
    statement, head, place = syntax.statement_of(call.node), loop.node, call.node
    is_direct = isinstance(head, tree.For | tree.While) and statement in head.body
    plan.require(is_direct, place, "the call is not directly in the loop's body")
    is_alone = isinstance(statement, tree.Expr) and statement.value is call.node
    plan.require(is_alone, place, "the call is part of a larger statement")
    plan.require(call.name != "optimize_for", place, "the call needs a value from inside the loop")
    for part in (receiver_of(call), *(each.value for each in getattr(place, "args", ()))):
        plan.heed(variation(program, part, loop, is_number=True))
    plan.heed(hoisting_hazards(program, statement, loop))
    family = call.receiver.family() if isinstance(call.receiver, Block) else [call.receiver]
    done = [e for e in program.inside(loop) if e.receiver in family and e is not call]
    is_repeated = any(e.kind == "method" and e.name == call.name for e in done)
    plan.require(not is_repeated, place, f"the loop also calls `{call.name}` elsewhere")
    is_changed = any(e.kind == "store" or e.name in ("add", "register_child") for e in done)
    plan.require(not is_changed, place, "the loop changes the net, and only a new graph shows that")
    runs = [e for e in done if e.kind == "run" and e.receiver is call.receiver]
    plan.require(runs, place, "the loop does not visibly run this net")
    is_early = call.name == "cast" and runs[0].index < call.index
    plan.require(not is_early, place, "the first iteration runs the net before the cast")


def _hazards(program: Program, call: Event, loop: Loop) -> Iterator[Hazard]:
    """Tracing afresh in each iteration hides a forward that cannot be traced once and for all."""
    net = call.receiver
    if call.name == "cast":
        yield hazard(call, "doubt", "is not needed to undo another cast")
        return
    if not isinstance(net, Block):
        yield hazard(call, "unseen", "gives the same graph in every iteration")
        return
    yield from unknown_uses(program, net)
    if "static_shape" in call.args.keywords:
        yield from filter(None, [static_shape_hazard(program, net)])
    if any(loop.index <= run.index < call.index for run in entries(program, net)):
        yield hazard(call, "doubt", "may come before the net's first run in the loop")
    for graph in graphs_in(program, net):
        yield from graph_hazards(program, graph, loop.index)
