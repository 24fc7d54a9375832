"""Let a loop over elements work on a NumPy copy, which is made once."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Loop
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.arrays import rank_of
from mxlint.analysis.flow.assignments import assignments_to
from mxlint.analysis.flow.bindings import Variable, variable_of
from mxlint.analysis.flow.writes import writes_during
from mxlint.analysis.program import Program, grouped
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array, Unknown
from mxlint.analysis.waiting import arrays
from mxlint.analysis.waiting.element_loops import ElementLoop
from mxlint.analysis.waiting.host_forms import Change, HostForm
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan, planner
from mxlint.codemods.waiting.splicing import dot_of, is_one_line, label_of
from mxlint.findings import Fix, Note
from mxlint.source import tree


def loop_on_host(program: Program, found: ElementLoop) -> Fix | Note:
    """The copy is made before as many of the nested loops as possible."""
    nest = [found.loop]
    for outer in reversed(found.loop.loops[:-1]):
        if outer.activation is not found.loop.activation or program.heat.kind(outer) != "other":
            break
        nest.append(outer)
    for loop in reversed(nest):
        fix = _plan(program, found, loop)
        if isinstance(fix, Fix):
            break
    return fix


@planner("loop over a NumPy copy of the array")
def _plan(plan: Plan, program: Program, found: ElementLoop, loop: Loop) -> None:
    region = loop.node
    if isinstance(region, tree.Generator):
        region = bindings.parent_of(region) or region
    candidates = [HostForm(program, each) for each in _array_mentions(program, region)]
    forms = _consistent(program, candidates, region, loop)
    access = found.accesses[0].node
    if not any(access in (*each.ends, *each.writes) for each in forms):
        stuck = [e for e in candidates if e.obstacle and syntax.contains(found.loop.node, e.start)]
        if stuck:
            plan.refuse(stuck[0].obstacle, "this needs an MXNet array")
        plan.refuse(access, "the loop also changes this array, or combines it with others")
    forms = _needed(forms)
    for key, group in grouped((_key_of(each.start), each) for each in forms).items():
        if key is None or (len(group) == 1 and _is_iterated(group[0].start, region)):
            for each in group:
                plan.replace(each.start, f"{edits.as_operand(each.start)}.asnumpy()")
                _assume_array(plan, program, each.start)
        else:
            _copy_before(plan, program, region, loop, group)
    for change in dict.fromkeys(change for each in forms for change in each.changes):
        _apply(plan, program, change)
    plan.assume(region, "NumPy's arithmetic, which may differ in the last digits, will do")


def _key_of(node: tree.Node) -> tuple[Variable, int | None] | None:
    """A variable, or one fixed item of it such as `outputs[0]`, which may be a tuple's."""
    match node:
        case tree.Subscript(index=tree.Constant(value=int(position))):
            variable = variable_of(node.value)
            return variable and (variable, position)
    variable = variable_of(node)
    return variable and (variable, None)


def _needed(forms: list[HostForm]) -> list[HostForm]:
    """Those that are read or written, and those that these compute with."""
    found = [each for each in forms if each.ends or each.writes]
    for form in found:
        wanted = {*form.companions, *form.definitions}
        found += [e for e in forms if e not in found and not wanted.isdisjoint(e.nodes)]
    return found


def _array_mentions(program: Program, region: tree.Node) -> Iterator[tree.Node]:
    """The arrays from before the loop that it indexes, and those that it iterates over."""
    taken = tree.Node(region.module, 0, 0)
    for node in syntax.walk([region]):
        if syntax.contains(taken, node):
            continue
        outer, key = bindings.parent_of(node), _key_of(node)
        is_indexed = isinstance(outer, tree.Subscript) and node is outer.value
        if not (is_indexed and key) and not _is_iterated(node, region):
            continue
        if key is None:
            is_usable = isinstance(node, tree.Call | tree.Subscript | tree.BinOp)
        else:
            named = node.value if isinstance(node, tree.Subscript) else node
            changes = (*assignments_to(program, named), *key[0].binding.definitions)
            is_usable = not any(syntax.contains(region, each) for each in changes)
        values = program.values_of(node)
        is_array = any(isinstance(each, Array) for each in values)
        is_open = all(isinstance(each, Unknown) and not each.library for each in values)
        is_evident = is_array or (key and is_open and _is_read_directly(program, node))
        if is_usable and values and is_evident and not bindings.is_target(node):
            taken = node
            yield node


