"""Let a loop over elements work on a NumPy copy, which is made once.

A "form" (`HostForm`) is one mention of an array, with all the code that its value flows into.
`hosts` are the nodes that will hold NumPy values.
"""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Loop
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.assignments import assignments_to
from mxlint.analysis.flow.bindings import Variable, variable_of
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.hazards import first_obstacle
from mxlint.analysis.loops.iterations import runs_of
from mxlint.analysis.program import Program, grouped
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array, Unknown
from mxlint.codemods import edits
from mxlint.codemods.names import label_of
from mxlint.codemods.plan import Plan, planner
from mxlint.findings import Fix, Note
from mxlint.source import tree

from .detect import ElementLoop
from .hazards import Region, only_describes
from .host_elements import HostElements
from .host_forms import HostForm, indexed_by


def loop_on_host(program: Program, found: ElementLoop) -> Fix | Note:
    """Copy the array before the outermost of the nested loops for which a fix is possible."""
    nest = [found.loop]
    for outer in reversed(found.loop.loops[:-1]):
        if outer.activation is not found.loop.activation or program.heat.kind(outer) != "other":
            break
        nest.append(outer)
    for loop in reversed(nest):
        fix = _plan_copy(program, found, loop)
        if isinstance(fix, Fix):
            break
    return fix


@planner("loop over a NumPy copy of the array")
def _plan_copy(plan: Plan, program: Program, found: ElementLoop, loop: Loop) -> None:
    region = loop.node
    if isinstance(region, tree.Generator):
        region = bindings.parent_of(region) or region
    scope = Region(program, region, loop)
    candidates = [HostForm(program, each) for each in _array_mentions(program, scope)]
    forms = _movable_together(candidates, scope)
    access = found.accesses[0].node
    if not any(access in (*each.ends, *each.writes) for each in forms):
        stuck = [e for e in candidates if e.obstacle and syntax.contains(found.loop.node, e.start)]
        if stuck:
            plan.refuse(stuck[0].obstacle, "this needs an MXNet array")
        plan.refuse(access, "the loop also changes this array, or combines it with others")
    forms = _needed_forms(forms)
    hosts = {node for each in forms for node in each.nodes}
    copies: dict[tree.Node, str] = {}
    for group in _by_array(forms):
        array = group[0].start
        plan.account_for(scope.hazards(group, hosts))
        claim = f"{quoted(array)} is one dense MXNet array, with an axis for each index"
        plan.assume_until_run(array, claim, *origins_of(program, array))
        if len(group) == 1 and _is_iterated(array, region) and not group[0].writes:
            plan.replace(array, f"{edits.as_operand(array)}.asnumpy()")
        else:
            name = _copy_before(plan, scope, group)
            copies.update((each.start, name) for each in group)
    HostElements(plan, program, forms, copies).rewrite()
    # Insertions at one offset keep their order, and the loop's last line may end in a new bracket.
    for group in _by_array(forms):
        if any(each.writes for each in group):
            _copy_back(plan, program, scope, group[0].start, copies[group[0].start])
    plan.affects(node for each in forms for node in each.nodes)


def _by_array(forms: list[HostForm]) -> list[list[HostForm]]:
    return list(grouped((_array_key(each.start) or each.start, each) for each in forms).values())


def _array_key(node: tree.Node) -> tuple[Variable, int | None] | None:
    """Identifies an array: its variable, and the position if it is an item like `outputs[0]`."""
    position = None
    match node:
        case tree.Subscript(index=tree.Constant(value=int(number))):
            node, position = node.value, number
    variable = variable_of(node)
    return (variable, position) if variable else None


def _needed_forms(forms: list[HostForm]) -> list[HostForm]:
    """The forms that end in a read or a write, and the other forms that those compute with."""
    found = [each for each in forms if each.ends or each.writes]
    for form in found:
        wanted = {*form.companions, *form.definitions}
        found += [e for e in forms if e not in found and not wanted.isdisjoint(e.nodes)]
    return found


