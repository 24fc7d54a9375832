"""Set a net up when it is first needed, and again only when its settings or files change."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays import devices
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.bindings import function_of, variable_of
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.program import Program, grouped
from mxlint.analysis.syntax import quoted
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_global, define_helper
from mxlint.codemods.plan import Plan, planner
from mxlint.findings import Edit, Span
from mxlint.knowledge.gluon import ALTERS_NET
from mxlint.knowledge.loading import FILES_READ
from mxlint.source import tree

from .._shared.caching import is_self
from .detect import RepeatedSetup, as_seen_from
from .kept_nets import reuse_hazards
from .outside_terms import OutsideTerms
from .rebinding import keep_executor
from .setup_code import SetupCode, setup_code
from .setup_inputs import SetupInputs

_CACHE_ENTRY = '''\
def {name}(cache, settings=(), files=()):
    """A dictionary to keep a net in. It is empty again once one of the files has changed."""
    try:
        # One net must not run in two threads at once, so each thread gets its own.
        key = {thread}().ident, {dumps}(settings)
        stats = [{stat}(path) for path in files]
    except Exception:  # There is no way to notice a change, so nothing is kept.
        return {}
    for each in stats:
        tick = 0.05 if each.st_ctime % 1 else 2
        if abs({now}() - each.st_ctime) < tick:  # Another write could get the same time.
            return {}
    versions = [(each.st_ino, each.st_size, each.st_mtime, each.st_ctime) for each in stats]
    entry = cache.get(key)
    if entry is None or entry["versions"] != versions:
        if len(cache) >= 8:
            cache.clear()
        entry = cache[key] = {"versions": versions}
    return entry'''
_NEEDS = {
    "stat": "os.stat",
    "dumps": "pickle.dumps",
    "thread": "threading.current_thread",
    "now": "time.time",
}


@planner("set the net up once")
def load_once(plan: Plan, program: Program, setup: RepeatedSetup, label: str) -> None:
    code = setup_code(program, setup)
    if code is None:
        keep_executor(plan, program, setup, label)
        return
    for event in program.done_to(setup.run.receiver):
        node = as_seen_from(setup.run, event)
        is_inside = any(syntax.contains(each, node) for each in code.parts)
        if event.called in ALTERS_NET and event.frame.is_inside(setup.cause):
            plan.require(is_inside, event.node, "this would add to the same net in every call")
    inputs, last = SetupInputs(program, setup, code), code.parts[-1]
    is_expression = syntax.statement_of(last) is not last
    if not (is_expression or code.outputs):
        _skip_later_calls(plan, code, inputs, label)
        return
    plan.account_for(inputs.hazards())
    for kept in code.outputs or [last]:
        plan.account_for(reuse_hazards(program, kept, inputs.code))
        plan.affects(each.node for each in uses_of(program, kept))
    look_up, entry = _look_up(plan, program, inputs, code, label)
    slot, test = f'{entry}["net"]', f'if "net" not in {entry}:'
    if is_expression:
        statement = syntax.statement_of(last)
        is_always = paths.is_unconditional(last, statement) and not syntax.blocks(statement)
        plan.require(is_always, last, "the setup is part of a larger expression")
        name = plan.fresh_name(last, f"new{label}_net")
        body = [edits.moved(last, edits.indent_of(statement), f"{name} = "), f"{slot} = {name}"]
        plan.insert_before(statement, [look_up, test, *_indented(last, body)])
        plan.replace(last, slot)
        return
    results = ", ".join(each.text for each in code.outputs)
    body = [*_statements(code), f"{slot} = {results}"]
    _replace_parts(plan, code, [look_up, test, *_indented(last, body), f"{results} = {slot}"])


def _look_up(
    plan: Plan, program: Program, inputs: SetupInputs, code: SetupCode, label: str
) -> tuple[str, str]:
    """The line that finds the cache's entry for this call, and the variable that it assigns."""
    place = code.parts[-1]
    terms = [OutsideTerms(plan, program, inputs.code, each) for each in code.parts]

    def outside(node: tree.Node) -> str | None:
        text = next(filter(None, (each.text(node) for each in terms)), None)
        if text is None:
            plan.assume(node, f"{quoted(node)}, and any file that it names, stays the same")
        elif _may_fail_outside(program, node, code):
            plan.assume(node, f"{quoted(node)} is valid even when its branch is not taken")
        return text

    settings = list(filter(None, map(outside, inputs.settings)))
    settings += (f"type({each})" for each in map(outside, inputs.instances) if each)
    if any(devices.default_devices(program, e) for n in inputs.code for e in program.events_at(n)):
        settings.append(f"{plan.spell(place, 'mxnet.current_context')}()")
    files = []
    for read in inputs.reads:
        for template, wanted in FILES_READ[read.name]:
            given = [syntax.argument(read.node, *each) for each in wanted]
            texts = [each and outside(each.value) for each in given]
            if None in given:
                plan.assume(read.node, f"the files of {quoted(read.node)} stay the same")
            elif None not in texts:
                is_sum = template != "{}" and isinstance(given[0] and given[0].value, tree.BinOp)
                files.append(template.format(f"({texts[0]})" if is_sum else texts[0], *texts[1:]))
    plan.guard(place, "the net's settings and files are as before, and no other thread runs it")
    look_up = define_helper(plan, place, "cache_entry", _CACHE_ENTRY, **_NEEDS)
    cache = plan.fresh_name(place, f"{label}_nets")
    define_global(plan, place, f"{cache} = {{}}")
    function = function_of(place)
    is_free = function and all(getattr(e, "id", "") != "kept" for e in syntax.walk([function]))
    entry = "kept" if is_free else plan.fresh_name(place, f"kept{label}")
    lists = {"settings": settings, "files": files}
    arguments = [f"{key}=[{', '.join(dict.fromkeys(e))}]" for key, e in lists.items() if e]
    start, indent = f"{entry} = {look_up}(", edits.indent_of(place)
    line = f"{start}{', '.join([cache, *arguments])})"
    if not edits.fits(indent + line):
        line = start + f",\n{indent}{' ' * len(start)}".join([cache, *arguments]) + ")"
    return line, entry


