from collections.abc import Iterator

from mxlint.analysis.graphs.parts import conversions
from mxlint.analysis.graphs.usage import is_only_a_list
from mxlint.analysis.program import Program
from mxlint.rule import Claim, rule
from mxlint.source import tree

from ._conversion import judge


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

    A container of one or two large layers gains nothing. A `HybridSequential` is not an instance
    of `Sequential`, and refuses plain children. The limits of MX101 apply as well.
    """
    known = conversions(program)
    for site in known.blocks:
        if isinstance(site, tree.Call):
            holds_class = any(isinstance(each, tree.ClassDef) for each in known.needed_by(site))
            if known.blocker(site) or not (holds_class or is_only_a_list(program, site)):
                yield from judge(
                    program,
                    site,
                    "this `Sequential` calls its hybrid layers one by one from Python",
                    "use `HybridSequential`, and hybridize the net",
                )
