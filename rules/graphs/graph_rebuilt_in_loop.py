from collections import defaultdict
from collections.abc import Iterator

from mxlint.analysis.events import Frame, Loop
from mxlint.analysis.graphs.graph_costs import Rebuild, hot_rebuilds
from mxlint.analysis.program import Program
from mxlint.codemods.graphs.rebuilds import hoist_rebuilds
from mxlint.rule import Violation, rule, why_hot

from ._advice import advice_with


@rule("MX105", "graph-rebuilt-in-loop", fixable=True)
def check(program: Program) -> Iterator[Violation]:
    """`hybridize`, `cast` or `optimize_for` runs at every step.

    Each of these calls throws the net's graph away, so the next run traces and plans it again.
    That costs more than a run of the net, and more than not hybridizing at all. `cast` also
    copies every parameter.

    ## Remedy

    Make the call once, before the loop or when the server loads the net. Loading new weights
    and new input shapes need no new call.

    ## When not to apply it

    When the loop changes the net's layers or the attributes that its forward reads: the graph
    must then be rebuilt. Calls made once per epoch, or only under a condition, are not reported.
    """
    by_cause: dict[Frame, list[Rebuild]] = defaultdict(list)
    for rebuild in hot_rebuilds(program):
        by_cause[rebuild.cause].append(rebuild)
    for cause, rebuilds in by_cause.items():
        fix = hoist_rebuilds(program, rebuilds)
        advice = "call it once, before the loop"
        advice = advice_with(fix, advice) if isinstance(cause, Loop) else advice
        for call, _ in rebuilds:
            cost = "copies all weights and drops any graph" if call.name == "cast" else ""
            yield Violation(
                call,
                f"`{call.name}` {cost or 'makes the net build its graph again'} at every step",
                advice,
                [why_hot(cause)],
                fix,
            )