def _is_iterated(node: tree.Node, region: tree.Node) -> bool:
    """Whether the region's own loop goes over it, also through `zip` or `enumerate`."""
    header = region.generators[0] if isinstance(region, tree.Comprehension) else region
    iterable = getattr(header, "iter", None)
    if isinstance(iterable, tree.Call) and bindings.is_builtin(iterable.func, "zip", "enumerate"):
        return any(each.value is node for each in iterable.args)
    return node is iterable


def _is_read_directly(program: Program, mention: tree.Node) -> bool:
    """Whether a value of unknown type has elements on which an MXNet read is called."""
    form = HostForm(program, mention)
    is_computed = any(isinstance(each, tree.BinOp | tree.Compare) for each in form.nodes)
    is_read = any(each.kind == "read" for each in form.changes)
    return is_read and not is_computed


def _consistent(
    program: Program, forms: list[HostForm], region: tree.Node, loop: Loop
) -> list[HostForm]:
    """The largest set of mentions that can move to the host together."""
    written = {_holder(each) for each in forms if each.writes}
    forms = [each for each in forms if not each.obstacle]
    while True:
        hosts = {node for each in forms for node in each.nodes}
        kept = [
            each
            for each in forms
            if each.fits_with(hosts)
            and not _is_changed_otherwise(program, each.start, loop, hosts)
            and not (_holder(each) in written and _is_used_otherwise(each, region, hosts))
        ]
        if len(kept) == len(forms):
            return forms
        forms = kept


def _holder(form: HostForm) -> Variable | None:
    key = _key_of(form.start)
    return key[0] if key else None


def _is_changed_otherwise(
    program: Program, mention: tree.Node, loop: Loop, hosts: set[tree.Node]
) -> bool:
    return any(
        each.is_obstacle
        and each.node is not mention
        and each.node not in hosts
        and getattr(each.node, "target", None) not in hosts
        for each in writes_during(program, mention, loop)
    )


def _is_used_otherwise(form: HostForm, region: tree.Node, hosts: set[tree.Node]) -> bool:
    """While the copy is written, the array itself is out of date."""
    variable = _holder(form)
    return variable is None or any(
        syntax.contains(region, each) and each not in hosts and not _only_describes(each)
        for each in bindings.mentions_of(variable)
    )


def _only_describes(mention: tree.Node) -> bool:
    outer = bindings.parent_of(mention)
    if isinstance(outer, tree.Argument):
        return bindings.is_builtin(getattr(bindings.parent_of(outer), "func", outer), "len")
    return isinstance(outer, tree.Attribute) and outer.attr in knowledge.ARRAY_PROPERTIES


def _assume_array(plan: Plan, program: Program, mention: tree.Node) -> None:
    values = program.values_of(mention)
    if not all(isinstance(each, Array) and not arrays.is_guessed(each) for each in values):
        plan.assume(mention, f"{quoted(mention)} is one MXNet array, not a list of them")


