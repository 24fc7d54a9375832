"""Judge what a decorator may do to a function's values. The abstract run skips decorators."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings
from mxlint.analysis.interpreter.scopes import Imported
from mxlint.analysis.values import Function
from mxlint.knowledge.calls import DECORATOR_LIBRARIES
from mxlint.source import tree

_DEEPEST_NESTING = 3
"""A decorator that takes options is three functions: the factory, the decorator, the wrapper."""


def unknown_decorators(definition: tree.Node) -> list[tree.Node]:
    """The decorators of a function or class that may add code of their own."""
    if not isinstance(definition, tree.FunctionDef | tree.ClassDef):
        return []
    return [decorator for decorator in definition.decorators if not _is_harmless(decorator)]


def _is_harmless(decorator: tree.Node) -> bool:
    """Whether it is a known library decorator, and not the project's own with the same name."""
    if syntax.last_name(decorator) not in knowledge.HARMLESS_DECORATORS:
        return False
    callee = decorator.func if isinstance(decorator, tree.Call) else decorator
    if bindings.variable_of(callee):
        sources = [bindings.imported_name(callee)]
    elif bindings.is_builtin(callee, "staticmethod", "classmethod", "property"):
        return True
    else:
        stars = bindings.index_of(callee.module).imports.get("*", [])
        sources = [bindings.imported_by(star) for star in stars]
    packages = {source.partition(".")[0] for source in sources}
    return bool(packages) and packages <= DECORATOR_LIBRARIES


def exposes_values(function: Function) -> bool:
    """Whether a decorator may use the function's arguments or result. A timer, say, does not."""
    for decorator in unknown_decorators(function.node):
        callee = decorator.func if isinstance(decorator, tree.Call) else decorator
        if not isinstance(callee, tree.Name) or not (home := function.scope.home_of(callee.id)):
            return True
        value = home.names[callee.id]
        defined = value.value if isinstance(value, Imported) else value
        if not (isinstance(defined, Function) and _only_passes_on(defined.node)):
            return True
    return False


def _only_passes_on(decorator: tree.Node) -> bool:
    """Whether the decorator's wrapper passes the arguments in and the result out, untouched."""
    functions = [node for node in syntax.walk([decorator]) if isinstance(node, tree.FunctionDef)]
    if not 1 < len(functions) <= _DEEPEST_NESTING:
        return False
    *outer, wrapper = functions
    wrapped = {parameter.name for function in outer for parameter in function.params}
    value_names = {parameter.name for parameter in wrapper.params}
    nodes = list(syntax.walk(wrapper.body))
    passed_on: list[tree.Node] = []
    is_called = False
    for node in nodes:
        match node:
            case tree.Return():
                passed_on += node.children()
            case tree.Call(func=tree.Name(id=name)) if name in wrapped:
                is_called = True
                passed_on += [argument.value for argument in node.args]
                parent = bindings.parent_of(node)
                if isinstance(parent, tree.Assign) and isinstance(parent.targets[0], tree.Name):
                    value_names.add(parent.targets[0].id)
                    passed_on.append(parent.targets[0])
                elif not isinstance(parent, tree.Return | tree.Expr):
                    return False
    uses = (node for node in nodes if isinstance(node, tree.Name) and node.id in value_names)
    return is_called and all(use in passed_on for use in uses)
