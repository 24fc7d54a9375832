from __future__ import annotations

from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.loops.iterations import Iteration
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import names_in, root_of, without_docstring
from mxlint.source import tree


def inlinable_helper(program: Program, call: tree.Call) -> tuple[Iteration, tree.Node] | None:
    """The called function's body and returned expression, if they can take the call's place."""
    functions = {each.function.node for each in program.calls_at(call)}
    function = functions.pop() if len(functions) == 1 and not program.events_at(call) else None
    if not isinstance(function, tree.FunctionDef) or function.module is not call.module:
        return None
    if function.decorators or function.is_generator or not function.params:
        return None
    body = without_docstring(function.body)
    result = body[-1].value if body and isinstance(body[-1], tree.Return) else None
    if not result or len(call.args) != 1 or call.args[0].star:
        return None
    *owner, sample = function.params
    caller = bindings.function_of(call)
    caller_self = caller.params[:1] if caller else []
    is_own_method = (
        isinstance(call.func, tree.Attribute)
        and paths.definitions_reaching(call.func.value) == caller_self
        and [each.name for each in caller_self] == [each.name for each in owner]
    )
    if owner and not is_own_method:
        return None
    index, callee = bindings.index_of(call.module), root_of(call.func)
    call_scope = index.scopes[callee] if isinstance(callee, tree.Name) else index.top
    for name in names_in(*body):
        binding = bindings.binding_of(name)
        is_local = binding is not None and binding.scope.runs_in.node is function
        if not is_local and index.look_up(name.id, call_scope) is not binding:
            return None
    return Iteration(program, function, [sample], body), result
