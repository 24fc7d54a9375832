"""The process-wide settings that a program makes: environment variables and the profiler."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis.events import Event, Guard
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Api, Table, certain_truth, constant


class Variable(NamedTuple):
    name: str
    value: object
    """`...` when it is not a constant."""
    event: Event


@once_per_program
def variables(program: Program) -> dict[str, Variable]:
    """The last value that the program gives each environment variable."""
    events = program.find("call", "os.environ.setdefault", "os.environ.update", "os.putenv")
    events += [
        each
        for each in program.find("set-item")
        if isinstance(each.receiver, Api) and each.receiver.name == "os.environ"
    ]
    found = {}
    for event in sorted(events, key=lambda each: each.index):
        first, second = event.args.get(0), event.args.get(1)
        given = first.entries if isinstance(first, Table) else {constant(first): second}
        for name, value in [*given.items(), *event.args.keywords.items()]:
            if isinstance(name, str):
                found[name] = Variable(name, constant(value), event)
    return found


def always_happens(event: Event) -> bool:
    """Whether every run of the program does this, whatever its options."""
    guards = (frame for frame in event.frame.chain() if isinstance(frame, Guard))
    is_certain = all(certain_truth(guard.test) is not None for guard in guards)
    return is_certain and not event.frame.activation.is_assumed


def endless_profilers(program: Program) -> list[Event]:
    """The starts of the profiler that a hot loop follows, and nothing stops or reads."""
    switches = program.find("call", "mxnet.profiler.set_state", "mxnet.profiler.profiler_set_state")
    starts = [each for each in switches if constant(each.args.get(0, "state")) == "run"]
    ends = ("pause", "dump", "dumps", "dump_profile")
    if len(starts) < len(switches) or program.find("call", *(f"mxnet.profiler.{e}" for e in ends)):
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
