"""The prefixes that MXNet 1.x numbers its containers with, and so names parameters by."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from mxlint.analysis import api
from mxlint.analysis.events import Frame, Guard, Loop, Within
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import UNKNOWN, Block, Object, Value, certain_truth, constant
from mxlint.source import tree

_HYBRID_SEQUENTIAL = "mxnet.gluon.nn.HybridSequential"


class Numbered(NamedTuple):
    """A container that takes the next number of its scope."""

    block: Block
    number: int | None
    """None when it depends on the path that the program takes."""
    names_children: bool


@once_per_program
def numbered_containers(program: Program) -> list[list[Numbered]]:
    """For each name scope, its Sequentials and HybridSequentials without a prefix, in order."""
    scopes = {(e.node, e.frame): e.receiver for e in program.find("method", "name_scope")}
    found: dict[object, list[Numbered]] = defaultdict(list)
    for block in program.blocks:
        made = block.origin
        if block.api not in (api.SEQUENTIAL, _HYBRID_SEQUENTIAL) or block.cls or block.part_of:
            continue
        prefix = made.args.get(0, "prefix")
        if prefix is not None and constant(prefix) is not None:
            continue
        owner, is_certain = _scope_of(made.frame, scopes)
        earlier = [each for each in found[owner] if each.block.api == block.api]
        is_certain &= not block.is_several and all(each.number is not None for each in earlier)
        names_children = any(event.name == "name_scope" for event in program.done_to(block))
        found[owner].append(Numbered(block, len(earlier) if is_certain else None, names_children))
    return list(found.values())


def _scope_of(start: Frame, scopes: dict[tuple[tree.Node, Frame], Value]) -> tuple[object, bool]:
    """Whose counter a block made here uses, and whether it is made exactly once for that owner."""
    crossed: list[Frame] = []
    for frame in start.chain():
        if isinstance(frame, Within) and isinstance(frame.node, tree.With) and frame.parent:
            owners = [scopes.get((item.value, frame.parent)) for item in frame.node.items]
            owner = next((each for each in reversed(owners) if each), None)
            made = owner.origin if isinstance(owner, Block) else None
            if owner and not (made and constant(made.args.keywords.get("prefix")) == ""):
                shared = set(made.frame.chain()) if made else set()
                own = [each for each in start.chain() if each not in shared]
                return owner, made is not None and not any(map(_is_uncertain, own))
        crossed.append(frame)
    return None, not start.activation.is_assumed and not any(map(_is_uncertain, crossed))


def _is_uncertain(frame: Frame) -> bool:
    return isinstance(frame, Loop) or (
        isinstance(frame, Guard) and certain_truth(frame.test) is None
    )


def prefixes_to_pin(program: Program, converted: list[tree.Node]) -> dict[tree.Node, str | None]:
    """The `Sequential()` calls that need their old prefix spelt out, if these calls turn hybrid.

    None stands for a prefix that is needed and cannot be known.
    """
    numbers: dict[tree.Node, set[int | None]] = defaultdict(set)
    needed: list[tree.Node] = []
    for containers in numbered_containers(program) if program.version < (2, 0) else ():
        has_shifted = False
        for position, each in enumerate(containers):
            if each.block.api != api.SEQUENTIAL:
                continue
            call = each.block.origin.node
            numbers[call].add(each.number)
            has_shifted |= call in converted
            shifts_hybrids = call in converted and any(
                later.names_children and later.block.api != api.SEQUENTIAL
                for later in containers[position:]
            )
            if shifts_hybrids or (has_shifted and each.names_children):
                needed.append(call)
    known = {call: next(iter(found)) for call, found in numbers.items() if len(found) == 1}
    return {
        call: None if known.get(call) is None else f"sequential{known[call]}_" for call in needed
    }


def reliance_on_names(program: Program, renamed: list[Block]) -> tree.Node | None:
    """Code that would notice if the parameters of these Sequentials were renamed."""
    for event in program.find("method", "collect_params", "load"):
        net = event.receiver
        if event.name == "load":
            net = (net.wraps if isinstance(net, Object) else None) or UNKNOWN
        elif "sequential" not in str(constant(event.args.get(0, "select"))):
            continue
        elif not isinstance(net, Block):
            return event.node
        if isinstance(net, Block) and not set(renamed).isdisjoint(net.family()):
            return event.node
    return None