def _copy_before(
    plan: Plan, program: Program, region: tree.Node, loop: Loop, forms: list[HostForm]
) -> None:
    array, statement = forms[0].start, syntax.statement_of(region)
    for outer in bindings.enclosing(region) if statement is not region else ():
        is_apart = isinstance(outer, tree.Lambda | tree.Comprehension | tree.While)
        plan.require(
            not is_apart or not syntax.contains(statement, outer), outer, "no line fits here"
        )
    position = getattr(getattr(array, "index", None), "value", "")
    name = plan.fresh_name(region, f"{label_of(array)}{position}_np")
    _assume_array(plan, program, array)
    plan.assume(array, f"no other code uses or changes {quoted(array)} during the loop")
    plan.insert_before(statement, [f"{name} = {array.text}.asnumpy()"])
    for form in forms:
        plan.replace(form.start, name)
    if any(each.writes for each in forms):
        assert isinstance(region, tree.For | tree.While)
        is_recorded = loop.within(knowledge.RECORD) is not None
        plan.require(not is_recorded, region, "the array is written while autograd records")
        for each in syntax.walk([*region.body, *region.orelse]):
            is_exit = isinstance(each, tree.Return | tree.Yield) or (
                isinstance(each, tree.Simple)
                and each.kind in ("break", "continue")
                and not syntax.contains(region, paths.loop_of(each) or each.module.body[0])
            )
            plan.require(not is_exit, each, "this would skip copying the array back")
        plan.insert_after(region, [f"{array.text}[:] = {name}"])


def _apply(plan: Plan, program: Program, change: Change) -> None:
    call = change.node
    if not isinstance(call, tree.Call):
        plan.add(edits.insert(call.module, call.start, "int("))
        plan.add(edits.insert(call.module, call.end, ")"))
        plan.assume(call, f"{quoted(call)} is a single number")
    elif change.kind == "operator":
        name = program.events_at(call)[0].short_name
        plan.replace(call.func, plan.spell(call, f"numpy.{name}"))
    elif change.kind == "unwrap":
        data = call.args[0]
        is_bracketed = not is_one_line(data)
        plan.replace_span(call, call.start, data.start, "(" if is_bracketed else "")
        plan.replace_span(call, data.end, call.end, ")" if is_bracketed else "")
    else:
        assert isinstance(call.func, tree.Attribute)
        end, text = _without_read(plan, program, call, call.func)
        plan.replace_span(call, dot_of(call.func), end, text)


def _without_read(
    plan: Plan, program: Program, call: tree.Call, method: tree.Attribute
) -> tuple[int, str]:
    """An element of an `mx.nd` array has the shape (1,), and a row of one number reads the same."""
    rank = rank_of(program, method.value)
    is_element = rank == 0
    outer = bindings.parent_of(call)
    if method.attr == "asscalar":
        caller = bindings.parent_of(outer) if isinstance(outer, tree.Argument) else None
        if is_element or bindings.is_builtin(getattr(caller, "func", call), "int", "float"):
            return call.end, ""
        plan.assume(call, "a Python number may stand in for NumPy's scalar")
        return call.end, ".item()"
    is_first = isinstance(outer, tree.Subscript) and getattr(outer.index, "value", None) == 0
    if outer and is_first and is_element:
        return outer.end, ""
    if is_first and rank is None:
        return call.end, ".flat"
    if rank is None:
        plan.assume(call, f"{quoted(method.value)} is a row, not a single element")
    is_nd = not any(arrays.is_numpy_style(program, e) for e in program.values_of(method.value))
    return call.end, ".reshape(1)" if is_element and is_nd else ""


def remedy_as_code(program: Program, found: ElementLoop) -> str:
    """The remedy in the program's own names, for the help."""
    access = found.accesses[0]
    indexed = (each for each in syntax.walk([access.node]) if isinstance(each, tree.Subscript))
    iterable = getattr(found.loop.node, "iter", access.node)
    named = [*(each.value for each in indexed), *syntax.walk([iterable])]
    for node in filter(variable_of, named):
        if any(isinstance(each, Array | Unknown) for each in program.values_of(node)):
            copy = f"{label_of(node)}_np"
            advice = f"write `{copy} = {node.text}.asnumpy()` before the loop and use that"
            back = f", with `{node.text}[:] = {copy}` after it"
            advice += "" if access.kind == "sync" else back
            indices = [e.index for e in syntax.walk([access.node]) if isinstance(e, tree.Subscript)]
            values = (e for each in syntax.walk(indices) for e in program.values_of(each))
            if any(isinstance(each, Array) for each in values):
                advice += " (take the indices from a NumPy copy too, as `int`)"
            return advice
    return "call `asnumpy()` once before the loop"
