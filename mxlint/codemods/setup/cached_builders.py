"""Keep what a function builds from its arguments alone."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow.bindings import is_builtin
from mxlint.analysis.program import Program
from mxlint.analysis.setup.builders import Builder, takes_sizes
from mxlint.analysis.setup.invariants import is_only_read
from mxlint.analysis.syntax import quoted
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_once
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree

_KEPT_RESULTS = 64
_CACHED = '''\
def cached(function):
    """Keep the result for each set of arguments."""
    results = {{}}

    def wrapper(*args, **kwargs):
        key = args, tuple(sorted(kwargs.items()))
        if key not in results:
            results[key] = function(*args, **kwargs)
        return results[key]

    return wrapper'''


@planner("Build it once for each size")
def cache_results(plan: Plan, program: Program, builder: Builder) -> None:
    function = builder.function
    for call in program.calls_of(function):
        if not (call.is_made_up or is_only_read(program, call.node)):
            plan.refuse(call.node, "this caller may change the array, which all would share")
        if not (call.is_made_up or takes_sizes(program, call.node, builder.cause)):
            plan.assume(call.node, f"the arguments of {quoted(call.node)} are hashable")
    plan.assume(function, f"`{function.name}` gives equal arrays for equal arguments")
    if _is_python3(program, function.module):
        home = syntax.placements(function)[-1][0]
        decorator = f"{plan.spell(home, 'functools.lru_cache')}(maxsize={_KEPT_RESULTS})"
    else:
        define_once(plan, function, "cached", _CACHED, {})
        plan.assume(function, "there is memory to keep its result for every size")
        decorator = "cached"
    plan.require(edits.starts_own_line(function), function, "the function shares its line")
    line = f"{edits.indent_of(function)}@{decorator}\n"
    plan.add(edits.insert(function.module, edits.line_start(function), line))


def _is_python3(program: Program, module: tree.Module) -> bool:
    """Python 2 has no `lru_cache`. MXNet 1.6 was the last to run on it."""
    if module.is_python2:
        return False
    if program.version >= (2, 0) or (program.target.version or (0, 0)) >= (1, 7):
        return True
    return any(
        isinstance(each, tree.FString)
        or (isinstance(each, tree.Call) and is_builtin(each.func, "super") and not each.args)
        for each in syntax.walk(module.body)
    )
