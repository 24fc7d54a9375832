"""Plan the fixes that make a net run as a graph: what to convert, where to call, which flags."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Event
from mxlint.analysis.graphs import usage
from mxlint.analysis.graphs.nets import (
    HotNet,
    bindings_by_target,
    hot_holders,
    hybridizations,
    may_be_hybridized,
)
from mxlint.analysis.graphs.parts import conversions, graphs_in, inner_hazards, site_of
from mxlint.analysis.graphs.static_shapes import suits_static_shape
from mxlint.analysis.hazards import Hazard, first_obstacle, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Const, Object, Value
from mxlint.codemods import edits
from mxlint.codemods.convert import Steps, convert
from mxlint.codemods.forward import cures
from mxlint.findings import Edit, Fix, Note, Span
from mxlint.source import tree

STATIC_FLAGS_SINCE = (1, 3)
_SETUP = usage.RESHAPERS | {"initialize", "load_parameters", "load_params", "load_dict", "summary"}
_SETUP |= {"reset_ctx", "reset_device", "reset_class"}


def static_flags(program: Program, nets: Iterable[Value]) -> list[str]:
    """The keyword arguments that the target version has and that are sound for these nets."""
    if program.version < STATIC_FLAGS_SINCE:
        return []
    if not all(suits_static_shape(program, net) for net in nets):
        return ["static_alloc=True"]
    return ["static_alloc=True", "static_shape=True"]


def plan_hybridize(program: Program, net: HotNet) -> Fix | Note:
    """The fix that hybridizes a net as it stands, or a note that names the obstacle."""
    return _settle("hybridize the net", _hybridize(program, net, []))


def plan_conversion(program: Program, site: tree.Node) -> Fix | Note:
    """The fix that makes a class or a `Sequential()` hybrid, and hybridizes its hot nets."""
    known = conversions(program)
    own = known.blocks[site]
    holders = hot_holders(program, own)
    whole = [
        needed
        for net in holders
        for block in net.block.family()
        if known.can_convert(block) and not set(own).isdisjoint(block.family())
        for needed in known.needed_by(site_of(block) or site)
    ]
    # Where the whole net cannot be converted, this part of it still may.
    for wanted in (whole, []) if whole else ([],):
        sites = list(dict.fromkeys([*known.needed_by(site), *wanted]))
        fix = _settle("make it hybrid", _convert_and_hybridize(program, sites))
        if isinstance(fix, Fix):
            break
    return fix


def _convert_and_hybridize(program: Program, sites: list[tree.Node]) -> Steps:
    yield from convert(program, sites)
    blocks = [block for site in sites for block in conversions(program).blocks[site]]
    below = {child for block in blocks for child in block.family()[1:]}
    for block in blocks:
        if block not in below:
            yield from usage.unseen_uses(program, block)
            yield from _graph_steps(program, block, _hybridized_since(program, block))
    for net in hot_holders(program, blocks):
        if not may_be_hybridized(program, net.block):
            yield from _hybridize(program, net, sites)


def _hybridized_since(program: Program, block: Block) -> int:
    calls = hybridizations(program).get(block)
    if calls:
        return calls[0].index
    runs = usage.entries(program, block)
    hot = next((run for run in runs if program.hot(run)), runs[-1] if runs else None)
    return hot.index if hot else len(program.events)


def _graph_steps(program: Program, graph: Block, since: int) -> Steps:
    inner = inner_hazards(program, graph)
    yield from inner
    yield from cures(inner)
    yield from usage.outer_hazards(program, graph, since)


def _hybridize(program: Program, net: HotNet, converted: list[tree.Node]) -> Steps:
    binding = net.binding
    statement = syntax.statement_of(binding.node) if binding else None
    if binding is None or not isinstance(statement, tree.Assign):
        yield hazard(net.block.origin, "breaks", "is not assigned to a name of its own")
        return
    # The new line runs for whatever this statement assigns, on any path and in any call.
    alike = bindings_by_target(program)[binding.node]
    held = [(event, each) for event in alike for each in event.args.positional[0].options()]
    anchor = _anchor(program, net, binding, statement)
    if not edits.has_own_lines(anchor):
        yield hazard(anchor, "breaks", "shares its line with other code")
    for event, value in held:
        if isinstance(value, Block):
            yield from usage.unseen_uses(program, value)
            since = _index_after(program, anchor, event)
            for graph in graphs_in(program, value, converted):
                yield from _graph_steps(program, graph, since)
            yield from _plain_hazards(program, value, since)
        elif isinstance(value, Const | Object):
            yield hazard(binding, "breaks", "does not always hold the net itself")
        else:
            yield hazard(binding, "doubt", "always holds a net")
    flags = static_flags(program, [value for _, value in held if isinstance(value, Block)])
    yield edits.insert_after(anchor, [f"{binding.name}.hybridize({', '.join(flags)})"])


def _plain_hazards(program: Program, net: Block, since: int) -> Iterator[Hazard]:
    """`summary` refuses a plain parent of hybridized children, too."""
    for event in program.done_to(net):
        if event.name == "summary" and event.index >= since:
            yield hazard(event, "breaks", "fails on a hybridized net")


def _seen_from(event: Event, activation: Activation) -> tree.Node | None:
    """The code in this call of a function that leads to the event."""
    node, inner = event.node, event.frame.activation
    while inner is not activation:
        if inner.parent is None:
            return None
        node, inner = inner.node, inner.parent.activation
    return node


def _anchor(program: Program, net: HotNet, binding: Event, statement: tree.Node) -> tree.Node:
    """The last statement, in the binding's block and before the hot run, that sets the net up."""
    activation, anchor = binding.frame.activation, statement
    setup = [e for e in usage.deeds(program, net.block) if _sets_up(e)]
    places = [_seen_from(e, activation) for e in setup if binding.index < e.index < net.run.index]
    use = _seen_from(net.run, activation)
    block = syntax.placements(statement)[0][1]
    last = max((syntax.position_in(block, place) for place in places if place), default=0)
    for later in block[syntax.position_in(block, statement) + 1 : last + 1]:
        inside = list(syntax.statements([later]))
        rebinds = any(t.text == binding.name for each in inside for t in syntax.targets(each))
        leaves = any(isinstance(each, tree.Return) for each in inside)
        if rebinds or leaves or (use and syntax.contains(later, use)):
            break
        if any(place and syntax.contains(later, place) for place in places):
            anchor = later
    return anchor


