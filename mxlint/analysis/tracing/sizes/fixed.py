"""Numbers that stay the same from a block's constructor to its last call."""

from __future__ import annotations

from fractions import Fraction

from mxlint.analysis.flow.attributes import attributes_of
from mxlint.analysis.flow.bindings import (
    Binding,
    binding_of,
    enclosing,
    function_of,
    is_target,
    is_visible_at,
    look_up_at,
    parent_of,
)
from mxlint.analysis.program import Program
from mxlint.analysis.tracing.sizes.algebra import Size
from mxlint.source import tree


def fixed_size(program: Program, node: tree.Node, place: tree.Node) -> Size | None:
    """The expression in constants that `place` can name, as `self.units` for `units`; or None."""
    match node:
        case tree.Constant(value=int(value)) if value > 0:
            return Size(number=Fraction(value))
        case tree.BinOp(op="*"):
            left, right = (fixed_size(program, each, place) for each in (node.left, node.right))
            return left * right if left and right else None
        case tree.Attribute(value=tree.Name() as owner) if _is_instance(owner, place):
            return Size.of(f"{owner.id}.{node.attr}") if _is_set_once(program, node) else None
        case tree.Name() if (binding := binding_of(node)) and len(binding.definitions) == 1:
            definition = binding.definitions[0]
            if isinstance(definition, tree.Parameter):
                copies = (fixed_size(program, each, place) for each in _stored_as(binding))
                return next(filter(None, copies), None)
            is_constant = binding.is_global and _runs_once(definition, None)
            return Size.of(node.id) if is_constant and is_visible_at(binding, place) else None
    return None


def _runs_once(target: tree.Node, function: tree.Node | None) -> bool:
    """Whether the assignment is directly in this function (None: the module), in no loop."""
    is_looped = any(isinstance(each, tree.For | tree.While) for each in enclosing(target))
    return function_of(target) is function and not is_looped


def _is_set_once(program: Program, read: tree.Attribute) -> bool:
    """Whether the attribute is assigned just once, in `__init__` of the class that reads it."""
    owner = _class_of(read)
    blocks = [e for e in program.blocks if e.cls and any(c.node is owner for c in e.cls.lineage)]
    match list(filter(is_target, attributes_of(program, read.attr, blocks))):
        case [store] if _class_of(store) is owner:
            function = function_of(store)
            return getattr(function, "name", "") == "__init__" and _runs_once(store, function)
    return False


def _stored_as(parameter: Binding) -> list[tree.Node]:
    """The `self.units` of a constructor's `self.units = units`."""
    function = parameter.scope.node
    return [
        target
        for each in (function.body if isinstance(function, tree.FunctionDef) else ())
        if isinstance(each, tree.Assign) and each.value in parameter.references
        for target in each.targets
        if isinstance(target, tree.Attribute)
    ]


def _class_of(node: tree.Node) -> tree.Node | None:
    return next((each for each in enclosing(node) if isinstance(each, tree.ClassDef)), None)


def _is_instance(name: tree.Name, place: tree.Node) -> bool:
    """Whether the name means a method's own instance, both where it stands and at `place`."""
    owner = _class_of(place)
    for binding in (binding_of(name), look_up_at(name.id, place)):
        if binding is None or not isinstance(method := binding.scope.node, tree.FunctionDef):
            return False
        if parent_of(method) is not owner or binding.definitions != method.params[:1]:
            return False
    return owner is not None