def _array_mentions(program: Program, scope: Region) -> Iterator[tree.Node]:
    """The arrays that the loop iterates over, or that it indexes and never assigns."""
    region = scope.node
    last_found = None
    for node in syntax.walk([region]):
        if last_found and syntax.contains(last_found, node):
            continue
        key = _array_key(node)
        if not (key and indexed_by(node)) and not _is_iterated(node, region):
            continue
        if key is None:
            is_usable = isinstance(node, tree.Call | tree.Subscript | tree.BinOp)
        else:
            named = node.value if isinstance(node, tree.Subscript) else node
            changes = (*assignments_to(program, named), *key[0].binding.definitions)
            is_usable = not any(each in scope.code for each in changes)
        values = program.values_of(node)
        is_array = any(isinstance(each, Array) for each in values)
        is_open = all(isinstance(each, Unknown) and not each.library for each in values)
        is_evident = is_array or (key and is_open and _is_read_directly(program, node))
        if is_usable and values and is_evident and not bindings.is_target(node):
            last_found = node
            yield node


def _is_iterated(node: tree.Node, region: tree.Node) -> bool:
    """Whether the region's own loop goes over the node, also through `zip` or `enumerate`."""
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


def _movable_together(forms: list[HostForm], scope: Region) -> list[HostForm]:
    written = {_variable_of(each) for each in forms if each.writes}
    forms = [each for each in forms if not each.obstacle]
    while True:
        hosts = {node for each in forms for node in each.nodes}
        kept = [
            each
            for group in _by_array(forms)
            if not first_obstacle(scope.hazards(group, hosts))
            for each in group
            if each.fits_with(hosts)
            and not (_variable_of(each) in written and _is_used_otherwise(each, scope.node, hosts))
        ]
        if len(kept) == len(forms):
            return forms
        forms = kept


def _variable_of(form: HostForm) -> Variable | None:
    key = _array_key(form.start)
    return key[0] if key else None


def _is_used_otherwise(form: HostForm, region: tree.Node, hosts: set[tree.Node]) -> bool:
    """Whether the loop also uses the original array, which is stale once the copy is written."""
    variable = _variable_of(form)
    return variable is None or any(
        syntax.contains(region, each) and each not in hosts and not only_describes(each)
        for each in bindings.mentions_of(variable)
    )


def _copy_before(plan: Plan, scope: Region, forms: list[HostForm]) -> str:
    """Insert `x_np = x.asnumpy()` before the loop, use it in the forms, and return its name."""
    array, region, statement = forms[0].start, scope.node, syntax.statement_of(scope.node)
    for outer in bindings.enclosing(region) if statement is not region else ():
        is_apart = isinstance(outer, tree.Lambda | tree.Comprehension | tree.While)
        if is_apart and syntax.contains(statement, outer):
            plan.refuse(outer, "no line fits here")
    position = getattr(getattr(array, "index", None), "value", "")
    name = plan.fresh_name(region, f"{label_of(array)}{position}_np")
    plan.insert_before(statement, [f"{name} = {array.text}.asnumpy()"])
    for form in forms:
        plan.replace(form.start, name)
    return name


def _copy_back(plan: Plan, program: Program, scope: Region, array: tree.Node, name: str) -> None:
    region = scope.node
    plan.require(syntax.statement_of(region) is region, region, "no line fits here")
    is_recorded = any(each.within(knowledge.RECORD) for each in runs_of(program, scope.loop.node))
    plan.require(not is_recorded, region, "the array is written while autograd records")
    for each in syntax.walk(region.children()):
        is_exit = isinstance(each, tree.Return | tree.Yield) or (
            isinstance(each, tree.Simple)
            and each.kind in ("break", "continue")
            and not syntax.contains(region, paths.loop_of(each) or each.module.body[0])
        )
        plan.require(not is_exit, each, "this would skip copying the array back")
    plan.insert_after(region, [f"{array.text}[:] = {name}"])


def remedy_as_code(program: Program, found: ElementLoop) -> str:
    """The finding's advice, written with the program's own variable names."""
    access = found.accesses[0]
    picks = [each for each in syntax.walk([access.node]) if isinstance(each, tree.Subscript)]
    iterable = getattr(found.loop.node, "iter", access.node)
    candidates = [*(pick.value for pick in picks), *syntax.walk([iterable])]
    for node in filter(variable_of, candidates):
        if any(isinstance(each, Array | Unknown) for each in program.values_of(node)):
            copy = f"{label_of(node)}_np"
            advice = f"write `{copy} = {node.text}.asnumpy()` before the loop and use that"
            if access.kind != "sync":
                advice += f", with `{node.text}[:] = {copy}` after it"
            indices = syntax.walk(pick.index for pick in picks)
            if any(isinstance(e, Array) for index in indices for e in program.values_of(index)):
                advice += " (take the indices from a NumPy copy too, as `int`)"
            return advice
    return "call `asnumpy()` once before the loop"
