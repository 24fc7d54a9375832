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
        owners = program.values_of(expression.value)
        owners += [
            c for each in owners if isinstance(each, Object) and each.cls for c in each.cls.lineage
        ]
        is_known = bool(owners) and not any(isinstance(each, Unknown) for each in owners)
        name = expression.attr
        places = (
            attributes_of(program, name, owners) if is_known else attributes_named(program, name)
        )
        found: list[tree.Node] = list(filter(bindings.is_target, places))
        for module in program.modules:
            if any(isinstance(each, Namespace) and each.path == module.path for each in owners):
                binding = bindings.index_of(module).top.bindings.get(expression.attr)
                found += binding.definitions if binding else ()
        setters = program.find("call", "builtins.setattr", "builtins.delattr")
        return found + [each.node for each in setters if _may_set(each, expression.attr, owners)]
    binding = binding_of(expression)
    if binding is None:
        return []
    outside = program.find("store", binding.name) if binding.is_global else []
    return [*binding.definitions, *(e.node for e in outside if isinstance(e.receiver, Namespace))]


def possible_values(program: Program, expression: tree.Node, frame: Frame) -> list[Value]:
    """What else a variable, attribute or item may hold here. The run sees one iteration only."""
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
        repeated = (e for e in seen if _is_near(e.frame, frame))
        found += [each.value for each in repeated]
        if not seen and not order.is_unreachable(program, target):
            found.append(Unknown())
    return found


def _is_near(one: Frame, other: Frame) -> bool:
    return one.activation is other.activation or any(each in other.loops for each in one.loops)


def _may_set(call: Event, name: str, owners: list[Value]) -> bool:
    owner, attribute = call.args.get(0), call.args.get(1)
    is_other_name = isinstance(attribute, Const) and attribute.value != name
    options = owner.options() if owner else ()
    return not is_other_name and any(isinstance(e, Unknown) or e in owners for e in options)


def is_initialisation(target: tree.Node) -> bool:
    """Whether a constructor gives its own instance this attribute, or a call its own variable."""
    function = bindings.function_of(target)
    if not isinstance(target, tree.Attribute):
        binding = binding_of(target)
        return binding is not None and binding.scope.runs_in.node is function
    owner = binding_of(target.value)
    is_constructor = isinstance(function, tree.FunctionDef) and function.name == "__init__"
    return bool(is_constructor and function and owner and owner.definitions == function.params[:1])
