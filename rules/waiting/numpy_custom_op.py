from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.waiting.round_trips import custom_op_reads
from mxlint.rule import Violation, note, rule


@rule("MX207", "numpy-custom-op")
def check(program: Program) -> Iterator[Violation]:
    """A CustomOp computes in NumPy.

    Each call leaves the engine for a Python thread, waits for its input, copies it to the host
    and copies the result back. The rest of the graph waits meanwhile, and with several GPUs they
    take turns, because their calls share one interpreter.

    ## Remedy

    Write the computation with MXNet's operators, in a HybridBlock or as symbols: autograd then
    derives the gradient. If the gradient must be your own, keep the CustomOp and use `mx.nd`
    operators inside it, which at least saves the copies.

    ## When not to apply it

    When the computation needs a library that only works on NumPy arrays, or its sizes depend on
    the data in a way that operators cannot express.
    """
    for read, method in custom_op_reads(program):
        yield Violation(
            read,
            "this custom operator copies its data to NumPy in every call, while the graph waits",
            "compute it with MXNet's operators",
            [note(method.function.node, "MXNet calls this in every pass")]
            if method.function
            else [],
        )