def _sets_up(event: Event) -> bool:
    if event.kind == "store":
        return event.frame.forward is None
    if event.name == "collect_params":
        text = syntax.statement_of(event.node).text
        return any(f").{name}(" in text for name in _SETUP)
    return event.kind == "method" and event.name in _SETUP


def _index_after(program: Program, anchor: tree.Node, binding: Event) -> int:
    """The index of the first event after the anchor has run."""
    activation = binding.frame.activation
    for index in range(binding.index, activation.end):
        place = _seen_from(program.events[index], activation)
        if place and place.module is anchor.module and place.start >= anchor.end:
            return index
    return activation.end


def _settle(title: str, steps: Steps) -> Fix | Note:
    taken = list(dict.fromkeys(steps))
    hazards = [each for each in taken if isinstance(each, Hazard)]
    if obstacle := first_obstacle(hazards):
        return obstacle_note(obstacle)
    changes = tuple(each for each in taken if isinstance(each, Edit))
    return Fix(title, changes, assumptions(hazards))


def assumptions(hazards: Iterable[Hazard]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.text for each in hazards if each.is_assumption))


def obstacle_note(obstacle: Hazard) -> Note:
    node = obstacle.node
    end = min(node.end, node.start + len(node.text.partition("\n")[0]))
    return Note(Span(node.module.path, node.start, end), f"no fix: {obstacle.text}")
