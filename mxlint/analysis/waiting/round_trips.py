"""Where arrays leave the engine for NumPy and come back."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis.events import Activation, Event, Frame, Guard
from mxlint.analysis.program import Program
from mxlint.analysis.values import Unknown, kind_of_class, sources_of


class RoundTrip(NamedTuple):
    out: Event
    back: Event
    cause: Frame


def hot_round_trips(program: Program) -> list[RoundTrip]:
    """Arrays that only NumPy works on, between `asnumpy` and `array`, in one step."""
    found = []
    for back in program.find("call", "mxnet.nd.array", "mxnet.np.array"):
        cause, data = program.hot(back), back.args.get(0, "source_array", "object")
        if cause is None or not isinstance(data, Unknown) or data.library != "numpy":
            continue
        reads = [
            each
            for each in sources_of([data])
            if isinstance(each, Event) and each.name == "asnumpy" and each.frame.is_inside(cause)
        ]
        if reads:
            out = max(reads, key=lambda each: each.index)
            between = program.events[out.index : back.index]
            if not any(_needs_host(each, out) for each in between):
                found.append(RoundTrip(out, back, cause))
    return found


def _needs_host(event: Event, read: Event) -> bool:
    """OpenCV, SciPy or a simulator has no counterpart among MXNet's operators."""
    is_foreign = event.kind == "call" and not event.name.startswith(("numpy.", "builtins."))
    return is_foreign and read in sources_of(event.args.all())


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
