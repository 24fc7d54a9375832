"""Which expressions may give the same object, or arrays that share memory."""

from __future__ import annotations

from collections.abc import Iterable

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.flow import paths
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import (
    UNKNOWN,
    Array,
    Block,
    Const,
    Items,
    Object,
    Table,
    Unknown,
    Value,
    constant,
    is_project_instance,
    objects,
)
from mxlint.source import tree

_BATCHIFY_POSITION = 6
_KINDS_OF_UNKNOWN = ("nd", "np", "numpy", "list", "dict", "set", "str")


def rows_for(event: Event) -> list[knowledge.Row]:
    """What `knowledge/` says about a library call: a row for each type the receiver may have."""
    if event.kind == "call":
        return list(filter(None, [knowledge.function(event.name)]))
    match event.receiver:
        case Array():
            kinds: Iterable[str] = ("nd", "np")
        case Items():
            kinds = ("list", "set")
        case Table():
            kinds = ("dict",)
        case Const(value=str()):
            kinds = ("str",)
        case Object(kind=kind):
            kinds = (kind,)
        case Unknown(library=library) if library or event.kind == "sync":
            kinds = _KINDS_OF_UNKNOWN
        case _:
            kinds = ()
    return list(filter(None, (knowledge.method(kind, event.name) for kind in kinds)))


def rows_of(program: Program, call: tree.Node) -> list[knowledge.Row]:
    """The `knowledge/` rows of all that a call may call; empty if any callee has no row."""
    events = program.events_at(call)
    if program.calls_at(call) or any(event.kind in ("run", "new") for event in events):
        return []
    calls = [event for event in events if event.kind in ("call", "method")] or events
    rows_by_call = [rows_for(event) for event in calls]
    if not all(rows_by_call):
        return []
    return list(dict.fromkeys(row for rows in rows_by_call for row in rows))


def shares_memory_with(made: Event) -> list[Value]:
    """The inputs that an event's result may be, or be a view of."""
    keywords, owner = made.args.keywords, made.receiver
    if "out" in keywords:
        return [keywords["out"]]
    if made.kind == "run":
        return (
            made.args.positional if not isinstance(owner, Block) or _may_return_input(owner) else []
        )
    if made.kind == "operator" and isinstance(made.node, tree.AugAssign):
        return made.args.positional[:1]
    if made.kind in ("index", "unpack") or constant(keywords.get("copy")) is False:
        return [owner]
    is_loader = made.name == knowledge.DATA_LOADER
    stacks_copies = is_loader and not made.args.get(_BATCHIFY_POSITION, "batchify_fn")
    if made.kind in ("operator", "sync") or stacks_copies:
        return []
    is_alias = any(row.aliases_input for row in rows_for(made))
    return [owner, *made.args.all()] if is_alias else []


def _may_return_input(block: Block) -> bool:
    layer = knowledge.layer(block.api)
    if block.cls or layer is None:  # a class of the project's, or an unknown layer
        return True
    if layer.is_container and block.added:
        children = [each for value in block.added for each in value.options()]
        return all(not isinstance(each, Block) or _may_return_input(each) for each in children)
    return layer.may_return_input or layer.is_container


def bases_of(values: Iterable[Value]) -> list[Value]:
    """These values, and all that they may be views of."""
    found = list(dict.fromkeys(option for value in values for option in value.options()))
    for value in found:
        bases = shares_memory_with(value.origin) if value.origin else []
        bases += value.alternatives if isinstance(value, Array) else ()
        held = (each for base in bases for each in base.contents() if each is not UNKNOWN)
        found += [each for each in held if isinstance(each, Array | Unknown) and each not in found]
    return found


def is_library_buffer(value: Value) -> bool:
    """Whether MXNet itself overwrites this array: a parameter, a gradient, an executor's output."""
    for base in bases_of([value]):
        if (origin := base.origin) is None:
            continue
        owner_kind = origin.receiver.kind if isinstance(origin.receiver, Object) else ""
        if isinstance(base, Array) and owner_kind in ("parameter", "module", "executor"):
            return True
        if origin.name in ("grad", "get_outputs") and origin.kind != "call":
            return True
    return False


def view_uses(program: Program, starts: Iterable[tree.Node]) -> list[Use]:
    """The uses of these expressions' objects, and of every view, item or alias taken from them."""
    pending = list(dict.fromkeys(starts))
    seen, found = set(pending), []
    for start in pending:
        for use in uses_of(program, start):
            found.append(use)
            if use.site not in seen and gives_alias(program, use):
                seen.add(use.site)
                is_unpacked = isinstance(use.site, tree.Collection)
                pending += use.site.children() if is_unpacked else [use.site]
    return list(dict.fromkeys(found))


def gives_alias(program: Program, use: Use) -> bool:
    """Whether the use's result may be the used object, a view of that object, or an item of it."""
    if use.kind in ("index", "iterate"):
        values = program.values_of(use.site)
        return not values or not all(isinstance(each, Const) for each in values)
    if use.kind == "attribute":
        return use.name not in knowledge.ARRAY_PROPERTIES
    events = program.events_at(use.site) if use.kind in ("method", "argument", "input") else []
    is_followed = use.kind == "input" and bool(program.calls_at(use.site))
    if is_followed and all(is_project_instance(event.receiver) for event in events):
        return False  # `uses_of` follows the value through the project's own forward method
    return any(map(shares_memory_with, events))


def alias_uses(program: Program, expression: tree.Node) -> list[Use]:
    """The uses of an expression's object under all its names, starting where it was made.

    If that place is not known, the list ends with an "unknown" use at the expression itself.
    """
    values = bases_of(program.values_of(expression))
    starts = [expression]
    starts += paths.definitions_reaching(expression)
    for value in values:
        starts += program.expressions_of(value) if value is not UNKNOWN else ()
        if value.origin and program.evaluations_of(value.origin.node):
            starts.append(value.origin.node)
    found = view_uses(program, (each for each in starts if not isinstance(each, tree.Alias)))
    is_traced = bool(values) and all(map(_has_known_origin, values))
    return found if is_traced else [*found, Use("unknown", expression, expression)]


def _has_known_origin(value: Value) -> bool:
    made = value.origin
    if isinstance(value, Array):
        return bool(made or value.alternatives or objects(value.device, "loader"))
    if isinstance(value, Unknown):
        return made is not None and (made.kind == "sync" or bool(rows_for(made)))
    return True


def draws_numbers(event: Event) -> bool:
    return event.kind in ("call", "method") and any(row.is_random for row in rows_for(event))
