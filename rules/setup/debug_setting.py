from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.setup.switches import (
    always_happens,
    endless_profilers,
    installed_monitors,
    variables,
)
from mxlint.analysis.values import constant
from mxlint.findings import Severity
from mxlint.rule import Violation, rule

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
