"""Whether the graph that one `hybridize` call sets up runs often enough to be worth tuning."""

from __future__ import annotations

from mxlint.analysis.events import Event
from mxlint.analysis.graphs import usage
from mxlint.analysis.graphs.nets import hybridizations, parents, receiver_text
from mxlint.analysis.graphs.state import may_follow
from mxlint.analysis.heat import is_net_run
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block


def calls_with_flags(program: Program, call: Event) -> list[Event]:
    """The calls that give the same net `static_alloc` on every path through this one."""
    net = call.receiver
    others = hybridizations(program).get(net, []) if isinstance(net, Block) else []
    flagged = (each for each in others if "static_alloc" in each.args.keywords)
    return [each for each in flagged if call.frame.is_inside(each.frame)]


def is_never_reused(program: Program, call: Event) -> bool:
    """Whether the graph is only exported, runs once, or is replaced before it runs."""
    net = call.receiver
    if not isinstance(net, Block):
        return _is_only_exported(program, call)
    holders = parents(program).get(net, [])
    deeds = (each for whole in (net, *holders) for each in usage.deeds(program, whole))
    runs = [e for e in deeds if e.kind == "run" and not e.frame.forward and may_follow(e, [call])]
    for later in calls_with_flags(program, call):
        if later.index > call.index and not any(run.index < later.index for run in runs):
            return True
    if runs and not any(is_net_run(run) or run.frame.in_data for run in runs):
        return True  # it only composes symbols
    if any(run.frame.loops != call.frame.loops for run in runs):
        return False
    runs_once = len(runs) == 1 and not runs[0].frame.loops and not program.hot(runs[0])
    is_seen = not holders and not any(usage.unseen_uses(program, net))
    is_served = any(run.frame.root is not call.frame.root for run in runs)
    return (runs_once and is_seen) or (not is_served and _is_only_exported(program, call))


def _is_only_exported(program: Program, call: Event) -> bool:
    for export in program.find("method", "export"):
        is_near = export.frame.activation is call.frame.activation and export.index > call.index
        if is_near and receiver_text(export) == receiver_text(call):
            between = program.events[call.index : call.frame.activation.end]
            return not any(
                is_net_run(e) and e.frame.loops[len(call.frame.loops) :] for e in between
            )
    return False
