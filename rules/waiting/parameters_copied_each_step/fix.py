"""Fetch the parameters only where they are used, and copy them from net to net in memory."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings, order, paths
from mxlint.analysis.flow.aliases import rows_of, view_uses
from mxlint.analysis.flow.callees import only_shows
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.reach import code_run_by, is_opaque
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.hot import receiver_of
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array, Items, Table, objects
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge.loading import TEMPORARY_FOLDERS
from mxlint.knowledge.symbolic import READS_MODULE
from mxlint.source import tree

from .._shared.delays import delay_hazards, may_end
from .._shared.host_values import runs_in_every_iteration
from .._shared.periodic_wait import wait_periodically
from .detect import ParameterCopy


@planner("copy the parameters only where they are needed")
def avoid_parameter_copy(plan: Plan, program: Program, found: ParameterCopy) -> None:
    loop, statement = found.loop.node, syntax.statement_of(found.event.node)
    if found.load:
        _copy_in_memory(plan, program, found.event, found.load)
        return
    if not isinstance(loop, tree.For | tree.While) or statement not in loop.body:
        plan.refuse(statement, "the copy is not a statement of the loop itself")
    moved = _with_write_back(statement, loop)
    if not isinstance(statement, tree.Assign | tree.Expr):
        plan.refuse(statement, "each step's copy is used")
    for node in syntax.walk([statement.value]):
        binding = bindings.binding_of(node)
        for definition in binding.definitions if binding else ():
            if syntax.contains(loop, definition) and not syntax.contains(statement, definition):
                plan.refuse(node, f"{quoted(node)} differs from step to step")
    is_bare = isinstance(statement, tree.Assign) or statement.value is found.event.node
    plan.require(is_bare, statement, "each step's copy is used")
    targets = syntax.targets(statement)
    reads = [read for target in targets for read in paths.references_reached(target)]
    in_loop = [e for e in reads if syntax.contains(loop, e) and syntax.statement_of(e) not in moved]
    branches = _first_uses(plan, program, found, in_loop)
    for target in targets:
        plan.account_for(delay_hazards(program, loop, target, [*moved, *in_loop]))
    for branch in branches:
        plan.insert_before(branch, _reindented(moved[:1], branch))
    for each in moved:
        plan.delete(each)
    if not any(e.kind == "sync" and e is not found.event for e in program.inside(found.loop)):
        wait_periodically(plan, program, loop)
    if len(in_loop) < len(reads) or not in_loop:
        plan.require(may_end(loop), loop, "this loop never ends")
        plan.insert_after(loop, _reindented(moved, loop))
    if targets:
        plan.account_for(_late_fetch_hazards(program, found, moved))
        plan.assume_until_run(statement, "the parameters do not change between here and their use")
        plan.affects(each.node for target in targets for each in uses_of(program, target))
    else:
        plan.assume(statement, "nothing needs this file before the loop has ended")
    if moved[1:]:
        plan.assume(moved[1], "the devices need not be given the same parameters in every step")


def _with_write_back(statement: tree.Node, loop: tree.For | tree.While) -> list[tree.Node]:
    """The statement, and a `module.set_params(...)` right after it, which must move with it."""
    following = loop.body[loop.body.index(statement) + 1 :][:1]
    match statement, following:
        case tree.Assign(value=tree.Call(func=tree.Attribute(value=source))), [
            tree.Expr(value=tree.Call(func=tree.Attribute(value=module, attr="set_params")))
        ] if syntax.is_same_code(source, module):
            return [statement, *following]
    return [statement]


def _reindented(statements: list[tree.Node], anchor: tree.Node) -> list[str]:
    shift = len(edits.indent_of(statements[0])) - len(edits.indent_of(anchor))
    return [edits.dedent(each.text, shift) for each in statements]


def _first_uses(
    plan: Plan, program: Program, found: ParameterCopy, reads: list[tree.Name]
) -> list[tree.Node]:
    """The first statement that needs the parameters, in each branch of the loop that does."""
    first: list[tree.Node] = []
    for read in sorted(reads, key=lambda each: each.start):
        is_rare = not runs_in_every_iteration(program, read, found.loop)
        plan.require(is_rare, read, "every step uses the parameters here")
        places = [each for each in syntax.placements(read) if each[0].start > found.loop.node.start]
        plan.require(len(places) > 1, read, "this test uses the parameters")
        statement, block = places[-2]
        first += [] if any(each in block for each in first) else [statement]
    return first


def _copy_in_memory(plan: Plan, program: Program, save: Event, load: Event) -> None:
    """Replace a save and the load right after it by a loop that calls `set_data`."""
    saving, loading = (syntax.statement_of(each.node) for each in (save, load))
    block = syntax.placements(saving)[0][1]
    is_next = block[block.index(saving) + 1 :][:1] == [loading] and isinstance(loading, tree.Expr)
    plan.require(is_next, loading, "other code runs between the save and the load")
    is_bare = getattr(saving, "value", None) is save.node
    plan.require(is_bare, saving, "the save is part of a larger expression")
    if save.receiver is load.receiver:
        plan.delete(loading)
        plan.assume(loading, "no other program changes the file between the save and the load")
        return
    is_plain = set(load.args.keywords) <= {"ctx", "device", "filename"}
    plan.require(is_plain and len(load.args.positional) < 3, loading, "the load has options")
    owners = (edits.as_operand(receiver_of(each)) for each in (save, load))
    nets = [f"{owner}.collect_params().values()" for owner in owners]
    source, copy = plan.fresh_name(saving, "source"), plan.fresh_name(saving, "destination")
    indent, header = edits.indent_of(saving), f"for {source}, {copy} in zip("
    separator = ", "
    if not edits.fits(f"{indent}{header}{separator.join(nets)}):"):
        separator = f",\n{indent}{' ' * len(header)}"
    body = f"{indent}{edits.indent_step(saving.module)}{copy}.set_data({source}.list_data()[0])"
    plan.require(edits.has_own_lines(saving), saving, "this statement shares its line")
    plan.replace(saving, f"{header}{separator.join(nets)}):\n{body}")
    plan.delete(loading)
    makers = (each.receiver.origin for each in (save, load))
    claim = "both nets are built and initialized alike"
    plan.assume_until_run(saving, claim, *(each.node for each in makers if each))
    if not _is_private_file(program, save, load):
        plan.assume(saving, "nothing else reads this file")


def _late_fetch_hazards(
    program: Program, found: ParameterCopy, moved: list[tree.Node]
) -> Iterator[Hazard]:
    """Why fetching the parameters where they are used may give other values than before."""
    loop, fetch = found.loop.node, moved[0]
    assert isinstance(loop, tree.For | tree.While)
    for jump in paths.jumps_of(loop):
        if jump.start < fetch.start:
            yield hazard(jump, "doubt", "skips no change of the parameters")
    later = [each for each in loop.body if each.start > fetch.start and each not in moved]
    header = loop.test if isinstance(loop, tree.While) else loop.iter
    repeated = [header] if isinstance(loop, tree.While) or program.calls_at(header) else []
    for node in code_run_by(program, [*later, *repeated, *loop.orelse]):
        if _may_change_parameters(program, node):
            yield hazard(node, "doubt", "does not change the parameters")
    for target in syntax.targets(fetch):
        reads = paths.references_reached(target)
        earlier = (each for read in reads for each in paths.definitions_reaching(read))
        if any(each is not target for each in earlier):
            yield hazard(target, "doubt", "may be assigned even if the loop has no iterations")
    # A Module hands out the same dictionaries each time, and fills them anew.
    for other in program.find("method", "get_params"):
        uses = view_uses(program, [other.node]) if other.node is not found.event.node else []
        if any(order.runs_during(program, e.site, found.loop) is not False for e in uses):
            yield hazard(other, "doubt", "need not be brought up to date in every step")


def _may_change_parameters(program: Program, node: tree.Node) -> bool:
    """False for code that only reads, computes, prints, or changes Python's own containers."""
    if isinstance(node, tree.Call) and not program.calls_at(node):
        events, rows = program.events_at(node), rows_of(program, node)
        if events and all(_only_reports(each) for each in events):
            return False
        return not rows or any(row.writes or row.effect == "state" for row in rows)
    is_augmented = isinstance(bindings.parent_of(node), tree.AugAssign)
    if bindings.is_target(node) and (is_augmented or isinstance(node, tree.Subscript)):
        written = node.value if isinstance(node, tree.Subscript) else node
        return any(isinstance(each, Array) for each in program.values_of(written))
    return is_opaque(program, node)


