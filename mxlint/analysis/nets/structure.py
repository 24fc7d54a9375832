from __future__ import annotations

from mxlint.analysis.closure import reachable
from mxlint.analysis.events import Event
from mxlint.analysis.program import Program, grouped, once_per_program, once_per_subject
from mxlint.analysis.values import Block, Object, Value


@once_per_program
def parents(program: Program) -> dict[Block, list[Block]]:
    return grouped((child, block) for block in program.blocks for child in block.children())


@once_per_program
def _pieces(program: Program) -> dict[Block, list[Block]]:
    """The pieces that the program takes out of each library net or container: `net.features`."""
    return grouped((block.part_of, block) for block in program.blocks if block.part_of)


@once_per_subject
def members(program: Program, net: Block) -> list[Block]:
    """The net, the blocks below it, and the pieces that the program takes out of those."""
    return reachable(net.family(), lambda block: _pieces(program).get(block, ()))


def holders(program: Program, *blocks: Block) -> list[Block]:
    """These blocks, and all blocks that contain them at any depth."""
    above = parents(program)
    return reachable(blocks, lambda block: filter(None, [*above.get(block, ()), block.part_of]))


@once_per_subject
def relatives(program: Program, block: Block) -> set[Block]:
    """The blocks that have parameters in common with this one: its members and its holders."""
    return {*members(program, block), *holders(program, block)}


def has_unknown_children(block: Block) -> bool:
    """Whether `add` or `register_child` was given something that may not be a block."""
    return not all(isinstance(child, Block) for value in block.added for child in value.options())


@once_per_program
def assignments(program: Program) -> dict[Value, list[Event]]:
    """For each object, the assignments of it, in order."""
    binds = program.find("bind")
    return grouped((each, bind) for bind in binds for each in bind.args.positional[0].each(Object))
