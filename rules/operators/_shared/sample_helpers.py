"""Functions that prepare one sample."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.loops.iterations import Iteration, root_of, without_docstring
from mxlint.analysis.program import Program
from mxlint.source import tree


def preparing_helper(program: Program, call: tree.Node) -> tuple[Iteration, tree.Node] | None:
    """The body and the result of a function of one sample whose code means the same at its call."""
    functions = {each.function.node for each in program.calls_at(call)}
    function = functions.pop() if len(functions) == 1 and not program.events_at(call) else None
    if not isinstance(function, tree.FunctionDef) or not isinstance(call, tree.Call):
        return None
    body = without_docstring(function.body)
    result = body[-1].value if body and isinstance(body[-1], tree.Return) else None
    if not function.params:
        return None
    *owner, sample = function.params
    caller = bindings.function_of(call)
    is_own_method = (
        isinstance(call.func, tree.Attribute)
        and caller is not None
        and paths.definitions_reaching(call.func.value) == caller.params[:1]
        and [each.name for each in caller.params[:1]] == [each.name for each in owner]
    )
    if not result or len(call.args) != 1 or call.args[0].star or (owner and not is_own_method):
        return None
    if function.module is not call.module or function.decorators or function.is_generator:
        return None
    index = bindings.index_of(call.module)
    here = (
        index.scopes[root_of(call.func)] if isinstance(root_of(call.func), tree.Name) else index.top
    )
    for read in (each for each in syntax.walk(body) if isinstance(each, tree.Name)):
        binding = bindings.binding_of(read)
        is_local = binding is not None and binding.scope.runs_in.node is function
        if not is_local and index.look_up(read.id, here) is not binding:
            return None
    return Iteration(program, function, [sample], body), result
