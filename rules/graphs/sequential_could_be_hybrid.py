from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis.nets.uses import events_on, net_uses
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.rule import Claim, rule
from mxlint.source import tree

from ._shared.parts import conversions, is_lone_layer
from ._shared.plain_blocks import judge


def is_only_a_list(program: Program, blocks: list[Block]) -> bool:
    """Whether containers' layers are only ever taken out and used one by one."""
    used = [event for block in blocks for event in events_on(program, block)]
    runs = [event for event in used if event.kind == "run" or event.name == "unroll"]
    is_called = any(
        e.receiver in blocks or getattr(e.receiver, "part_of", None) in blocks for e in runs
    )
    own = (
        e
        for block in blocks
        for e in net_uses(program, block)
        if block in (program.values_of(e.use.node) or [block])
    )
    is_indexed = any(each.use.kind in ("index", "iterate") for each in own)
    return not is_called and (bool(runs) or is_indexed)


@rule("MX103", "sequential-could-be-hybrid", fixable=True)
def check(program: Program) -> Iterator[Claim]:
    """An `nn.Sequential` holds only hybrid layers.

    It calls them one by one from Python. Even after `hybridize()`, each is a small graph of its
    own, and no parent of the container can be a HybridBlock.

    ## Remedy

    Use `nn.HybridSequential`, and hybridize the net: the new class alone gains nothing. On MXNet
    1.x, layers made in a container's `name_scope()` are named after it, so the fix passes the old
    prefix, and old checkpoints load. Where that prefix depends on the path that the program
    takes, the fix is unsafe and says so.

    ## When not to apply it

    A container of one or two large layers gains nothing. A lone layer, a container that is only
    used as a list, and a net that runs a few times are not reported. A `HybridSequential` is not
    an instance of `Sequential`, and refuses plain children. The limits of MX101 apply as well.
    """
    known = conversions(program)
    for site in known.blocks:
        if isinstance(site, tree.Call):
            holds_class = any(isinstance(each, tree.ClassDef) for each in known.needed_by(site))
            if known.blocker(site) or not (holds_class or _gains_nothing(program, site)):
                yield from judge(
                    program,
                    site,
                    "this `Sequential` calls its hybrid layers one by one from Python",
                    "use `HybridSequential`, and hybridize the net",
                )


def _gains_nothing(program: Program, site: tree.Node) -> bool:
    """A lone layer gains only in a larger graph. A list is converted with its owner, by MX102."""
    known = conversions(program)
    blocks = known.blocks[site]
    in_graph = known.is_in_larger_graph(site)
    return is_only_a_list(program, blocks) or (not in_graph and all(map(_is_one_layer, blocks)))


def _is_one_layer(container: Block) -> bool:
    children = container.children()
    is_made_once = all(each.origin.frame.loops == container.origin.frame.loops for each in children)
    return len(container.added) == 1 and is_made_once and all(map(is_lone_layer, children))
