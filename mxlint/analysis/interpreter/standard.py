"""The functions of Python itself, and of a few small helpers, that pass values through."""

from __future__ import annotations

import sys
from collections.abc import Callable

from mxlint.analysis.events import Arguments, Event
from mxlint.analysis.interpreter import access, gluon
from mxlint.analysis.interpreter.iteration import element_of, length_of, pair, stream
from mxlint.analysis.interpreter.machine import Machine
from mxlint.analysis.interpreter.waits import holds_data, show
from mxlint.analysis.values import (
    UNKNOWN,
    Api,
    Array,
    Block,
    Bound,
    Const,
    Items,
    Object,
    Table,
    Unknown,
    Value,
    constant,
    join,
    sources_of,
)

STANDARD_LIBRARY = frozenset(sys.stdlib_module_names)


def _first(event: Event) -> Value:
    return event.args.get(0, "iterable") or UNKNOWN


def _opaque(event: Event) -> Value:
    return Unknown(sources_of(event.args.all()), "builtins", event)


def _same_items(machine: Machine, event: Event) -> Value:
    if not event.args.all():
        return Items([])
    return stream(element_of(machine, _first(event), event.node), _first(event))


def _enumerate(machine: Machine, event: Event) -> Value:
    element = element_of(machine, _first(event), event.node)
    return stream(pair(UNKNOWN, element), _first(event))


def _zip(machine: Machine, event: Event) -> Value:
    given = event.args.positional
    if event.args.is_open:
        rows = _first(event)
        if isinstance(rows, Items) and rows.is_exact:
            return Items([stream(column) for column in rows.items])
        return stream(stream(element_of(machine, rows, event.node)))
    zipped = stream(pair(*[element_of(machine, each, event.node) for each in given]), join(given))
    zipped.length = min((n for each in given if (n := length_of(each)) is not None), default=None)
    return zipped


def _map(machine: Machine, event: Event) -> Value:
    iterables = event.args.positional[1:]
    elements = Arguments([element_of(machine, each, event.node) for each in iterables])
    return stream(machine.call(_first(event), elements, event.node), join(iterables))


def _range(machine: Machine, event: Event) -> Value:
    given = event.args.positional
    sized = [
        each.origin.args.positional[0]
        for each in given
        if each.origin and each.origin.name == "builtins.len" and each.origin.args.positional
    ]
    made = stream(Unknown(sources_of(given), "builtins"), sized[0] if len(sized) == 1 else None)
    made.origin = event
    bounds = [bound for each in given if type(bound := constant(each)) is int]
    if 0 < len(bounds) == len(given) <= 3 and 0 not in bounds[2:] and max(map(abs, bounds)) < 2**62:
        made.length = len(range(*bounds))
    return made


def _length(machine: Machine, event: Event) -> Value:
    return Unknown(library="builtins", origin=event)


def _number(machine: Machine, event: Event) -> Value:
    value = _first(event)
    if isinstance(value, Const) and type(value.value) is int and event.short_name != "bool":
        return value
    number = constant(value)
    if event.short_name == "int" and isinstance(number, float) and number.is_integer():
        return Const(int(number), event.node, any(each.is_default for each in value.each(Const)))
    if holds_data(value):
        return machine.sync(event.short_name, event.node, value)
    return _opaque(event)


def _sum(machine: Machine, event: Event) -> Value:
    element = element_of(machine, _first(event), event.node)
    if isinstance(element, Array):
        return gluon.output_of(event, [element])
    return Unknown(sources_of([element]), element.library if isinstance(element, Unknown) else "")


def _extreme(machine: Machine, event: Event) -> Value:
    given = event.args.positional
    compared = given if given[1:] else [element_of(machine, _first(event), event.node)]
    if waited := [each for each in compared if holds_data(each)]:
        machine.sync("truth test", event.node, waited[0])
        return join(compared)
    return _opaque(event)


def _absolute(machine: Machine, event: Event) -> Value:
    return _first(event) if isinstance(_first(event), Array) else _opaque(event)


def _text(machine: Machine, event: Event) -> Value:
    how = "print" if event.short_name == "print" else "format"
    return show(machine, event.args.positional, event.node, how)


def _next(machine: Machine, event: Event) -> Value:
    return element_of(machine, _first(event), event.node)


def _dictionary(machine: Machine, event: Event) -> Value:
    source = event.args.get(0)
    copied = source if isinstance(source, Table) else Table({}, source and UNKNOWN)
    table = Table(dict(copied.entries), copied.rest)
    table.entries.update(event.args.keywords.items())
    if source and not isinstance(source, Table):
        machine.escape([source], event.node)
    return table


def _variables(machine: Machine, event: Event) -> Value:
    owner = _first(event)
    if isinstance(owner, Object):
        return Table(dict(owner.attributes.items()), None if owner.kind == "options" else UNKNOWN)
    return UNKNOWN


def _get_attribute(machine: Machine, event: Event) -> Value:
    owner, name = _first(event), event.args.get(1)
    text = constant(name)
    if isinstance(text, str):
        found = access.attribute(machine, owner, text, event.node)
        return join([found, UNKNOWN]) if isinstance(owner, Object) and event.args.get(2) else found
    if isinstance(owner, Block):
        return join([*owner.children(), UNKNOWN])
    return UNKNOWN


def _set_attribute(machine: Machine, event: Event) -> Value:
    name = constant(event.args.get(1))
    key = name if isinstance(name, str) else f"<set at {event.node.start}>"
    access.store(machine, _first(event), key, event.args.get(2) or UNKNOWN, event.node)
    return UNKNOWN


def _is_instance(machine: Machine, event: Event) -> Value:
    """Certain only for a one-way split against `list` or `tuple`: other arrays are guesses."""
    value, classes = _first(event), list((event.args.get(1) or UNKNOWN).contents())
    is_result = isinstance(value, Array) and value.origin and value.origin.short_name == "split"
    names = {each.name if isinstance(each, Api) else "" for each in classes}
    if is_result and names <= {"builtins.list", "builtins.tuple"}:
        return Const(False)
    return _opaque(event)


def _partial(machine: Machine, event: Event) -> Value:
    return Bound(_first(event), event.args.positional[1:], event.args.keywords)


def _copy(machine: Machine, event: Event) -> Value:
    value = _first(event)
    return _opaque(event) if value.each(Block) else value


def _each(names: str, handler: Callable[[Machine, Event], Value]) -> dict[str, _Handler]:
    return {name if "." in name else f"builtins.{name}": handler for name in names.split()}


_Handler = Callable[[Machine, Event], Value]
FUNCTIONS: dict[str, _Handler] = {
    **_each("list tuple set sorted reversed iter itertools.islice itertools.cycle", _same_items),
    **_each("tqdm.tqdm tqdm.auto.tqdm tqdm.notebook.tqdm tqdm.tqdm_notebook", _same_items),
    **_each("enumerate", _enumerate),
    **_each("zip itertools.izip six.moves.zip", _zip),
    **_each("map", _map),
    **_each("range xrange six.moves.range six.moves.xrange tqdm.trange", _range),
    **_each("len", _length),
    **_each("int float bool", _number),
    **_each("sum", _sum),
    **_each("max min", _extreme),
    **_each("abs", _absolute),
    **_each("print str repr format", _text),
    **_each("next", _next),
    **_each("dict collections.OrderedDict easydict.EasyDict", _dictionary),
    **_each("isinstance", _is_instance),
    **_each("vars", _variables),
    **_each("getattr", _get_attribute),
    **_each("setattr", _set_attribute),
    **_each("functools.partial", _partial),
    **_each("copy.copy copy.deepcopy", _copy),
}
