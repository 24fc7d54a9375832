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
from mxlint.codemods.splicing import indented
from mxlint.knowledge.gluon import ALTERS_NET
from mxlint.knowledge.loading import FILES_READ
from mxlint.source import tree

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
        is_inside = syntax.is_within(code.parts, node)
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
        plan.insert_before(statement, [look_up, *_if_block(test, body, last)])
        plan.replace(last, slot)
        return
    results = ", ".join(each.text for each in code.outputs)
    body = [*_statements(code), f"{slot} = {results}"]
    _replace_parts(plan, code, [look_up, *_if_block(test, body, last), f"{results} = {slot}"])


def _look_up(
    plan: Plan, program: Program, inputs: SetupInputs, code: SetupCode, label: str
) -> tuple[str, str]:
    """The line that finds the cache's entry for this call, and the variable that it assigns."""
    place = code.parts[-1]
    terms = [OutsideTerms(plan, program, inputs.code, each) for each in code.parts]

    def before_setup(node: tree.Node) -> str | None:
        text = next(filter(None, (each.text(node) for each in terms)), None)
        if text is None:
            plan.assume(node, f"{quoted(node)}, and any file that it names, stays the same")
        elif _may_fail_outside(program, node, code):
            plan.assume(node, f"{quoted(node)} is valid even when its branch is not taken")
        return text

    settings = list(filter(None, map(before_setup, inputs.settings)))
    settings += (f"type({each})" for each in map(before_setup, inputs.instances) if each)
    events = (event for node in inputs.code for event in program.events_at(node))
    if any(devices.default_devices(program, event) for event in events):
        settings.append(f"{plan.spell(place, 'mxnet.current_context')}()")
    files = []
    for read in inputs.reads:
        for template, wanted in FILES_READ[read.name]:
            given = [syntax.argument(read.node, *each) for each in wanted]
            texts = [each and before_setup(each.value) for each in given]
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
    names = (node.id for node in syntax.walk([function or place]) if isinstance(node, tree.Name))
    is_free = function and "kept" not in names
    entry = "kept" if is_free else plan.fresh_name(place, f"kept{label}")
    lists = {"settings": settings, "files": files}
    arguments = [f"{key}=[{', '.join(dict.fromkeys(e))}]" for key, e in lists.items() if e]
    start, indent = f"{entry} = {look_up}(", edits.indent_of(place)
    line = f"{start}{', '.join([cache, *arguments])})"
    if not edits.fits(indent + line):
        line = start + f",\n{indent}{' ' * len(start)}".join([cache, *arguments]) + ")"
    return line, entry


def _may_fail_outside(program: Program, node: tree.Node, code: SetupCode) -> bool:
    """Whether the node may raise once it is part of the cache's key, outside its own branch."""
    part = next((each for each in code.parts if syntax.contains(each, node)), None)
    if paths.is_unconditional(node, part and bindings.parent_of(part)):
        return False
    root = variable_of(node)
    if root is None or not paths.is_surely_assigned(root.binding, syntax.statement_of(node)):
        return not isinstance(node, tree.Constant)
    owners = program.values_of(node.value) if isinstance(node, tree.Attribute) else []
    return not all(getattr(node, "attr", "") in getattr(e, "attributes", ()) for e in owners)


def _skip_later_calls(plan: Plan, code: SetupCode, inputs: SetupInputs, label: str) -> None:
    """Put a setup such as `self.load()`, which stores the net on `self`, behind a flag."""
    last = code.parts[-1]
    names = [node for node in syntax.walk(code.parts) if isinstance(node, tree.Name)]
    instances = list(filter(bindings.starts_at_self, names))
    others = (bindings.binding_of(name) for name in names if name not in instances)
    is_own = instances and all(binding is None or binding.is_global for binding in others)
    plan.require(is_own and inputs.outside_stores(), last, "it is not clear where the net is kept")
    plan.assume(last, "the files and settings that the net is made from stay the same")
    plan.assume(last, "running the net does not change it, and no two threads run it at once")
    owner, flag = instances[0].text, f"{label}_is_set_up"
    body = [*_statements(code), f"{owner}.{flag} = True"]
    _replace_parts(plan, code, _if_block(f'if not hasattr({owner}, "{flag}"):', body, last))


def _statements(code: SetupCode) -> list[str]:
    return [each.module.text[each.start : edits.line_end(each)] for each in code.parts]


def _replace_parts(plan: Plan, code: SetupCode, lines: list[str]) -> None:
    """Delete the setup's statements, and write the lines in place of the last one."""
    for part in code.parts:
        plan.require(edits.has_own_lines(part), part, "this statement shares its line")
        text = "".join(f"{edits.indent_of(part)}{line}\n" for line in lines)
        plan.add(edits.replace_lines(part, text if part is code.parts[-1] else ""))


def cache_labels(setups: list[RepeatedSetup]) -> dict[tree.Node, str]:
    """A suffix for the names of each net's cache, such as `_predict`; "" for a file's only net."""
    starts = {setup.node: as_seen_from(setup.run, setup.steps[0]) for setup in setups}
    by_file = grouped((start.module, start) for start in dict.fromkeys(starts.values()))
    labels: dict[tree.Node, str] = {}
    for in_file in by_file.values():
        for name, in_function in grouped((_function_name(e), e) for e in in_file).items():
            for number, start in enumerate(in_function, 1):
                label = f"_{name}{number}" if len(in_function) > 1 else f"_{name}"
                labels[start] = label if len(in_file) > 1 else ""
    return {node: labels[start] for node, start in starts.items()}


def _function_name(place: tree.Node) -> str:
    function = function_of(place)
    return function.name.strip("_") if isinstance(function, tree.FunctionDef) else "main"


def _if_block(header: str, body: list[str], place: tree.Node) -> list[str]:
    return [header, *indented(body, edits.indent_step(place.module))]
