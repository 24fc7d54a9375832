from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.graphs.static_faults import static_faults
from mxlint.analysis.program import Program
from mxlint.codemods.graphs.static_flags import remove_static_shape, wait_for_statistics
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule
from mxlint.source import tree


@rule("MX111", "static-shape-hazard", fixable=True, severity=Severity.WRONG)
def check(program: Program) -> Iterator[Violation]:
    """`static_shape=True` makes this program save stale statistics, or stop learning.

    The engine does not know that such a graph writes BatchNorm's running mean and variance. A
    save right after a training step does not wait for them, and writes those of an earlier step.
    The graph also keeps the gradient arrays of its first pass. After `force_reinit` or a cast of
    the parameters, the trainer reads new arrays that nothing writes. Neither raises an error.

    ## Remedy

    Call `mx.nd.waitall()` before saving or exporting. Where the parameters are initialised again
    or cast, drop `static_shape` and keep `static_alloc`, or call `hybridize` again afterwards.
    The fix changes the program's results, to those that it has without the flag, so it is unsafe.

    ## When not to apply it

    A program that waits between its last step and the save, as by reading the loss or by
    validating, saves statistics that are at most one step behind. It is not reported.
    """
    for call, stale_reads, renewal in static_faults(program):
        flag = syntax.argument(call.node, None, "static_shape")
        if renewal and flag and isinstance(call.node, tree.Call):
            yield Violation(
                call,
                "with `static_shape`, the net stops learning once it gets new gradient arrays",
                "remove `static_shape`, or hybridize again after the arrays are replaced",
                [note(renewal, "this replaces them after the net has been trained")],
                remove_static_shape(call.node, flag),
            )
        elif stale_reads:
            yield Violation(
                call,
                "with `static_shape`, BatchNorm's statistics are saved before they are up to date",
                "call `mx.nd.waitall()` before saving",
                [
                    note(each, "nothing waits for the last training step before this")
                    for each in stale_reads
                ],
                wait_for_statistics(stale_reads),
            )
