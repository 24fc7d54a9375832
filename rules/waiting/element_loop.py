from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.waiting.syncs import element_writes, needless_syncs
from mxlint.rule import Violation, note, rule


@rule("MX204", "element-loop")
def check(program: Program) -> Iterator[Violation]:
    """Python reads or writes an MXNet array one element at a time.

    Each element costs one or more operator calls, and each read also waits for the engine. That
    is tens of microseconds for work that takes nanoseconds in one operator.

    ## Remedy

    Use one operator on the whole array. Or copy it once with `asnumpy()` and loop over the copy;
    to write, fill a NumPy array and copy that once.

    ## When not to apply it

    For a handful of elements, once. Slices of a batch, NumPy arrays, and loops that print each
    element are not reported.
    """
    for sync in needless_syncs(program):
        if sync.kind == "element":
            yield Violation(
                sync.event,
                "an array is read element by element: each read runs an operator and waits for it",
                "call `asnumpy()` once before the loop, or use one operator on the whole array",
                [note(sync.loop, "this loop picks the elements")],
            )
    for write, loop in element_writes(program):
        yield Violation(
            write,
            "an array is written element by element: each write runs an operator",
            "fill a NumPy array and copy it once, or use one operator on the whole array",
            [note(loop, "this loop picks the elements")],
        )
