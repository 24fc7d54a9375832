"""Give a function that scores one sample a sibling for a whole batch."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.loops.iterations import Iteration, Step, without_docstring
from mxlint.analysis.program import Program
from mxlint.codemods import edits
from mxlint.codemods.names import Names
from mxlint.codemods.plan import Plan
from mxlint.codemods.splicing import indented, spliced
from mxlint.source import tree

from .._shared.stacking import Samples, Stacker
from .batch_bodies import RunBatch, batch_body
from .unstacking import Unstacker


def add_batch_function(
    plan: Plan, program: Program, outer: Step, inner: Step, run: RunBatch
) -> tuple[RunBatch, list[tree.Node]]:
    """The sibling takes a list for each argument that varies, and runs the net at once.

    It gives an iterator, which does the rest of each sample's work when that is asked for.
    Gives the sibling's call, and the old code that runs early in it.
    """
    function, call = inner.iteration.node, outer.call
    followed = program.calls_at(call)
    if not isinstance(function, tree.FunctionDef) or (
        function.name.startswith("__") and function.name != "__call__"
    ):
        plan.refuse(call, "the net runs in a function that has no name of its own")
    is_plain = not function.is_generator and not any("*" in e.kind for e in function.params)
    is_plain = is_plain and all(bindings.is_builtin(e, "staticmethod") for e in function.decorators)
    is_only = all(each.function.node is function for each in followed)
    plan.require(is_plain and is_only, call, "the net runs in a function that cannot be copied")
    plan.require(outer.iteration.is_fixed(call.func), call.func, "it differs between samples")
    name = "call_batch" if function.name == "__call__" else f"{function.name}_batch"
    names = Names.in_function(function)
    lists = {each: names.new(f"batch_{_name(each)}") for each in inner.iteration.targets}
    early = _write_batch_function(plan, inner, function, name, lists, names, run)
    callee = _sibling(plan, call, function, name)

    def run_sibling(stacker: Stacker, unstacker: Unstacker) -> bool:
        changes = {call.func: callee}
        for argument in call.args:
            taken = [e for e in parameters_for(argument, call, followed[0]) if e in lists]
            if taken:
                keyword = f"{lists[taken[0]]}=" if argument.keyword else ""
                changes[argument] = keyword + stacker.collected(argument.value)
            else:
                plan.require(
                    stacker.iteration.is_fixed(argument.value)
                    or _is_output(stacker.iteration, argument.value),
                    argument,
                    "this argument changes between samples",
                )
        unstacker.given[call] = stacker.named(spliced(call, changes), "results", "batch_results")
        return False

    return run_sibling, early


def _is_output(iteration: Iteration, argument: tree.Node) -> bool:
    """A variable that the loop does not assign, such as a list that it appends to."""
    definitions = paths.definitions_reaching(argument) if isinstance(argument, tree.Name) else []
    return bool(definitions) and not any(map(iteration.holds, definitions))


def _name(parameter: tree.Node) -> str:
    return parameter.name if isinstance(parameter, tree.Parameter) else parameter.text


def _write_batch_function(
    plan: Plan,
    step: Step,
    function: tree.FunctionDef,
    name: str,
    lists: dict[tree.Node, str],
    names: Names,
    run: RunBatch,
) -> list[tree.Node]:
    body = without_docstring(step.iteration.body)
    returns = [each for each in syntax.statements(body) if isinstance(each, tree.Return)]
    plan.require(returns in ([], body[-1:]), function, "this function returns in several places")
    iteration = Iteration(step.iteration.program, function, step.iteration.targets, body)
    lines, target = [], ", ".join(map(_name, lists))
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
    summary = (
        f'"""An iterator over what `{function.name}` gives for each sample. The net runs once."""'
    )
    lines = [f"def {name}({', '.join(parameters)}):", *indented([summary, *lines], indent)]
    lines = [*(f"@{each.text}" for each in function.decorators), *lines]
    gap = "\n\n" if bindings.parent_of(function) else "\n\n\n"
    code = "\n".join(indented(lines, edits.indent_of(function)))
    if code not in function.module.text:  # Else the fix of another call has added it.
        is_free = name not in bindings.index_of(function.module).names
        plan.require(is_free, function, f"the name `{name}` is taken")
        plan.add(edits.insert(function.module, edits.line_end(function), gap + code))
    return parts.early


def _sibling(plan: Plan, call: tree.Call, function: tree.FunctionDef, name: str) -> str:
    """How the caller names the new function. An import of the old one gets it too."""
    if function.name == "__call__" and getattr(call.func, "attr", "") != function.name:
        return f"{edits.as_operand(call.func)}.{name}"
    if isinstance(call.func, tree.Attribute) and call.func.attr == function.name:
        return f"{edits.as_operand(call.func.value)}.{name}"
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
