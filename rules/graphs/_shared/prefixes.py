"""The prefixes that MXNet 1.x numbers its containers with, and so names parameters by."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis.events import Frame, Guard, Loop, Within
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import UNKNOWN, Block, Object, Value, certain_truth, constant
from mxlint.source import tree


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
    next_numbers: dict[tuple[object, str], int | None] = {}
    for block in program.blocks:
        made = block.origin
        if (
            block.api not in (knowledge.SEQUENTIAL, knowledge.HYBRID_SEQUENTIAL)
            or block.cls
            or block.part_of
        ):
            continue
        prefix = made.args.get(0, "prefix")
        if prefix is not None and constant(prefix) is not None:
            continue
        owner, is_certain = _scope_of(made.frame, scopes)
        is_known = is_certain and not block.is_several
        number = next_numbers.get((owner, block.api), 0) if is_known else None
        next_numbers[owner, block.api] = None if number is None else number + 1
        names_children = any(event.called == "name_scope" for event in program.done_to(block))
        found[owner].append(Numbered(block, number, names_children))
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


class _Numbering:
    """One scope's containers, and the positions of those whose numbers are in parameter names."""

    def __init__(self, containers: list[Numbered]) -> None:
        self.containers = containers
        naming = [position for position, each in enumerate(containers) if each.names_children]
        self._plain = [
            each for each in naming if containers[each].block.api == knowledge.SEQUENTIAL
        ]
        self._last_hybrid = max(set(naming).difference(self._plain), default=-1)

    def to_pin(self, converted: list[int]) -> list[tree.Node]:
        shifted = self._plain[bisect_left(self._plain, min(converted)) :]
        shifting = (each for each in converted if each < self._last_hybrid)
        return [self.containers[each].block.origin.node for each in sorted({*shifted, *shifting})]


@once_per_program
def _numberings(program: Program) -> list[_Numbering]:
    return list(map(_Numbering, numbered_containers(program)))


@once_per_program
def _sequentials(program: Program) -> dict[tree.Node, list[tuple[int, int]]]:
    """For each `Sequential()` call, the scope and the position of all that it makes."""
    return grouped(
        (each.block.origin.node, (scope, position))
        for scope, containers in enumerate(numbered_containers(program))
        for position, each in enumerate(containers)
        if each.block.api == knowledge.SEQUENTIAL
    )


def _prefix_of(program: Program, call: tree.Node) -> str | None:
    scopes = numbered_containers(program)
    number, *others = {scopes[scope][at].number for scope, at in _sequentials(program)[call]}
    return None if others or number is None else f"sequential{number}_"


def prefixes_to_pin(program: Program, converted: list[tree.Node]) -> dict[tree.Node, str | None]:
    """The `Sequential()` calls that need their old prefix spelt out, if these calls turn hybrid.

    None stands for a prefix that is needed and cannot be known.
    """
    if program.version >= (2, 0):
        return {}
    places = sorted(place for call in converted for place in _sequentials(program).get(call, ()))
    needed = dict.fromkeys(
        call
        for scope, positions in grouped(places).items()
        for call in _numberings(program)[scope].to_pin(positions)
    )
    return {call: _prefix_of(program, call) for call in needed}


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
