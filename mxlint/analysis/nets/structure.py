"""Which blocks a net is made of, and which hold it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from mxlint.analysis.events import Event
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Block, Object, Value


@once_per_program
def parents(program: Program) -> dict[Block, list[Block]]:
    found = defaultdict(list)
    for block in program.blocks:
        for child in block.children():
            found[child].append(block)
    return dict(found)


@once_per_program
def parts_of(program: Program) -> dict[Block, list[Block]]:
    """The pieces that the program takes out of each library net or container."""
    return grouped((block.part_of, block) for block in program.blocks if block.part_of)


def members(program: Program, net: Block) -> list[Block]:
    """The net, the blocks below it, and the pieces that the program takes out of those."""
    known = _members(program)
    if net not in known:
        known[net] = _closure(net.family(), lambda each: parts_of(program).get(each, ()))
    return known[net]


@once_per_program
def _members(program: Program) -> dict[Block, list[Block]]:
    return {}


def holders(program: Program, *blocks: Block) -> list[Block]:
    """These blocks and all blocks above them."""
    above = parents(program)
    return _closure(blocks, lambda each: (*above.get(each, ()), *filter(None, [each.part_of])))


def relatives(program: Program, block: Block) -> set[Block]:
    """The blocks that have parameters in common with this one: its members and its holders."""
    known = _relatives(program)
    if block not in known:
        known[block] = {*members(program, block), *holders(program, block)}
    return known[block]


@once_per_program
def _relatives(program: Program) -> dict[Block, set[Block]]:
    return {}


def _closure(start: Iterable[Block], step: Callable[[Block], Iterable[Block]]) -> list[Block]:
    found = list(start)
    seen = set(found)
    for block in found:
        fresh = [each for each in dict.fromkeys(step(block)) if each not in seen]
        seen.update(fresh)
        found += fresh
    return found


@once_per_program
def assignments(program: Program) -> dict[Value, list[Event]]:
    """For each object, the assignments of it, in order."""
    found: dict[Value, list[Event]] = defaultdict(list)
    for event in program.find("bind"):
        for each in event.args.positional[0].each(Object):
            found[each].append(event)
    return dict(found)
