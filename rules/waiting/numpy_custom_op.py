from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis.events import Activation, Event, Guard
from mxlint.analysis.program import Program
from mxlint.analysis.values import kind_of_class
from mxlint.rule import Violation, note, rule


def custom_op_reads(program: Program) -> list[tuple[Event, Activation]]:
    """The first `asnumpy` that each `forward` and `backward` of a CustomOp always makes."""
    found: dict[Activation, Event] = {}
    for read in program.find("sync", "asnumpy"):
        for frame in read.frame.chain():
            if isinstance(frame, Guard) and _only_reports(program, frame):
                break
            if isinstance(frame, Activation) and _is_custom_pass(frame):
                found.setdefault(frame, read)
    return [(read, method) for method, read in found.items()]


def _only_reports(program: Program, guard: Guard) -> bool:
    """A branch that hands nothing back to MXNet, such as a debugging print."""
    return not any(
        event.name in ("assign", "mxnet.nd.array", "mxnet.np.array") or event.kind == "set-item"
        for event in program.inside(guard)
    )


def _is_custom_pass(call: Activation) -> bool:
    function = call.function
    if function is None or function.owner is None or function.name not in ("forward", "backward"):
        return False
    return kind_of_class(function.owner)[0] == "custom-op"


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
