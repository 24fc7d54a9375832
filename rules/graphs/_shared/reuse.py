"""Whether a net runs often enough for a graph, or the tuning of one, to pay."""

from __future__ import annotations

from mxlint.analysis.events import Event, Frame
from mxlint.analysis.flow import order
from mxlint.analysis.nets.structure import holders, members
from mxlint.analysis.nets.uses import net_uses
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object
from mxlint.knowledge.gluon import INSPECT_NET


def runs_seldom(program: Program, block: Block) -> bool:
    """Whether the analysis sees all runs of the block, and they are few, as in a self-test."""
    runs = outer_runs(program, block)
    made = holders(program, block)[-1].origin.frame
    is_often = any(is_repeated(program, run.frame, made) for run in runs)
    if is_often or not is_all_seen(program, block):
        return False
    # A net that is neither run nor inspected is there for other code to import.
    return bool(runs) or any(each.use.name in INSPECT_NET for each in net_uses(program, block))


def outer_runs(program: Program, block: Block) -> list[Event]:
    wholes = dict.fromkeys(e for part in members(program, block) for e in holders(program, part))
    return [e for e in program.done_to_any(wholes) if e.kind == "run" and not e.frame.forward]


def is_repeated(program: Program, run: Frame, since: Frame) -> bool:
    """Whether the frame `run` may run many times for each time that the frame `since` does."""
    loops = (each for each in run.loops if each not in since.loops)
    is_looped = any(program.heat.kind(each) != "short" for each in loops)
    is_served = run.root is not since.root and run.root.is_assumed
    return is_looped or is_served or run.in_data or run.root.role == "handler"


def is_all_seen(program: Program, net: Block, since: int = 0) -> bool:
    """Whether no unseen code may run the net from the event at index `since` on.

    Where a function makes its own net and inputs, it does not matter who calls it.
    """
    whole = holders(program, net)[-1]
    maker = whole.origin.frame.activation
    if (maker.is_assumed and maker.function is None) or _has_unseen_owner(program, whole):
        return False
    for each in net_uses(program, whole):
        moments = order.moments(program, each.site)
        if moments and all(index < since and not frame.loops for frame, index in moments):
            continue
        frames = [frame for frame, _ in moments]
        values = program.values_of(each.use.node)
        is_inside = any(e.forward or e.activation.receiver is whole for e in frames)
        if each.role != "block" or is_inside or (values and {net, whole}.isdisjoint(values)):
            continue
        is_passed_on = each.use.kind != "attribute" and not each.use.name.startswith("builtins.")
        if each.meaning == "unknown" and is_passed_on and (values or each.use.is_held):
            return False
        is_real_run = each.meaning == "run" and not maker.is_assumed
        if is_real_run and order.unseen_entry(program, each.site):
            return False
    return True


def _has_unseen_owner(program: Program, net: Block) -> bool:
    """Whether the net is an attribute of an object whose base class the analysis cannot see."""
    owners = (each.receiver for each in program.find("store") if net in each.args.positional)
    classes = (each.cls for each in owners if isinstance(each, Object) and not each.kind)
    bases = (base for cls in classes if cls for base in cls.foreign_bases)
    return any(getattr(base, "library", "") not in ("builtins", "abc") for base in bases)
