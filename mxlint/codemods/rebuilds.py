"""Move `hybridize` and `cast` calls out of the loop that repeats them."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.graphs.graph_costs import Rebuild
from mxlint.analysis.graphs.parts import graphs_in, inner_hazards
from mxlint.analysis.graphs.static_shapes import suits_static_shape
from mxlint.analysis.graphs.usage import outer_hazards, unseen_uses
from mxlint.analysis.hazards import Hazard, first_obstacle, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.codemods import edits
from mxlint.codemods.hybridize import assumptions, obstacle_note
from mxlint.findings import Edit, Fix, Note, Span
from mxlint.source import tree


def hoist_rebuilds(program: Program, rebuilds: list[Rebuild]) -> Fix | Note:
    """One fix for all of a loop's calls, because their order matters."""
    loop = rebuilds[0].cause
    if not isinstance(loop, Loop):
        return Note(None, "no fix: call it once, where the net is loaded")
    calls = [each.call for each in rebuilds]
    for call in calls:
        if obstacle := _obstacle(program, call, loop):
            return Note(None, f"no fix: {obstacle}")
    hazards = [each for call in calls for each in _hazards(program, call, loop)]
    # A `cast` that moves along, in its order, no longer follows the `hybridize`.
    last = max((call.index for call in calls if call.name == "hybridize"), default=0)
    casts = [call.node for call in calls if call.name == "cast" and call.index < last]
    hazards = [each for each in hazards if each.node not in casts or not each.is_obstacle]
    if frozen := first_obstacle(hazards):
        return obstacle_note(frozen)
    moved = list(dict.fromkeys(syntax.statement_of(call.node) for call in calls))
    module = loop.node.module
    lines = [module.text[each.start : edits.line_end(each)] for each in moved]
    spans = [Span(module.path, edits.line_start(each), edits.line_end(each) + 1) for each in moved]
    changes = (edits.insert_before(loop.node, lines), *(Edit(span, "") for span in spans))
    return Fix("do it once, before the loop", changes, assumptions(hazards))


def _obstacle(program: Program, call: Event, loop: Loop) -> str:
    statement, head = syntax.statement_of(call.node), loop.node
    if not isinstance(head, tree.For | tree.While) or statement not in head.body:
        return "the call is not directly in the loop's body"
    is_alone = isinstance(statement, tree.Expr) and statement.value is call.node
    if not (is_alone and edits.has_own_lines(statement) and edits.has_own_lines(head)):
        return "the call shares its line"
    assigned = {t.text for each in syntax.statements([head]) for t in syntax.targets(each)}
    if call.name == "optimize_for" or any(n.text in assigned for n in syntax.walk([call.node])):
        return "the call needs a value from inside the loop"
    family = call.receiver.family() if isinstance(call.receiver, Block) else [call.receiver]
    done = [e for e in program.inside(loop) if e.receiver in family and e is not call]
    if any(e.kind == "method" and e.name == call.name for e in done):
        return f"the loop also calls `{call.name}` elsewhere"
    if any(e.kind == "store" or e.name in ("add", "register_child") for e in done):
        return "the loop changes the net, and only a new graph shows that"
    runs = [e for e in done if e.kind == "run" and e.receiver is call.receiver]
    if len({len(run.args.all()) for run in runs}) > 1:
        return "the loop calls the net with different numbers of arguments"
    if not runs:
        return "the loop does not visibly run this net"
    if call.name == "cast" and runs[0].index < call.index:
        return "the first round runs the net before the cast"
    return ""


def _hazards(program: Program, call: Event, loop: Loop) -> list[Hazard]:
    """Tracing afresh in each round hides a forward that cannot be traced once and for all."""
    net = call.receiver
    if call.name == "cast":
        return [hazard(call, "doubt", "is not needed to undo another cast")]
    if not isinstance(net, Block):
        return [hazard(call, "unseen", "gives the same graph in every round")]
    found = list(unseen_uses(program, net))
    if "static_shape" in call.args.keywords and not suits_static_shape(program, net):
        found.append(hazard(call, "silent", "renews buffers that `static_shape` would keep"))
    for graph in graphs_in(program, net):
        found += [*inner_hazards(program, graph), *outer_hazards(program, graph, loop.index)]
    return found
