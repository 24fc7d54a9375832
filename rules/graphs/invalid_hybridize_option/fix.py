"""Mend the options of one `hybridize` call."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow.effects import side_effects
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree

from .detect import Mistake, unsound_static_shape


@planner("mend the option")
def mend(plan: Plan, program: Program, event: Event, mistake: Mistake) -> None:
    call, argument = event.node, mistake.argument
    assert isinstance(call, tree.Call)
    name = argument.keyword or ""
    if not isinstance(event.receiver, Block):
        plan.assume(call, "this is Gluon's own `hybridize`, not one with other options")
    if found := unsound_static_shape(program, event, mistake):
        is_plain = mistake.kind == "shape alone" and not syntax.argument(call, None, "static_alloc")
        plan.require(is_plain, found.node, "`static_shape` is not known to suit this net")
        plan.title = "pass `static_alloc` in place of `static_shape`"
        _rename(plan, call, argument, "static_alloc")
    elif mistake.kind == "shape alone":
        _add_static_alloc(plan, call, argument)
    elif mistake.kind == "positional":
        _name_flags(plan, call, argument)
    elif mistake.kind == "unknown":
        _respell(plan, call, argument, mistake.meant)
    else:
        plan.require(
            not name.startswith("backend"),
            None,
            "without its backend the net would run another graph",
        )
        plan.title = f"remove `{name}`"
        plan.heed(side_effects(program, [argument]))
        plan.remove_argument(call, argument)


def _respell(plan: Plan, call: tree.Call, argument: tree.Argument, meant: str) -> None:
    plan.require(meant, None, "no option has a name like this one")
    is_passed = any(each.keyword == meant or each.star for each in call.args)
    plan.require(not is_passed, None, f"the call may already pass `{meant}`")
    plan.title = f"spell it `{meant}`"
    _rename(plan, call, argument, meant)
    plan.assume(None, "the option was meant to take effect, which it has not done so far")


def _rename(plan: Plan, call: tree.Call, argument: tree.Argument, keyword: str) -> None:
    plan.replace_span(call, argument.start, argument.start + len(argument.keyword or ""), keyword)


def _add_static_alloc(plan: Plan, call: tree.Call, shape: tree.Argument) -> None:
    alloc = syntax.argument(call, None, "static_alloc")
    is_written = not alloc or isinstance(alloc.value, tree.Constant)
    plan.require(is_written, None, "`static_alloc` is set somewhere else")
    is_simple = isinstance(shape.value, tree.Constant | tree.Name | tree.Attribute)
    plan.require(is_simple, None, "the value of `static_shape` would be computed twice")
    if alloc:
        plan.title = "turn `static_alloc` on"
        plan.replace(alloc.value, shape.value.text)
        plan.assume(None, "`static_shape` is the flag to keep")
    else:
        plan.title = "add `static_alloc`"
        plan.add_arguments(call, [f"static_alloc={shape.value.text}"])


def _name_flags(plan: Plan, call: tree.Call, second: tree.Argument) -> None:
    flags = call.args[call.args.index(second) :]
    is_clear = len(flags) <= 2 and not any(each.keyword or each.star for each in flags)
    plan.require(is_clear, None, "it is not clear which options are meant")
    plan.title = "pass the flags by name"
    for each, name in zip(flags, ("static_alloc=", "static_shape="), strict=False):
        plan.add(edits.insert(call.module, each.start, name))
    plan.assume(None, "the static flags are meant, in this order")
