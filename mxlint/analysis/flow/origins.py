"""Follow a value backwards, from an expression to the code that may have produced it."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.assignments import assignments_to
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.program import Program, once_per_subject
from mxlint.analysis.values import is_project_instance
from mxlint.source import tree


@once_per_subject
def origins_of(program: Program, expression: tree.Node) -> list[tree.Node]:
    """What gives an expression its value, through variables, attributes, arguments and results.

    Where the search cannot go on, the list has that parameter, loop target, name or attribute.
    """
    pending, seen, origins = [expression], {expression}, []
    for node in pending:
        earlier = _step_back(program, node)
        if not earlier:
            origins.append(node)
        pending += [source for source in dict.fromkeys(earlier) if source not in seen]
        seen.update(earlier)
    return origins


def _step_back(program: Program, node: tree.Node) -> list[tree.Node]:
    """The nodes that directly give this one its value; empty if the search ends here."""
    if bindings.is_overwritten(node):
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
        case tree.Attribute() if program.gives_only(node.value, is_project_instance):
            return assignments_to(program, node)
    return []


def _unpacked(program: Program, target: tree.Node) -> list[tree.Node]:
    """For the `b` of `a, b = f()`, the second item of each tuple that `f` returns."""
    group = bindings.parent_of(target)
    call = bindings.assigned_value(group) if isinstance(group, tree.Collection) else None
    if not isinstance(group, tree.Collection) or not isinstance(call, tree.Call):
        return []
    items = [bindings.unpacked_item(target, group, result) for result in _results_of(program, call)]
    return [] if None in items else list(filter(None, items))


def _arguments_for(program: Program, parameter: tree.Parameter) -> list[tree.Node]:
    """The expression that each call passes for the parameter; empty if any is not known."""
    function = bindings.parent_of(parameter)
    if function is None or parameter.kind in ("*", "**"):
        return []
    found: list[tree.Node] = []
    for call in program.calls_of(function):
        site = call.node
        if not isinstance(site, tree.Call) or any(arg.star for arg in site.args):
            return []
        given = [arg.value for arg in site.args if parameter in parameters_for(arg, site, call)]
        if given:
            found += given
        elif parameter.default:
            found.append(parameter.default)
        else:
            return []
    return found


def _results_of(program: Program, call: tree.Call) -> list[tree.Node]:
    """The expressions that a called project function returns; empty for a net, class or library."""
    if program.events_at(call):
        return []
    found: list[tree.Node] = []
    for function in dict.fromkeys(each.function.node for each in program.calls_at(call)):
        if isinstance(function, tree.Lambda):
            found.append(function.body)
        elif function.is_generator:
            return []
        else:
            found += [node.value or node for node in syntax.returns_in(function.body)]
    return found
