from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis.events import Event
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Api, Table, constant


class Variable(NamedTuple):
    name: str
    value: object
    """`...` when it is not a constant."""
    event: Event


@once_per_program
def variables(program: Program) -> dict[str, Variable]:
    """The last value that the program gives each environment variable."""
    events = program.find("call", "os.environ.setdefault", "os.environ.update", "os.putenv")
    for event in program.find("set-item"):
        if isinstance(event.receiver, Api) and event.receiver.name == "os.environ":
            events.append(event)
    found = {}
    for event in sorted(events, key=lambda event: event.index):
        first, second = event.args.get(0), event.args.get(1)
        entries = first.entries if isinstance(first, Table) else {constant(first): second}
        for name, value in [*entries.items(), *event.args.keywords.items()]:
            if isinstance(name, str):
                found[name] = Variable(name, constant(value), event)
    return found
