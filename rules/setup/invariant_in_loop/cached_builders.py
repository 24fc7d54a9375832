"""Put `lru_cache` on a function that builds an array from sizes, or extract such a function."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow.bindings import is_builtin
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.uses import unseen_caller, uses_of
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Items, Table
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_global, define_helper
from mxlint.codemods.names import Names
from mxlint.codemods.plan import Plan, planner
from mxlint.codemods.splicing import spliced, spliced_range
from mxlint.source import tree
from mxlint.source.text import comments_in

from .._shared.caching import cache_hazards
from .builders import Builder, takes_sizes
from .detect import is_only_read
from .hazards import device_hazards, graphs_may_overlap
from .inline_tables import InlineTable

_KEPT_RESULTS = 16
_CACHED = '''\
def {name}(function):
    """Keep the result for the last few sets of arguments."""
    results = {}

    def wrapper(*args, **kwargs):
        key = args, tuple(sorted(kwargs.items()))
        result = results.get(key)
        if result is None:
            if len(results) >= 16:
                results.clear()
            result = results[key] = function(*args, **kwargs)
        return result

    return wrapper'''


@planner("build it once for each size")
def cache_results(plan: Plan, program: Program, builder: Builder) -> None:
    function = builder.function
    calls = [each for each in program.calls_of(function) if not each.is_made_up]
    for call in dict.fromkeys(each.node for each in calls):
        is_read = is_only_read(program, call)
        plan.require(is_read, call, "this caller may change the array, which all would share")
        _check_key(plan, program, call, [each.value for each in getattr(call, "args", ())])
        if not takes_sizes(program, call, builder.cause):
            plan.assume(call, f"the arguments of {quoted(call)} never change in place")
        plan.affects(each.node for each in uses_of(program, call))
        if graphs_may_overlap(program):
            plan.add(edits.insert(call.module, call.end, ".detach()"))
    if caller := unseen_caller(program, function):
        plan.assume(caller, f"no other caller of `{function.name}` changes the array")
    runs = [program.inside(each.activation) for each in calls if each.activation]
    first = [events[0] for events in runs if events]
    plan.account_for(cache_hazards(program, function.body, first))
    plan.account_for(device_hazards(program, first))
    decorator = _decorator(plan, program, function)
    plan.require(edits.starts_own_line(function), function, "the function shares its line")
    line = f"{edits.indent_of(function)}@{decorator}\n"
    plan.add(edits.insert(function.module, edits.line_start(function), line))


@planner("build it once for each size")
def extract_table(plan: Plan, program: Program, table: InlineTable, name: str) -> None:
    """Move inline code that computes an array into a new, cached function of its sizes."""
    place = table.expression
    first = program.events_at(table.event.node)
    _check_key(plan, program, place, table.sizes)
    plan.account_for(cache_hazards(program, [*table.statements, place], first, table.sizes))
    plan.account_for(device_hazards(program, first))
    plan.affects(each.node for each in uses_of(program, place))
    parameters = _parameter_names(table)
    renames = {size: parameters[size.text] for size in table.sizes}
    step, decorator = edits.indent_step(place.module), _decorator(plan, program, place)
    lines = [f"@{decorator}", f"def {name}({', '.join(parameters.values())}):"]
    for statement in table.statements:
        code = spliced_range(place.module, statement.start, edits.line_end(statement), renames)
        lines.append(step + edits.moved(statement, step, text=code))
    lines.append(step + edits.moved(place, step, "return ", spliced(place, renames)))
    define_global(plan, place, "\n".join(lines), is_definition=True)
    for statement in table.statements:
        plan.require(edits.has_own_lines(statement), statement, "this statement shares its line")
        plan.add(edits.replace_lines(statement, ""))
    call = f"{name}({', '.join(parameters)})"
    if graphs_may_overlap(program) or comments_in(place.text):
        plan.replace(place, f"{call}.detach()")
    else:
        plan.add_either(edits.replace(place, call), edits.replace(place, f"{call}.detach()"))


def _check_key(plan: Plan, program: Program, place: tree.Node, sizes: list[tree.Node]) -> None:
    for size in sizes:
        for value in program.values_of(size):
            is_list = isinstance(value, Table) or (isinstance(value, Items) and not value.is_tuple)
            plan.require(not is_list, size, "a list cannot be a cache's key")
    sources = (each for size in sizes for each in origins_of(program, size))
    plan.assume_until_run(place, f"the sizes of {quoted(place)} are hashable", *sources)


def _parameter_names(table: InlineTable) -> dict[str, str]:
    """Map the code of each size to the new function's parameter: `x.context` to `ctx`."""
    unused = Names({name.id for name in syntax.names_in(*table.statements, table.expression)})
    names = {}
    for text, size in {size.text: size for size in table.sizes}.items():
        stem = size.attr.strip("_") if isinstance(size, tree.Attribute) else "size"
        stem = "ctx" if stem == "context" else stem
        names[text] = text if text.isidentifier() else unused.new(stem)
    return names


def _decorator(plan: Plan, program: Program, place: tree.Node) -> str:
    if _is_python3(program, place.module):
        home = syntax.placements(place)[-1][0]
        return f"{plan.spell(home, 'functools.lru_cache')}(maxsize={_KEPT_RESULTS})"
    return define_helper(plan, place, "cached", _CACHED)


def _is_python3(program: Program, module: tree.Module) -> bool:
    """Whether the file surely runs on Python 3, for `lru_cache`. MXNet 1.7 dropped Python 2."""
    if module.is_python2:
        return False
    if program.version >= (2, 0) or (program.target.version or (0, 0)) >= (1, 7):
        return True
    return any(
        isinstance(each, tree.FString)
        or (isinstance(each, tree.Call) and is_builtin(each.func, "super") and not each.args)
        for each in syntax.walk(module.body)
    )
