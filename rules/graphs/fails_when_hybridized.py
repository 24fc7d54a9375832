from collections.abc import Iterator

from mxlint.analysis.graphs.crashes import crashes
from mxlint.analysis.program import Program
from mxlint.codemods.graphs.forward import make_traceable
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule


@rule("MX110", "fails-when-hybridized", fixable=True, severity=Severity.WRONG)
def check(program: Program) -> Iterator[Violation]:
    """A hybridized net's forward does something that cannot be traced, so its first call fails.

    MXNet 1.x traces `hybrid_forward` with symbols. They have no `.shape` and no values, `nd.`
    operators reject them, they cannot be indexed or changed in place, and `+`, `-`, `*` and `/`
    do not broadcast them. MXNet 2.0 rejects changes in place and `detach()`. The same code works
    until `hybridize()` is called, so the error often appears long after it was written.

    ## Remedy

    Use `F.` for `nd.`, the `broadcast_` operators for arrays of unequal shapes, `slice_axis` for
    indexing, and 0 or -1 in a `reshape` for a size that is copied or inferred. Pass sizes that
    Python needs to the constructor. The fix does these rewrites where all of them are possible.

    ## When not to apply it

    A block that needs the shapes or values of its arrays has to stay a plain `Block`; hybridize
    its children. Code under a condition, such as `if F is nd`, is not reported.
    """
    for found, trace, call in crashes(program):
        yield Violation(
            call,
            f"{found.text}, so the hybridized net fails at its first call",
            "express it with `F.` operators, or make this a plain Block",
            [note(call, "the net is hybridized here")],
            make_traceable(trace),
            node=found.node,
        )
