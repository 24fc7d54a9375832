"""Follow a value backwards, from an expression to the code that may have produced it."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.assignments import assignments_to
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import UNKNOWN
from mxlint.source import tree


def origins_of(program: Program, expression: tree.Node) -> list[tree.Node]:
    """What gives an expression its value, through variables, attributes, arguments and results.

    Where the search cannot go on, the list has that parameter, loop target, name or attribute.
    """
    known = _known_origins(program)
    if expression not in known:
        found, seen, ends = [expression], {expression}, []
        for node in found:
            earlier = _step_back(program, node)
            ends += [] if earlier else [node]
            found += [each for each in dict.fromkeys(earlier) if each not in seen]
            seen.update(earlier)
        known[expression] = ends
    return known[expression]


@once_per_program
def _known_origins(program: Program) -> dict[tree.Node, list[tree.Node]]:
    return {}


def _step_back(program: Program, node: tree.Node) -> list[tree.Node]:
    if bindings.is_target(node) and not isinstance(bindings.parent_of(node), tree.AugAssign):
        value = bindings.assigned_value(node)
        return [value] if value else _unpacked(program, node)
    match node:
        case tree.Name():
            return [each for each in paths.definitions_reaching(node) if each is not node]
        case tree.Parameter():
            return _arguments_for(program, node)
        case tree.IfExp():
            return [node.body, node.orelse]
        case tree.Call():
            return _results_of(program, node)
        case tree.Attribute() if all(
            getattr(each, "cls", None) for each in program.values_of(node.value) or [UNKNOWN]
        ):
            return assignments_to(program, node)
    return []


def _unpacked(program: Program, target: tree.Node) -> list[tree.Node]:
    """For `a, b = f()`, the items of the tuples that the function returns."""
    group = bindings.parent_of(target)
    call = bindings.assigned_value(group) if isinstance(group, tree.Collection) else None
    if not isinstance(group, tree.Collection) or not isinstance(call, tree.Call):
        return []
    found = []
    for result in _results_of(program, call):
        items = result.items if isinstance(result, tree.Collection) else []
        is_spread = any(isinstance(each, tree.Starred) for each in (*items, *group.items))
        if is_spread or len(items) != len(group.items):
            return []
        found.append(items[group.items.index(target)])
    return found


def _arguments_for(program: Program, parameter: tree.Parameter) -> list[tree.Node]:
    function = bindings.parent_of(parameter)
    found: list[tree.Node] = []
    for call in program.calls_of(function) if function and "*" not in parameter.kind else ():
        if not isinstance(call.node, tree.Call) or any(each.star for each in call.node.args):
            return []
        given = [e.value for e in call.node.args if parameter in parameters_for(e, call.node, call)]
        if not given and not parameter.default:
            return []
        found += given or filter(None, [parameter.default])
    return found


def _results_of(program: Program, call: tree.Call) -> list[tree.Node]:
    """Only for a plain function: a net, a class or a library does more than call one."""
    if program.events_at(call):
        return []
    found: list[tree.Node] = []
    for function in dict.fromkeys(each.function.node for each in program.calls_at(call)):
        if isinstance(function, tree.Lambda):
            found.append(function.body)
        elif function.is_generator:
            return []
        else:
            returns = (e for e in syntax.statements(function.body) if isinstance(e, tree.Return))
            found += [each.value or each for each in returns]
    return found
