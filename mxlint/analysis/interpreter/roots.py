"""Run a file as a program: its top level, then whatever it defines and never calls."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mxlint.analysis.events import Activation, Arguments, Role
from mxlint.analysis.flow.bindings import binding_of, index_of, parent_of
from mxlint.analysis.interpreter import access, calls, gluon, names, statements
from mxlint.analysis.interpreter.expressions import EXPRESSIONS
from mxlint.analysis.interpreter.machine import Machine
from mxlint.analysis.program import Program
from mxlint.analysis.project import Project, Target
from mxlint.analysis.values import (
    UNKNOWN,
    Api,
    Array,
    Block,
    Class,
    Function,
    Items,
    Object,
    Value,
    named,
)
from mxlint.knowledge import data
from mxlint.source import tree


def analyse(entry: tree.Module, project: Project, target: Target) -> Program:
    machine = Machine(entry, project, EXPRESSIONS, statements.run, calls.call)
    names.run_top_level(machine, machine.namespaces[entry.path], entry)
    _run_uncalled(machine)
    _probe_blocks_and_iterators(machine)
    return Program(machine, target)


@contextmanager
def _root(machine: Machine, node: tree.Node, role: Role) -> Iterator[None]:
    root = machine.push(Activation(None, node, role))
    yield
    root.end = len(machine.events)


def _run_uncalled(machine: Machine) -> None:
    """Callers go first, so that the functions which they call get real arguments."""
    instances: dict[Class, Value] = {}
    registrations = (each for each in machine.events if each.short_name in data.REGISTERS_HANDLER)
    registered = {value for each in registrations for value in each.args.all()}
    seen_objects = done = 0
    while done < len(machine.functions):
        fresh, done = machine.functions[done:], len(machine.functions)
        own = [each for each in fresh if each.node.module is machine.entry]
        own.sort(key=_order)
        for function in own:
            if machine.entered[function.node]:
                continue
            for made in machine.objects[seen_objects:]:
                instances.update(dict.fromkeys(made.cls.lineage if made.cls else (), made))
            seen_objects = len(machine.objects)
            _run_function(machine, function, instances, registered)


def _order(function: Function) -> tuple[bool, bool, bool, int]:
    owner = function.owner
    is_called = (
        function.name in index_of(function.node.module).called and function.name != "__init__"
    )
    position = -owner.node.start if owner else -function.node.start
    # A server loads its model before it calls a handler.
    is_later = function.name not in ("model_fn", "initialize")
    return owner is not None or is_called, bool(owner) and is_called, is_later, position


def _run_function(
    machine: Machine, function: Function, instances: dict[Class, Value], registered: set[Value]
) -> None:
    owner, callee = function.owner, function
    if owner and owner not in instances:
        with _root(machine, owner.node, "assumed"):
            instances[owner] = calls.instantiate(machine, owner, _ANY, owner.node)
    instance = instances[owner] if owner else UNKNOWN
    if machine.entered[function.node]:
        return
    role = _role(function, instance, registered)
    with _root(machine, function.node, role):
        if isinstance(instance, Block) and function is gluon.forward_of(instance):
            _probe(machine, instance, function)
        elif isinstance(instance, Object):
            per_device: list[Value] = [
                Items([Array()], is_exact=False) for _ in ("labels", "preds")
            ]
            is_standard = role == "metric" and len(function.node.params) == 3
            args = Arguments(per_device) if is_standard else _ANY
            machine.call(access.bind_method(instance, callee), args, function.node)
        else:
            machine.call(callee, _with_served_model(machine, function), function.node)


_ANY = Arguments([], is_open=True)


def _with_served_model(machine: Machine, function: Function) -> Arguments:
    """SageMaker passes its handlers what `model_fn` has returned."""
    position = {"transform_fn": 0, "predict_fn": 1}.get(function.name)
    loader = function.scope.names.get("model_fn")
    if position is None or not isinstance(loader, Function):
        return _ANY
    model = machine.last_result.get(loader.node, UNKNOWN)
    return Arguments([*[UNKNOWN] * position, model], is_open=True)


def _role(function: Function, instance: Value, registered: set[Value]) -> Role:
    if isinstance(instance, Object):
        if instance.kind == "metric" and function.name == "update":
            return "metric"
        if isinstance(instance, Block) and function is gluon.forward_of(instance):
            return "probe"
    return "handler" if function in registered or _is_handler(function) else "assumed"


def _is_handler(function: Function) -> bool:
    """Servers find their handlers by name, by signature or by base class."""
    parameters = [parameter.name for parameter in function.node.params]
    bases = function.owner.foreign_bases if function.owner else []
    is_view = any(isinstance(e, Api) and data.HANDLER_CLASSES.fullmatch(e.name) for e in bases)
    is_django = parameters[:1] == ["request"] and _imports(function.node.module, "django")
    return (
        function.name in data.HANDLER_NAMES
        or not data.ROUTE_DECORATORS.isdisjoint(function.decorators)
        or parameters[-2:] in (["event", "context"], ["data", "context"], ["request", "context"])
        or (is_view and function.name in ("get", "post", "put", "on_message"))
        or is_django
    )


def _imports(module: tree.Module, package: str) -> bool:
    sources = (each.source for each in module.body if isinstance(each, tree.ImportFrom))
    return any(each.partition(".")[0] == package for each in sources)


def _probe_blocks_and_iterators(machine: Machine) -> None:
    for made in machine.objects:
        forward = gluon.forward_of(made) if isinstance(made, Block) else None
        if isinstance(made, Block) and forward and not machine.entered[forward.node]:
            with _root(machine, forward.node, "probe"):
                _probe(machine, made, forward)
        elif made.kind == "iterator" and made.cls:
            with _root(machine, made.origin.node, "probe"):
                gluon.fetch_sample(machine, made, made.origin.node)


def _probe(machine: Machine, block: Block, forward: Function) -> None:
    """Run a forward method on made-up arrays."""
    inputs: list[Value] = []
    for parameter in forward.node.params[2 if forward.name == "hybrid_forward" else 1 :]:
        if parameter.kind or parameter.default or parameter.name in block.attributes:
            break
        is_states = bool(inputs) and _is_taken_apart(parameter)
        array = Items([Array()], is_exact=False) if is_states else Array()
        inputs.append(named("mxnet.nd") if parameter.name == "F" else array)
    gluon.run_forward(machine, block, forward, Arguments(inputs, is_open=True), forward.node)


def _is_taken_apart(parameter: tree.Parameter) -> bool:
    """Whether a forward unpacks it or picks items by number, as it does a list of states."""
    binding = binding_of(parameter)
    for read in binding.references if binding else ():
        match parent_of(read):
            case tree.Assign(targets=[tree.Collection()]) | tree.Subscript(index=tree.Constant()):
                return True
    return False
