from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.loops.heat import is_off_by_default
from mxlint.analysis.nets.training import attribute_set, freezes_symbols, updates
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object, Table, Value, constant
from mxlint.knowledge.training import RATE_MULTIPLIERS


def zero_multipliers(program: Program) -> Iterator[tuple[Event, bool]]:
    """Each setting of `lr_mult` to 0, and whether gradients are then computed for nothing."""
    events = [*program.find("store"), *program.find("method"), *program.find("call")]
    settings = {event: values for event in events if (values := _multipliers(event))}
    stoppers = [each for each in events if constant(attribute_set(each, "grad_req")) == "null"]
    for event, values in settings.items():
        is_zero = any(_is_zero(each) for value in values for each in value.options())
        if not is_zero or is_off_by_default(event):
            continue
        is_stopped = (
            freezes_symbols(program)
            or constant(event.args.keywords.get("grad_req")) == "null"
            or any(each.frame.activation is event.frame.activation for each in stoppers)
        )
        others = [each for each, given in settings.items() if not all(map(_is_zero, given))]
        is_thawed = any(_thaws(program, other, event) for other in others)
        yield event, not is_stopped and not is_thawed


def is_symbolic(setting: Event) -> bool:
    return setting.name == "set_lr_mult" or setting.name.startswith("mxnet.sym.")


def _thaws(program: Program, setting: Event, freeze: Event) -> bool:
    """Whether `setting` may replace the multiplier 0 of `freeze` after some training."""
    if setting.kind == "call":
        return False
    if setting.frame.root is not freeze.frame.root:
        return setting.frame.activation.is_assumed
    return any(
        freeze.index < update.index < setting.index
        or any(loop in update.frame.loops for loop in setting.frame.loops)
        for update in updates(program)
    )


def _multipliers(event: Event) -> list[Value]:
    if event.name == "set_lr_mult":
        tables = [each for value in event.args.all() for each in value.each(Table)]
        return [each for table in tables for each in table.held()]
    if value := attribute_set(event, "lr_mult"):
        return [value]
    is_library_call = event.name.partition(".")[0] in knowledge.LIBRARIES
    if not is_library_call and not isinstance(event.receiver, Object):
        return []
    attributes = event.args.keywords.get("attr")
    tables = attributes.each(Table) if attributes else []
    given = [*event.args.keywords.items(), *(e for table in tables for e in table.entries.items())]
    return [value for name, value in given if name in RATE_MULTIPLIERS]


def _is_zero(value: Value) -> bool:
    return constant(value) in (0, "0", "0.", "0.0")
