from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Literal, NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow.effects import side_effects
from mxlint.analysis.hazards import Hazard
from mxlint.analysis.nets.hot import switches_on
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Const, constant
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan, planner
from mxlint.findings import Severity
from mxlint.knowledge.gluon import HYBRIDIZE_OPTIONS
from mxlint.rule import Violation, rule
from mxlint.source import tree

from ._shared.static_flags import static_shape_hazard


@rule("MX108", "invalid-hybridize-option", fixable=True, severity=Severity.WRONG)
def check(program: Program) -> Iterator[Violation]:
    """`hybridize` gets an option that crashes it or is silently ignored.

    `static_shape` without `static_alloc` fails at the net's first call, far from its cause. A
    misspelt option is swallowed by MXNet 1.9 as an option for a backend, so the net stays slow;
    1.5 and 2.0 fail on it. An option that the target version lacks fails too, and so does
    `hybridize(True, True)` on 1.x, where the second position is not `static_alloc`.

    ## Remedy

    Pass options by name, spelt right, and `static_alloc=True` with every `static_shape=True`.
    Both need MXNet 1.3. Where `static_shape` may not suit the net (see MX104), pass only
    `static_alloc`.

    ## When not to apply it

    With `backend=`, other keywords are options for that backend and are not reported. Options
    are held against a version only when the settings or the project's requirements name one.
    """
    for call in program.find("method", "hybridize"):
        for mistake in mistakes(program, call):
            message, advice = _describe(mistake, program.version)
            if unsound_static_shape(program, call, mistake):
                advice = "pass `static_alloc=True`, by name and without `static_shape`"
            fix = mend(program, call, mistake)
            yield Violation(call, message, advice, fix=fix, node=mistake.argument)


class Mistake(NamedTuple):
    kind: Literal["unknown", "too new", "removed", "positional", "shape alone"]
    argument: tree.Argument
    meant: str = ""
    """The option that an unknown one is a misspelling of."""


def mistakes(program: Program, call: Event) -> list[Mistake]:
    if not isinstance(call.node, tree.Call):
        return []
    found = list(filter(None, (_keyword_mistake(program, call, arg) for arg in call.node.args)))
    second = syntax.argument(call.node, 1)
    is_flag = isinstance(constant(call.args.get(1)), bool)
    if second and is_flag and program.version < (2, 0):
        found.append(Mistake("positional", second))
    shape = syntax.argument(call.node, None, "static_shape")
    if shape and not found and switches_on(call) and _lacks_static_alloc(call):
        found.append(Mistake("shape alone", shape))
    return found


def unsound_static_shape(program: Program, call: Event, mistake: Mistake) -> Hazard | None:
    """Why `static_shape` may not suit the net, if mending the mistake would let it take effect."""
    is_third_flag = mistake.kind == "positional" and len(call.args.positional) > 2
    is_asked_for = is_third_flag or "static_shape" in (*call.args.keywords, mistake.meant)
    is_needed = mistake.kind in ("shape alone", "positional") or mistake.meant.startswith("static")
    return static_shape_hazard(program, call.receiver) if is_asked_for and is_needed else None


def _keyword_mistake(program: Program, call: Event, argument: tree.Argument) -> Mistake | None:
    name, version = argument.keyword, program.target.version
    if not name:
        return None
    if name in HYBRIDIZE_OPTIONS:
        first, gone = HYBRIDIZE_OPTIONS[name]
        if version is None or first <= version < gone:
            return None
        return Mistake("too new" if version < first else "removed", argument)
    close = get_close_matches(name.lower(), HYBRIDIZE_OPTIONS, n=1, cutoff=0.75)
    if "backend" in call.args.keywords and not (close and close[0].startswith("static")):
        return None  # any other keyword is an option for the backend
    return Mistake("unknown", argument, close[0] if close else "")


def _lacks_static_alloc(call: Event) -> bool:
    shape = call.args.keywords["static_shape"]
    if isinstance(shape, Const) and not shape.value and not shape.is_default:
        return False
    alloc = call.args.get(None, "static_alloc")
    if alloc is None:
        return len(call.args.positional) < 3
    is_on = isinstance(shape, Const) and bool(shape.value)
    return is_on and isinstance(alloc, Const) and not alloc.value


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
        if name.startswith("backend"):
            plan.refuse(None, "without its backend the net would run another graph")
        plan.title = f"remove `{name}`"
        plan.account_for(side_effects(program, [argument]))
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


def _describe(mistake: Mistake, version: tuple[int, int]) -> tuple[str, str]:
    name = mistake.argument.keyword or ""
    match mistake.kind:
        case "shape alone":
            return (
                "`static_shape` without `static_alloc` makes the net's first call fail",
                "pass `static_alloc=True` as well",
            )
        case "positional":
            return (
                "on MXNet 1.x the second argument is not `static_alloc`, so this fails",
                "pass `static_alloc` and `static_shape` by name",
            )
        case "unknown":
            effect = "is silently ignored" if (1, 9) <= version < (2, 0) else "fails"
            advice = f"spell it `{mistake.meant}`" if mistake.meant else "remove it"
            return f"`hybridize` has no option `{name}`, so this {effect}", advice
    first, gone = (".".join(map(str, each)) for each in HYBRIDIZE_OPTIONS[name])
    target = ".".join(map(str, version))
    if mistake.kind == "too new":
        return f"`{name}` needs MXNet {first}, and the target is {target}", "remove it, or upgrade"
    return f"`{name}` was removed in MXNet {gone}, so this fails", "use `optimize_for`"
