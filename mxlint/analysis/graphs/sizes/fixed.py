"""Numbers that stay the same from a block's constructor to its last call."""

from __future__ import annotations

from fractions import Fraction

from mxlint.analysis.flow.bindings import (
    Binding,
    binding_of,
    enclosing,
    function_of,
    index_of,
    is_target,
    parent_of,
)
from mxlint.analysis.graphs.sizes.algebra import Size
from mxlint.source import tree


def fixed_size(node: tree.Node, place: tree.Node) -> Size | None:
    """The expression's value in names that the code at `place` can use too."""
    match node:
        case tree.Constant(value=int(value)) if value > 0:
            return Size(number=Fraction(value))
        case tree.BinOp(op="*"):
            left, right = fixed_size(node.left, place), fixed_size(node.right, place)
            return left * right if left and right else None
        case tree.Attribute(value=tree.Name() as owner) if _is_instance(owner, place):
            stores = index_of(node.module).attributes[node.attr]
            own = [e for e in stores if is_target(e) and _class_of(e) is _class_of(node)]
            return Size.of(f"{owner.id}.{node.attr}") if len(own) == 1 else None
        case tree.Name() if (binding := binding_of(node)) and len(binding.definitions) == 1:
            if binding.is_global:
                return Size.of(node.id) if _look_up(node.id, place) is binding else None
            copies = (fixed_size(each, place) for each in _stored_as(binding))
            return next(filter(None, copies), None)
    return None


def _stored_as(parameter: Binding) -> list[tree.Node]:
    """The `self.units` of a constructor's `self.units = units`."""
    function = parameter.scope.node
    if not isinstance(function, tree.FunctionDef) or function.name != "__init__":
        return []
    return [
        target
        for each in function.body
        if isinstance(each, tree.Assign) and each.value in parameter.references
        for target in each.targets
        if isinstance(target, tree.Attribute)
    ]


def _class_of(node: tree.Node) -> tree.Node | None:
    return next((each for each in enclosing(node) if isinstance(each, tree.ClassDef)), None)


def _look_up(name: str, place: tree.Node) -> Binding | None:
    index = index_of(place.module)
    return index.look_up(name, index.scope_inside(function_of(place)))


def _is_instance(name: tree.Name, place: tree.Node) -> bool:
    """Whether the name means a method's own instance, both where it stands and at `place`."""
    owner = _class_of(place)
    return owner is not None and all(
        each is not None
        and isinstance(method := each.scope.node, tree.FunctionDef)
        and parent_of(method) is owner
        and each.definitions == method.params[:1]
        for each in (binding_of(name), _look_up(name.id, place))
    )
