"""Which blocks a net is made of, and which hold it."""

from __future__ import annotations

from collections import defaultdict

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
    found = dict.fromkeys(net.family())
    pending = list(found)
    for block in pending:
        fresh = [part for part in parts_of(program).get(block, ()) if part not in found]
        found.update(dict.fromkeys(fresh))
        pending += fresh
    return pending


def holders(program: Program, block: Block) -> list[Block]:
    """This block and all blocks above it."""
    found = [block]
    for each in found:
        above = [*parents(program).get(each, ()), *([each.part_of] if each.part_of else [])]
        found.extend(parent for parent in above if parent not in found)
    return found


@once_per_program
def assignments(program: Program) -> dict[Value, list[Event]]:
    """For each object, the assignments of it, in order."""
    found: dict[Value, list[Event]] = defaultdict(list)
    for event in program.find("bind"):
        for each in event.args.positional[0].each(Object):
            found[each].append(event)
    return dict(found)


def is_loss(block: Block) -> bool:
    return ".loss." in block.api or block.name.endswith(("Loss", "Losses", "Criterion"))
