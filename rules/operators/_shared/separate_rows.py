"""Whether a net's code shows that it treats each row of a batch by itself, in inference."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.nets.structure import has_unknown_children
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Block, Object, Value, constant, is_default
from mxlint.knowledge import samples, training


def keeps_rows_apart(program: Program, net: Object) -> bool:
    if isinstance(net, Block):
        return all(_is_row_wise_block(program, each) for each in net.family())
    graph = net.origin.args.get(0, "symbol")
    if not isinstance(graph, Array) or program.find("call", *training.GRAPH_LOADS):
        return False
    return all(map(_is_row_wise_step, filter(_builds_graph, program.events)))


def _builds_graph(event: Event) -> bool:
    """Whether the event creates a symbol, or passes one to an unknown function."""
    makes_symbol = any(each.style == "sym" for each in event.result.each(Array))
    return makes_symbol or (event.args.has_symbols and event.kind == "call" and not event.name)


def _is_row_wise_block(program: Program, block: Block) -> bool:
    if block.cls:
        steps = [e for e in program.events if e.frame.forward and e.frame.forward.receiver is block]
        return bool(steps) and all(map(_is_row_wise_step, steps))
    layer = knowledge.layer((block.part_of or block).api)
    if layer is None or not layer.row_wise or ".rnn." in layer.name:
        return False
    axis = None
    if "axis" in layer.parameters:
        axis = block.origin.args.get(layer.parameters.index("axis"), "axis")
    return not has_unknown_children(block) and (axis is None or _is_inner_axis(axis))


def _is_row_wise_step(event: Event) -> bool:
    if event.kind in ("bind", "operator"):
        return True
    if event.kind in ("run", "attribute"):
        return isinstance(event.receiver, Block)
    if event.kind not in ("call", "method"):
        return False
    name, axis = event.short_name, event.args.get(None, "axis", "dim")
    if name in samples.PLAIN_SYMBOLS or name in training.LABELLED_OUTPUTS:
        return "preserve_shape" not in event.args.keywords
    if name in samples.ROW_WISE_BY_DEFAULT and len(event.args.positional) <= 1 and axis is None:
        return "mode" not in event.args.keywords
    is_operator = event.kind == "call" and event.name.startswith("mxnet.")
    as_array = knowledge.function(f"mxnet.nd.{name}") if is_operator else None
    rows: list[knowledge.Row | None] = [*rows_for(event)] or [as_array]
    has_inner_axis = _is_inner_axis(axis) and not event.args.get(None, "exclude")
    accepted = ("always", "axis") if has_inner_axis else ("always",)
    return all(row and row.row_wise in accepted for row in rows)


def _is_inner_axis(axis: Value | None) -> bool:
    """Whether the axis is a literal other than 0, which is the batch axis."""
    return type(constant(axis)) is int and constant(axis) != 0 and not is_default(axis)
