"""Follow a call into one of the project's functions, within limits that keep the work linear."""

from __future__ import annotations

from mxlint.analysis.events import Activation, Arguments, ProjectCall, Role
from mxlint.analysis.interpreter.iteration import stream
from mxlint.analysis.interpreter.machine import Machine
from mxlint.analysis.interpreter.scopes import Scope
from mxlint.analysis.values import (
    NONE,
    UNKNOWN,
    Array,
    Const,
    Function,
    Items,
    Object,
    Table,
    Unknown,
    Value,
    join,
    sources_of,
)
from mxlint.knowledge.calls import FETCH_SAMPLE
from mxlint.source import tree

_DEEPEST_CALL = 24
_MOST_RUNS = 16
"""How often one function is followed. Later calls reuse its last result, or are unknown."""
_MOST_ASSUMED_RUNS = 4


def enter(
    machine: Machine,
    function: Function,
    args: Arguments,
    node: tree.Node,
    role: Role = "call",
    constructs: Object | None = None,
) -> Value:
    """Run a call and return its result. For `__init__`, `constructs` is the new instance."""
    definition, outer, caller_scope = function.node, machine.frame, machine.scope
    receiver = args.positional[0] if function.owner and args.positional else UNKNOWN
    limit = _MOST_RUNS if outer.root.role == "module" else _MOST_ASSUMED_RUNS
    is_recursive = machine.stack.count(definition) > (1 if function.owner else 0)
    if is_recursive or len(machine.stack) > _DEEPEST_CALL or machine.entered[definition] >= limit:
        machine.calls.append(ProjectCall(node, function, args, outer, None))
        return _skip(machine, function, args, node, constructs)
    machine.entered[definition] += 1
    is_data = isinstance(receiver, Object) and receiver.kind in ("dataset", "iterator")
    if is_data and function.name in FETCH_SAMPLE:
        role = "data"
    scope = Scope(function.scope, function.scope.module)
    machine.scope = function.scope
    _bind_parameters(machine, definition.params, args, scope)
    activation = machine.push(Activation(outer, node, role, function, receiver))
    activation.args = args
    machine.calls.append(ProjectCall(node, function, args, outer, activation))
    machine.scope = scope
    machine.stack.append(definition)
    result = _run_body(machine, definition, activation)
    machine.stack.pop()
    machine.pop_to(outer)
    machine.scope = caller_scope
    machine.last_result[definition] = constructs or result
    return constructs or result


def _run_body(
    machine: Machine, definition: tree.FunctionDef | tree.Lambda, activation: Activation
) -> Value:
    if isinstance(definition, tree.Lambda):
        activation.returned.append(machine.eval(definition.body))
    elif machine.run(definition.body) == "next" and not definition.is_generator:
        activation.returned.append(NONE)
    result = join(activation.returned)
    if isinstance(definition, tree.FunctionDef) and definition.is_generator:
        return stream(result, activation.yields_over)
    return result


def _skip(
    machine: Machine,
    function: Function,
    args: Arguments,
    node: tree.Node,
    constructs: Object | None,
) -> Value:
    """Guess the result of a call that is not followed, from the function's last result."""
    given = args.all()[1 if function.owner else 0 :]
    last = machine.last_result.get(function.node, UNKNOWN)
    sources = sources_of(given)
    if isinstance(last, Array):
        return Array(None, sources, last.style, last.device)
    has_objects = any(isinstance(each, Object) for value in given for each in value.contents())
    is_alike = not constructs or (isinstance(last, Object) and last.cls is constructs.cls)
    if has_objects or not is_alike or not isinstance(last, Object):
        keeps_self = constructs or function.name in ("forward", "hybrid_forward")
        machine.escape(given if keeps_self else args.all(), node)
        event = machine.record("call", "", node, function, args)
        event.result = Unknown(sources, origin=event)
        return event.result
    last.is_several = True
    return last


def _bind_parameters(
    machine: Machine, parameters: list[tree.Parameter], args: Arguments, scope: Scope
) -> None:
    positional, keywords = list(args.positional), dict(args.keywords)
    for parameter in parameters:
        value: Value
        if parameter.kind == "*":
            value, positional = Items(positional, is_exact=not args.is_open), []
        elif parameter.kind == "**":
            value = Table(dict(keywords.items()), UNKNOWN if args.is_open else None)
        elif parameter.name in keywords:
            value = keywords.pop(parameter.name)
        elif positional and not parameter.kind:
            value = positional.pop(0)
        elif parameter.default is None:
            value = UNKNOWN
        else:
            value = machine.eval(parameter.default)
            if args.is_open:
                value = _overridable(value)
        scope.names[parameter.name] = value


def _overridable(default: Value) -> Value:
    """The value of a parameter's default, when the call's `*args` or `**kwargs` may replace it."""
    if isinstance(default, Const):
        return UNKNOWN if default.value is None else Const(default.value, default.node, True)
    return UNKNOWN if isinstance(default, Items | Table) else default
