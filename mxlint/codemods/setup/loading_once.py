"""Set a net up once: before the loop if that is possible, else when it is first needed."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Loop
from mxlint.analysis.flow.bindings import function_of, variable_of
from mxlint.analysis.program import Program, grouped
from mxlint.analysis.setup.invariants import is_self
from mxlint.analysis.setup.setup_code import SetupCode, is_hashable, setup_code
from mxlint.analysis.setup.setups import RepeatedSetup, as_seen_from
from mxlint.analysis.values import Block
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_global
from mxlint.codemods.plan import Plan, planner
from mxlint.codemods.setup.rebinding import keep_executor
from mxlint.findings import Edit, Span
from mxlint.source import tree

_ALTERS_NET = ("add", "register_child", "register_forward_hook", "register_forward_pre_hook")


@planner("set the net up once")
def load_once(plan: Plan, program: Program, setup: RepeatedSetup, label: str) -> None:
    if not isinstance(setup.cause, Loop):
        plan.assume(setup.run.node, "no two threads run the net at the same time")
    if not isinstance(setup.run.receiver, Block):
        plan.assume(setup.run.node, "the outputs are used before the next call overwrites them")
    code = setup_code(program, setup)
    if code is None:
        keep_executor(plan, setup, label)
        return
    first, net = code.parts[0], setup.run.receiver
    for event in program.done_to(net):
        node = as_seen_from(setup.run, event)
        is_inside = any(syntax.contains(each, node) for each in code.parts)
        if event.name in _ALTERS_NET and event.frame.is_inside(setup.cause):
            plan.require(is_inside, event.node, "this would add to the same net in every call")
    plan.assume(first, "the files and settings that the net is made from stay the same")
    plan.assume(first, "setting the net up has no other effect, and running it does not change it")
    if _can_move(setup, code):
        anchor = syntax.statement_of(setup.cause.node)
        for part in code.parts:
            plan.move_before(part, anchor)
    else:
        _keep(plan, program, code, label)


def _can_move(setup: RepeatedSetup, code: SetupCode) -> bool:
    loop = setup.cause.node
    if code.keys or not isinstance(loop, tree.For | tree.While):
        return False
    assigned = [e for each in syntax.statements(loop.body) for e in syntax.targets(each)]
    others = [e for e in assigned if not any(syntax.contains(part, e) for part in code.parts)]
    own = {variable_of(each) for each in code.outputs}
    return own.isdisjoint(map(variable_of, others)) and all(e in loop.body for e in code.parts)


def _keep(plan: Plan, program: Program, code: SetupCode, label: str) -> None:
    last = code.parts[-1]
    statement = syntax.statement_of(last)
    if statement is not last:
        around = [e for e in syntax.ancestors(last) if syntax.contains(statement, e)]
        is_plain = not any(isinstance(e, tree.Comprehension | tree.Lambda) for e in around)
        plan.require(is_plain or not code.keys, last, "its inputs belong to a comprehension")
        test, slot = _cache(plan, program, code, f"{label}_net")
        plan.insert_before(statement, [*test, *_indented(last, [f"{slot} = {last.text}"])])
        plan.replace(last, slot)
        return
    lines = _guarded(plan, program, code, label)
    for part in code.parts:
        plan.require(edits.has_own_lines(part), part, "this statement shares its line")
        start, end = edits.line_start(part), edits.line_end(part) + 1
        text = "".join(f"{edits.indent_of(part)}{e}\n" for e in lines) if part is last else ""
        plan.add(Edit(Span(part.module.path, start, end), text))


def _guarded(plan: Plan, program: Program, code: SetupCode, label: str) -> list[str]:
    """The statements under a test for the first call."""
    last = code.parts[-1]
    body = [each.module.text[each.start : edits.line_end(each)] for each in code.parts]
    if owner := _instance(code):
        flag = f"{label}_is_set_up"
        body.append(f"{owner}.{flag} = True")
        return [f'if not hasattr({owner}, "{flag}"):', *_indented(last, body)]
    plan.require(code.outputs, last, "it is not clear where the net is kept")
    results = ", ".join(each.text for each in code.outputs)
    stem = results.rpartition(".")[2].strip("_") if len(code.outputs) == 1 else "checkpoint"
    test, slot = _cache(plan, program, code, f"{label}_{stem if stem[2:] else 'net'}")
    if len(body) == 1 and getattr(last, "targets", None) == code.outputs:
        rest = body[0].removeprefix(results)
        body = [slot + edits.shift(rest, len(slot) - len(results))]
    else:
        body.append(f"{slot} = {results}")
    return [*test, *_indented(last, body), f"{results} = {slot}"]


def _instance(code: SetupCode) -> str:
    """The name of `self`, if the setup reads and assigns nothing but its attributes."""
    names = [e for e in syntax.walk([*code.keys, *code.outputs]) if isinstance(e, tree.Name)]
    is_own = all((variable := variable_of(each)) and is_self(variable) for each in names)
    return names[0].id if names and is_own else ""


def _cache(plan: Plan, program: Program, code: SetupCode, name: str) -> tuple[list[str], str]:
    """The lines that end in the test for a missing net, and the expression that holds it."""
    place = code.parts[-1]
    store = plan.fresh_name(place, f"{name}s" if code.keys else name)
    define_global(plan, place, f"{store} = {'{}' if code.keys else None}")
    if not code.keys:
        return [*([f"global {store}"] if function_of(place) else []), f"if {store} is None:"], store
    plan.assume(place, "there is memory for a net for each of the settings that it reads")
    key, lines = _key(program, code.keys), []
    if not key.isidentifier():
        function = function_of(place)
        is_free = function and all(getattr(e, "id", "") != "key" for e in syntax.walk([function]))
        variable = "key" if is_free else plan.fresh_name(place, "key")
        lines, key = [f"{variable} = {key}"], variable
    return [*lines, f"if {key} not in {store}:"], f"{store}[{key}]"


def cache_labels(setups: list[RepeatedSetup]) -> dict[tree.Node, str]:
    """What tells apart the nets that one file keeps, as all may be fixed in one pass."""
    firsts = {each.node: as_seen_from(each.run, each.steps[0]) for each in setups}
    labels: dict[tree.Node, str] = {}
    for places in grouped((each.module, each) for each in dict.fromkeys(firsts.values())).values():
        names = grouped((getattr(function_of(e), "name", "kept").strip("_"), e) for e in places)
        for name, alike in names.items():
            for number, place in enumerate(alike, 1):
                labels[place] = f"_{name}{number if alike[1:] else ''}" if places[1:] else ""
    return {node: labels[first] for node, first in firsts.items()}


def _key(program: Program, keys: list[tree.Node]) -> str:
    """A value that may be a list or a namespace is known by its text."""
    parts = dict.fromkeys(e.text if is_hashable(program, e) else f"repr({e.text})" for e in keys)
    return ", ".join(parts)


def _indented(place: tree.Node, statements: list[str]) -> list[str]:
    step = edits.indent_step(place.module)
    return [step + edits.shift(each, len(step), step[0]) for each in statements]
