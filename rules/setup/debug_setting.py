from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis.environment import variables
from mxlint.analysis.events import Event, Guard
from mxlint.analysis.program import Program
from mxlint.analysis.values import certain_truth, constant
from mxlint.findings import Severity
from mxlint.knowledge.waiting import PROFILER_ENDS
from mxlint.rule import Violation, rule


def always_happens(event: Event) -> bool:
    """Whether every run of the program does this, whatever its options."""
    guards = (frame for frame in event.frame.chain() if isinstance(frame, Guard))
    is_certain = all(certain_truth(guard.test) is not None for guard in guards)
    return is_certain and not event.frame.activation.is_assumed


def endless_profilers(program: Program) -> list[Event]:
    """The starts of the profiler that a hot loop follows, and nothing stops or reads."""
    switches = program.find("call", "mxnet.profiler.set_state", "mxnet.profiler.profiler_set_state")
    starts = [each for each in switches if constant(each.args.get(0, "state")) == "run"]
    if len(starts) < len(switches) or program.find(
        "call", *(f"mxnet.profiler.{e}" for e in PROFILER_ENDS)
    ):
        return []
    return [
        start
        for start in starts
        if any(
            run.index > start.index and (program.hot(run) or run.name == "fit")
            for run in program.find("run")
        )
    ]


def installed_monitors(program: Program) -> list[Event]:
    """The calls that make a Monitor which every run then trains with."""
    makers = program.find("call", "mxnet.monitor.Monitor", "mxnet.mon.Monitor")
    installs = filter(always_happens, program.find("method", "fit", "install_monitor", "install"))
    used = {value.origin for call in installs for value in (call.receiver, *call.args.all())}
    return [each for each in makers if each in used]


_NO_BULKING = "sends a graph's operators to the engine one by one"
_COSTS: dict[tuple[str, object], str] = {
    ("MXNET_ENGINE_TYPE", "NaiveEngine"): "makes Python wait for every operator",
    ("MXNET_EXEC_BULK_EXEC_TRAIN", "0"): _NO_BULKING,
    ("MXNET_EXEC_BULK_EXEC_INFERENCE", "0"): _NO_BULKING,
    ("MXNET_USE_FUSION", "0"): "launches a GPU kernel for each pointwise operator",
    ("MXNET_MKLDNN_ENABLED", "0"): "switches off the fast CPU kernels",
    ("MXNET_ONEDNN_ENABLED", "0"): "switches off the fast CPU kernels",
    ("MXNET_PROFILER_AUTOSTART", "1"): "records every operator of the whole run",
}
_TUNED_VARIABLES = 4
_FREQUENT_INTERVAL = 10
_HELP = "remove it, or set it only under a debug option"


@rule("MX502", "debug-setting", severity=Severity.SMALL)
def check(program: Program) -> Iterator[Violation]:
    """A setting meant for debugging slows every run.

    `MXNET_ENGINE_TYPE=NaiveEngine` runs each operator in the calling thread, so nothing overlaps.
    Switching off bulking, pointwise fusion or MKLDNN takes away an optimisation, and a profiler
    that is never stopped records every operator and keeps the records in memory. A `Monitor`
    calls back into Python for every operator's output. All are easy to leave behind once the bug
    is found.

    ## Remedy

    Delete the line, or put it under a `--debug` option. Profile a few steps, then call
    `mx.profiler.set_state("stop")`.

    ## When not to apply it

    When the setting works around a crash, or the process is one of many that each get one core,
    where the naive engine can be the right one. Settings in tests or under a condition are not
    reported, nor is an optimisation that is switched off among many other tuned variables.
    """
    chosen = [each for each in variables(program).values() if each.name.startswith("MXNET_")]
    is_tuned = sum((each.name, each.value) not in _COSTS for each in chosen) >= _TUNED_VARIABLES
    found = [
        (each.event, f"`{each.name}={each.value}` {_COSTS[each.name, each.value]}")
        for each in chosen
        if (each.name, each.value) in _COSTS
        and not (is_tuned and each.value == "0")
        and (program.uses_gpu or each.name != "MXNET_USE_FUSION")
    ]
    found += [
        (event, "the profiler is never stopped, so it records every operator of every step")
        for event in endless_profilers(program)
    ]
    for event, message in found:
        if always_happens(event):
            yield Violation(event, message, _HELP)
    for monitor in filter(always_happens, installed_monitors(program)):
        message = "this `Monitor` calls back into Python for every operator of every step"
        interval = constant(monitor.args.get(0, "interval"))
        is_frequent = isinstance(interval, int) and interval <= _FREQUENT_INTERVAL
        yield Violation(monitor, message, _HELP, severity=Severity.LARGE if is_frequent else None)