def _only_reports(event: Event) -> bool:
    owner = event.receiver
    is_bookkeeping = isinstance(owner, Items | Table) or bool(objects(owner, "metric"))
    is_read = event.kind == "sync" and event.name != "clip_global_norm"
    return is_bookkeeping or is_read or only_shows(event) or event.name in READS_MODULE


def _is_private_file(program: Program, save: Event, load: Event) -> bool:
    """Whether the file is in a temporary folder, and only the save and the load get its path."""
    name = syntax.argument(save.node, 0, "filename")
    joins = origins_of(program, name.value) if name else []
    folders: list[tree.Node] = []
    for join in joins:
        is_shared = any(use.site not in (save.node, load.node) for use in uses_of(program, join))
        if is_shared or not _is_call_of(program, join, {"os.path.join"}):
            return False
        if first := syntax.argument(join, 0):
            folders += origins_of(program, first.value)
    for folder in folders:
        item = bindings.parent_of(folder)
        maker = item.value if isinstance(item, tree.WithItem) else folder
        is_shared = any(use.site not in joins for use in uses_of(program, folder))
        if is_shared or not _is_call_of(program, maker, TEMPORARY_FOLDERS):
            return False
    return bool(folders)


def _is_call_of(program: Program, node: tree.Node, names: frozenset[str] | set[str]) -> bool:
    events = program.events_at(node)
    return bool(events) and all(each.called in names for each in events)
