"""What may assign a variable or an attribute, and what it may then hold."""

from __future__ import annotations

from mxlint.analysis.events import Event, Frame
from mxlint.analysis.flow import bindings, order, paths
from mxlint.analysis.flow.attributes import attributes_named, attributes_of
from mxlint.analysis.flow.bindings import binding_of
from mxlint.analysis.interpreter.scopes import Namespace
from mxlint.analysis.program import Program
from mxlint.analysis.values import (
    Array,
    Const,
    Object,
    Unknown,
    Value,
)
from mxlint.source import tree


def assignments_to(program: Program, expression: tree.Node) -> list[tree.Node]:
    """All code in the program that may assign this variable or attribute."""
    if isinstance(expression, tree.Attribute):
        return _attribute_assignments(program, program.values_of(expression.value), expression.attr)
    binding = binding_of(expression)
    if binding is None:
        return []
    stores = program.find("store", binding.name) if binding.is_global else []
    through_module = (store.node for store in stores if isinstance(store.receiver, Namespace))
    return [*binding.definitions, *through_module]


def _attribute_assignments(program: Program, owners: list[Value], name: str) -> list[tree.Node]:
    classes = [owner.cls for owner in owners if isinstance(owner, Object) and owner.cls]
    owners = [*owners, *(base for cls in classes for base in cls.lineage)]
    is_known = bool(owners) and not any(isinstance(owner, Unknown) for owner in owners)
    places = attributes_of(program, name, owners) if is_known else attributes_named(program, name)
    found: list[tree.Node] = list(filter(bindings.is_target, places))
    owner_paths = {owner.path for owner in owners if isinstance(owner, Namespace)}
    for module in program.modules:
        if module.path in owner_paths:
            binding = bindings.index_of(module).top.bindings.get(name)
            found += binding.definitions if binding else ()
    setters = program.find("call", "builtins.setattr", "builtins.delattr")
    return found + [call.node for call in setters if _may_set(call, name, owners)]


def possible_values(program: Program, expression: tree.Node, frame: Frame) -> list[Value]:
    """What a variable, attribute or item is assigned anywhere in the call or loops of `frame`.

    The run sees one iteration only, so `values_of` misses what a later iteration would read.
    """
    targets: list[tree.Node] = []
    if isinstance(expression, tree.Name):
        reaching = paths.definitions_reaching(expression)
        targets = [each for each in reaching if isinstance(each, tree.Name)]
    elif isinstance(expression, tree.Attribute):
        targets = assignments_to(program, expression)
    elif isinstance(expression, tree.Subscript):
        holders = program.values_of(expression.value)
        writes = (each for each in program.find("set-item") if each.receiver in holders)
        targets = [each.node for each in writes if not isinstance(each.receiver, Array | Unknown)]
    found: list[Value] = []
    for target in targets:
        seen = program.evaluations_of(target)
        found += [each.value for each in seen if _share_call_or_loop(each.frame, frame)]
        if not seen and not order.is_unreachable(program, target):
            found.append(Unknown())
    return found


def _share_call_or_loop(one: Frame, other: Frame) -> bool:
    return one.activation is other.activation or any(each in other.loops for each in one.loops)


def _may_set(call: Event, name: str, owners: list[Value]) -> bool:
    """Whether this `setattr` or `delattr` may change the attribute `name` of one of the owners."""
    target, attribute = call.args.get(0), call.args.get(1)
    if target is None or (isinstance(attribute, Const) and attribute.value != name):
        return False
    return any(isinstance(option, Unknown) or option in owners for option in target.options())


def is_initialisation(target: tree.Node) -> bool:
    """Whether the target is a function's own variable, or `self.name` in `__init__`."""
    if isinstance(target, tree.Attribute):
        return isinstance(target.value, tree.Name) and is_in_constructor(target)
    binding = binding_of(target)
    return binding is not None and binding.scope.runs_in.node is bindings.function_of(target)


def is_in_constructor(node: tree.Node) -> bool:
    """Whether the expression is `self`, or an attribute of `self`, inside `__init__`."""
    variable, function = bindings.variable_of(node), bindings.function_of(node)
    if variable is None or not isinstance(function, tree.FunctionDef):
        return False
    return function.name == "__init__" and variable.binding.definitions == function.params[:1]
