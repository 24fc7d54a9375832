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
    objects,
)
from mxlint.source import tree

_KINDS_OF_UNKNOWN = ("nd", "np", "numpy", "list", "dict", "set", "str")


def rows_for(event: Event) -> list[knowledge.Row]:
    """What the model says about a library call. Several rows if the receiver's type is open."""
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
    """The rows for all that a call was seen to call; none unless each of those has one."""
    events = program.events_at(call)
    calls = [each for each in events if each.kind in ("call", "method", "run", "new")] or events
    rows = [rows_for(each) if each.kind not in ("run", "new") else [] for each in calls]
    is_known = all(rows) and not program.calls_at(call)
    return list(dict.fromkeys(row for found in rows for row in found)) if is_known else []


def shares_memory_with(made: Event) -> list[Value]:
    """The inputs that an event's result may be, or be a view of."""
    keywords, owner = made.args.keywords, made.receiver
    if "out" in keywords:
        return [keywords["out"]]
    if made.kind == "run":
        return made.args.positional if not isinstance(owner, Block) or _may_pass_on(owner) else []
    if made.kind == "operator" and isinstance(made.node, tree.AugAssign):
        return made.args.positional[:1]
    if made.kind in ("index", "unpack") or constant(keywords.get("copy")) is False:
        return [owner]
    stacks_copies = made.name == knowledge.DATA_LOADER and not made.args.get(6, "batchify_fn")
    if made.kind in ("operator", "sync") or stacks_copies:
        return []
    is_alias = any(row.aliases_input for row in rows_for(made))
    return [owner, *made.args.all()] if is_alias else []


def _may_pass_on(block: Block) -> bool:
    layer = knowledge.layer(block.api)
    if block.cls or layer is None:
        return True
    if layer.is_container and block.added:
        children = [each for value in block.added for each in value.options()]
        return all(not isinstance(each, Block) or _may_pass_on(each) for each in children)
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
    for each in bases_of([value]):
        made = each.origin
        owner = made.receiver if made and isinstance(each, Array) else None
        if isinstance(owner, Object) and owner.kind in ("parameter", "module", "executor"):
            return True
        if made and made.name in ("grad", "get_outputs") and made.kind != "call":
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
    """Whether the use's site may give the object itself, a view of it, or something in it."""
    if use.kind in ("index", "iterate"):
        values = program.values_of(use.site)
        return not values or not all(isinstance(each, Const) for each in values)
    if use.kind == "attribute":
        return use.name not in knowledge.ARRAY_PROPERTIES
    events = program.events_at(use.site) if use.kind in ("method", "argument", "input") else []
    is_followed = use.kind == "input" and bool(program.calls_at(use.site))
    is_custom = is_followed and all(getattr(each.receiver, "cls", None) for each in events)
    return not is_custom and any(shares_memory_with(each) for each in events)


def alias_uses(program: Program, expression: tree.Node) -> list[Use]:
    """The uses of an expression's object under all its names, from where it was made.

    If that place is not known, one is an "unknown" use whose site is the expression.
    """
    values = bases_of(program.values_of(expression))
    starts = [expression]
    starts += paths.definitions_reaching(expression) if isinstance(expression, tree.Name) else ()
    for value in values:
        starts += program.expressions_of(value) if value is not UNKNOWN else ()
        made = value.origin
        starts += [made.node] if made and program.evaluations_of(made.node) else []
    found = view_uses(program, (each for each in starts if not isinstance(each, tree.Alias)))
    is_traced = bool(values) and all(map(_has_known_maker, values))
    return found if is_traced else [*found, Use("unknown", expression, expression)]


def _has_known_maker(value: Value) -> bool:
    made = value.origin
    if isinstance(value, Array):
        return bool(made or value.alternatives or objects(value.device, "loader"))
    if isinstance(value, Unknown):
        return made is not None and (made.kind == "sync" or bool(rows_for(made)))
    return True