def _may_fail_outside(program: Program, node: tree.Node, code: SetupCode) -> bool:
    """The key is computed for every call, whichever branch the setup would have taken."""
    part = next((each for each in code.parts if syntax.contains(each, node)), None)
    if paths.is_unconditional(node, part and bindings.parent_of(part)):
        return False
    root = variable_of(node)
    if root is None or not paths.is_surely_assigned(root.binding, syntax.statement_of(node)):
        return not isinstance(node, tree.Constant)
    owners = program.values_of(node.value) if isinstance(node, tree.Attribute) else []
    return not all(getattr(node, "attr", "") in getattr(e, "attributes", ()) for e in owners)


def _skip_later_calls(plan: Plan, code: SetupCode, inputs: SetupInputs, label: str) -> None:
    """For `self.load()`, which leaves the net in an attribute."""
    last = code.parts[-1]
    names = [e for e in syntax.walk(code.parts) if (v := variable_of(e)) and not v.attributes]
    instances = [each for each in names if (v := variable_of(each)) and is_self(v)]
    is_own = instances and all(e in instances or not _is_local(e) for e in names)
    plan.require(is_own and inputs.outside_stores(), last, "it is not clear where the net is kept")
    plan.assume(last, "the files and settings that the net is made from stay the same")
    plan.assume(last, "running the net does not change it, and no two threads run it at once")
    owner, flag = instances[0].text, f"{label}_is_set_up"
    body = [*_statements(code), f"{owner}.{flag} = True"]
    _replace_parts(plan, code, [f'if not hasattr({owner}, "{flag}"):', *_indented(last, body)])


def _is_local(name: tree.Node) -> bool:
    binding = bindings.binding_of(name)
    return binding is not None and not binding.is_global


def _statements(code: SetupCode) -> list[str]:
    return [each.module.text[each.start : edits.line_end(each)] for each in code.parts]


def _replace_parts(plan: Plan, code: SetupCode, lines: list[str]) -> None:
    """The new lines take the place of the last part."""
    for part in code.parts:
        plan.require(edits.has_own_lines(part), part, "this statement shares its line")
        start, end = edits.line_start(part), edits.line_end(part) + 1
        own = lines if part is code.parts[-1] else []
        text = "".join(f"{edits.indent_of(part)}{each}\n" for each in own)
        plan.add(Edit(Span(part.module.path, start, end), text))


def cache_labels(setups: list[RepeatedSetup]) -> dict[tree.Node, str]:
    """What tells apart the nets that one file keeps, as all may be fixed in one pass."""
    firsts = {each.node: as_seen_from(each.run, each.steps[0]) for each in setups}
    labels: dict[tree.Node, str] = {}
    for places in grouped((each.module, each) for each in dict.fromkeys(firsts.values())).values():
        names = grouped((getattr(function_of(e), "name", "main").strip("_"), e) for e in places)
        for name, alike in names.items():
            for number, place in enumerate(alike, 1):
                labels[place] = f"_{name}{number if alike[1:] else ''}" if places[1:] else ""
    return {node: labels[first] for node, first in firsts.items()}


def _indented(place: tree.Node, statements: list[str]) -> list[str]:
    step = edits.indent_step(place.module)
    return [step + edits.shift(each, len(step), step[0]) for each in statements]
