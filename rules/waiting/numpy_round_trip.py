from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis.events import Event, Frame
from mxlint.analysis.program import Program
from mxlint.analysis.values import Unknown, sources_of
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule, why_hot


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
            if isinstance(each, Event) and each.called == "asnumpy" and each.frame.is_inside(cause)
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


@rule("MX205", "numpy-round-trip", default=False, severity=Severity.SMALL)
def check(program: Program) -> Iterator[Violation]:
    """Every step takes an array to NumPy and back.

    `nd.array(f(x.asnumpy()))` waits for the engine, copies the data to the host, and copies the
    result back. On a GPU the device idles through all three.

    ## Remedy

    Do the same with MXNet's operators, so that the data stays where it is. Under
    `autograd.record()`, gradients then flow through that step: add `detach()` if they must not.

    ## When not to apply it

    The rule is opt-in because on a CPU the copies are cheap and NumPy's kernels are often the
    faster ones, so the remedy can lose: measure it with `mxlint compare`. Data transforms, and
    steps that need another library such as OpenCV, are not reported.
    """
    for out, back, cause in hot_round_trips(program):
        yield Violation(
            back,
            "this array goes to NumPy and back in every step, at the cost of a wait and two copies",
            "compute it with MXNet's operators",
            [note(out, "it leaves the engine here"), why_hot(cause)],
        )
