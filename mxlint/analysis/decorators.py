"""Decorators are not run, so what they may do to a function's values is read off their code."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.interpreter.scopes import Imported
from mxlint.analysis.values import Function
from mxlint.source import tree


def unknown_decorators(definition: tree.Node) -> list[tree.Node]:
    """Those of a function or class that may add code of their own."""
    written: list[tree.Node] = getattr(definition, "decorators", [])
    return [each for each in written if syntax.last_name(each) not in knowledge.HARMLESS_DECORATORS]


def exposes_values(function: Function) -> bool:
    """Whether a decorator may use the function's arguments or result, as a timer does not."""
    for decorator in unknown_decorators(function.node):
        name = syntax.last_name(decorator)
        is_plain = isinstance(getattr(decorator, "func", decorator), tree.Name)
        home = function.scope.home_of(name) if is_plain else None
        value = home.names[name] if home else None
        value = value.value if isinstance(value, Imported) else value
        if not (isinstance(value, Function) and _only_passes_on(value.node)):
            return True
    return False


def _only_passes_on(decorator: tree.Node) -> bool:
    functions = [e for e in syntax.walk([decorator]) if isinstance(e, tree.FunctionDef)]
    wrapped = {parameter.name for each in functions[:-1] for parameter in each.params}
    if not wrapped or len(functions) > 3:
        return False
    nodes = list(syntax.walk(functions[-1].body))
    calls = [e for e in nodes if isinstance(e, tree.Call) and getattr(e.func, "id", "") in wrapped]
    values = {each.name for each in functions[-1].params}
    passed = [argument.value for call in calls for argument in call.args]
    passed += [v for e in nodes if isinstance(e, tree.Return) for v in e.children()]
    for call in calls:
        outer = syntax.ancestors(call)[0]
        if isinstance(outer, tree.Assign) and isinstance(outer.targets[0], tree.Name):
            values.add(outer.targets[0].id)
            passed.append(outer.targets[0])
        elif not isinstance(outer, tree.Return | tree.Expr):
            return False
    uses = (each for each in nodes if isinstance(each, tree.Name) and each.id in values)
    return bool(calls) and all(each in passed for each in uses)
