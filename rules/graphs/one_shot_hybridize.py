from collections.abc import Iterator

from mxlint.analysis.graphs.graph_costs import one_shot_hybridizations
from mxlint.analysis.program import Program
from mxlint.findings import Severity
from mxlint.rule import Claim, Veto, Violation, note, rule


@rule("MX106", "one-shot-hybridize", default=False, severity=Severity.SMALL)
def check(program: Program) -> Iterator[Claim]:
    """A script hybridizes a net and then runs it only once.

    The first call after `hybridize()` traces the net and builds its graph. Only later calls gain
    from that, so a script that makes one prediction and ends is slower for it.

    The rule is opt-in: the loss is paid once, and is small beside the time that importing MXNet
    and loading the weights take.

    ## Remedy

    Remove the `hybridize()` call. If the script is started again for each input, it gains far
    more from looping over the inputs in one process, and the call should then stay.

    ## When not to apply it

    When the graph is wanted for itself: to export, draw or time it, or to check that the net can
    be hybridized. Scripts that export or time, notebooks and imported modules are not reported.
    """
    one_shots = one_shot_hybridizations(program)
    for call in program.find("method", "hybridize"):
        if call in one_shots:
            yield Violation(
                call,
                "the net runs only once, so building its graph costs time and never repays it",
                "remove this call",
                [note(one_shots[call], "this is its only run")],
            )
        elif call.node.module is not program.entry:
            yield Veto(call)
