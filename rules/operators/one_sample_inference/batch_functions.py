"""Give a function that scores one sample a sibling for a whole batch."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.loops.iterations import Iteration, Step
from mxlint.analysis.program import Program
from mxlint.codemods import edits
from mxlint.codemods.names import Names
from mxlint.codemods.plan import Plan
from mxlint.codemods.splicing import indented, spliced
from mxlint.source import tree

from .._shared.stacking import Samples, Stacker
from .batch_bodies import RunBatch, batch_body
from .unstacking import Unstacker

_DOCSTRING = '"""An iterator over what `{}` gives for each sample. The net runs once."""'


def add_batch_function(
    plan: Plan, program: Program, outer: Step, inner: Step, run: RunBatch
) -> tuple[RunBatch, list[tree.Node]]:
    """Define `f_batch`, which takes a list for each varying argument of `f`; the net runs once.

    `outer` calls `f`, and `inner` is the call inside `f` that leads to the net. Returns a callback
    that writes the call of `f_batch`, and the code of `f` that now runs before any result is used.
    """
    function, call = inner.iteration.node, outer.call
    followed = program.calls_at(call)
    is_named = isinstance(function, tree.FunctionDef) and not function.name.startswith("__")
    if not isinstance(function, tree.FunctionDef) or not (is_named or function.name == "__call__"):
        plan.refuse(call, "the net runs in a function that has no name of its own")
    is_plain = not function.is_generator and not any("*" in e.kind for e in function.params)
    is_undecorated = all(bindings.is_builtin(e, "staticmethod") for e in function.decorators)
    can_copy = is_plain and is_undecorated and all(e.function.node is function for e in followed)
    plan.require(can_copy, call, "the net runs in a function that cannot be copied")
    plan.require(outer.iteration.is_fixed(call.func), call.func, "it differs between samples")
    name = "call_batch" if function.name == "__call__" else f"{function.name}_batch"
    lists, early = _write_batch_function(plan, inner, function, name, run)
    callee = _spell_sibling(plan, call, function, name)

    def run_sibling(stacker: Stacker, unstacker: Unstacker) -> bool:
        changes = {call.func: callee}
        for argument in call.args:
            if taken := [e for e in parameters_for(argument, call, followed[0]) if e in lists]:
                keyword = f"{lists[taken[0]]}=" if argument.keyword else ""
                changes[argument] = keyword + stacker.collected(argument.value)
            elif not _is_same_object(stacker.iteration, argument.value):
                plan.refuse(argument, "this argument changes between samples")
        unstacker.given[call] = stacker.named(spliced(call, changes), "results", "batch_results")
        return False

    return run_sibling, early


def _is_same_object(iteration: Iteration, argument: tree.Node) -> bool:
    """Whether the argument is invariant, or a variable that the loop changes but never assigns."""
    definitions = paths.definitions_reaching(argument)
    is_outer_variable = bool(definitions) and not any(map(iteration.holds, definitions))
    return is_outer_variable or iteration.is_fixed(argument)


def _write_batch_function(
    plan: Plan, step: Step, function: tree.FunctionDef, name: str, run: RunBatch
) -> tuple[dict[tree.Parameter, str], list[tree.Node]]:
    """Add the batch version. Returns its list parameters' names, and the code that runs early."""
    body, names = syntax.without_docstring(step.iteration.body), Names.in_function(function)
    varying = [each for each in step.iteration.targets if isinstance(each, tree.Parameter)]
    lists = {parameter: names.new(f"batch_{parameter.name}") for parameter in varying}
    returns = syntax.returns_in(body)
    plan.require(returns in ([], body[-1:]), function, "this function returns in several places")
    iteration = Iteration(step.iteration.program, function, step.iteration.targets, body)
    lines, target = [], ", ".join(parameter.name for parameter in lists)
    listed = ", ".join(lists.values())
    if len(lists) > 1:
        batch = names.new("batch", "samples")
        lines, listed = [f"{batch} = list(zip({listed}))"], batch
    indent = edits.indent_step(function.module)
    for parameter in (each for each in function.params if each not in lists):
        is_assigned = parameter.name in syntax.assigned_names(body)
        plan.require(not is_assigned, parameter, "the function assigns this parameter")
    parts = batch_body(plan, Step(iteration, step.call), Samples(listed, target), names, run)
    finish, rows = names.new("finish", "finish_each"), names.new("rows", "batch_rows")
    loop = [f"for {parts.target} in {rows}:", *indented(parts.uses, indent)]
    loop += [] if returns else [f"{indent}yield"]
    lines += [*parts.lines, "", f"def {finish}({rows}):", *indented(loop, indent)]
    lines += ["", f"return {finish}({parts.results})"]
    parameters = [
        lists.get(each, each.name) + (f"={each.default.text}" if each.default else "")
        for each in function.params
    ]
    summary = _DOCSTRING.format(function.name)
    lines = [f"def {name}({', '.join(parameters)}):", *indented([summary, *lines], indent)]
    lines = [*(f"@{each.text}" for each in function.decorators), *lines]
    gap = "\n\n" if bindings.parent_of(function) else "\n\n\n"
    code = "\n".join(indented(lines, edits.indent_of(function)))
    if code not in function.module.text:  # An earlier fix may have added it already.
        is_free = name not in bindings.index_of(function.module).names
        plan.require(is_free, function, f"the name `{name}` is taken")
        plan.add(edits.insert(function.module, edits.line_end(function), gap + code))
    return lists, parts.early


def _spell_sibling(plan: Plan, call: tree.Call, function: tree.FunctionDef, name: str) -> str:
    """Code by which `call` can reach the new function `name`. Extends an import if needed."""
    if isinstance(call.func, tree.Attribute) and call.func.attr == function.name:
        return f"{edits.as_operand(call.func.value)}.{name}"
    if function.name == "__call__":
        return f"{edits.as_operand(call.func)}.{name}"
    definitions = paths.definitions_reaching(call.func)
    if definitions != [function]:
        alias = definitions[0] if len(definitions) == 1 else None
        if not isinstance(alias, tree.Alias) or alias.name != function.name:
            plan.refuse(call.func, "it is not clear where this function is defined")
        index = bindings.index_of(alias.module)
        if name not in index.imports:
            plan.require(name not in index.names, alias, f"the name `{name}` is taken")
            plan.add(edits.insert(alias.module, alias.end, f", {name}"))
    return name
