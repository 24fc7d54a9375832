"""Fetch the parameters only where they are used, and copy them from net to net in memory."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree

from .._shared.delays import delay_hazards
from .._shared.periodic_wait import wait_periodically
from .detect import ParameterCopy, is_private_file, late_fetch_hazards


@planner("copy the parameters only where they are needed")
def avoid_parameter_copy(plan: Plan, program: Program, found: ParameterCopy) -> None:
    loop, statement = found.loop.node, syntax.statement_of(found.event.node)
    if found.load:
        _copy_in_memory(plan, program, found.event, found.load)
        return
    if not isinstance(loop, tree.For | tree.While) or statement not in loop.body:
        plan.refuse(statement, "the copy is not a statement of the loop itself")
    moved = _with_write_back(statement, loop)
    plan.require(
        isinstance(statement, tree.Assign | tree.Expr), statement, "each step's copy is used"
    )
    for each in syntax.walk([getattr(statement, "value", statement)]):
        binding = bindings.binding_of(each)
        changes = (
            [e for e in binding.definitions if not syntax.contains(statement, e)] if binding else []
        )
        varies = any(syntax.contains(loop, e) for e in changes)
        plan.require(not varies, each, f"{quoted(each)} differs from step to step")
    is_bare = (
        isinstance(statement, tree.Assign) or getattr(statement, "value", None) is found.event.node
    )
    plan.require(is_bare, statement, "each step's copy is used")
    targets = syntax.targets(statement)
    reads = [read for target in targets for read in paths.references_reached(target)]
    inner = [e for e in reads if syntax.contains(loop, e) and syntax.statement_of(e) not in moved]
    branches = _rare_branches(plan, program, found, inner)
    for target in targets:
        plan.account_for(delay_hazards(program, loop, target, [*moved, *inner]))
    for branch in branches:
        plan.insert_before(branch, _lines(moved[:1], branch))
    for each in moved:
        plan.delete(each)
    if not _waits_anyway(program, found):
        wait_periodically(plan, program, loop)
    if len(inner) < len(reads) or not inner:
        is_endless = isinstance(loop, tree.While) and paths.is_endless(loop)
        plan.require(not is_endless or any(paths.jumps_of(loop)), loop, "this loop never ends")
        plan.insert_after(loop, _lines(moved, loop))
    if targets:
        plan.account_for(late_fetch_hazards(program, found, moved))
        plan.assume_until_run(statement, "the parameters do not change between here and their use")
        plan.affects(each.node for target in targets for each in uses_of(program, target))
    else:
        plan.assume(statement, "nothing needs this file before the loop has ended")
    if moved[1:]:
        plan.assume(moved[1], "the devices need not be given the same parameters in every step")


def _with_write_back(statement: tree.Node, loop: tree.For | tree.While) -> list[tree.Node]:
    """`module.set_params(*fetched)` right after `module.get_params()` goes where that goes."""
    following = loop.body[loop.body.index(statement) + 1 :][:1]
    match statement, following:
        case tree.Assign(value=tree.Call(func=tree.Attribute(value=source))), [
            tree.Expr(value=tree.Call(func=tree.Attribute(value=module, attr="set_params")))
        ] if syntax.is_same_code(source, module):
            return [statement, *following]
    return [statement]


def _lines(statements: list[tree.Node], anchor: tree.Node) -> list[str]:
    shift = len(edits.indent_of(statements[0])) - len(edits.indent_of(anchor))
    return [edits.dedent(each.text, shift) for each in statements]


def _rare_branches(
    plan: Plan, program: Program, found: ParameterCopy, reads: list[tree.Name]
) -> list[tree.Node]:
    """The first statement that needs the parameters, in each branch that does."""
    first: list[tree.Node] = []
    for read in sorted(reads, key=lambda each: each.start):
        frames = [each.frame for each in program.evaluations_of(read)]
        is_rare = not any(found.loop in program.heat.each_round(each) for each in frames)
        plan.require(is_rare, read, "every step uses the parameters here")
        places = [each for each in syntax.placements(read) if each[0].start > found.loop.node.start]
        plan.require(len(places) > 1, read, "this test uses the parameters")
        statement, block = places[-2]
        first += [] if any(each in block for each in first) else [statement]
    return first


def _waits_anyway(program: Program, found: ParameterCopy) -> bool:
    syncs = (each for each in program.inside(found.loop) if each.kind == "sync")
    return any(each is not found.event for each in syncs)


def _copy_in_memory(plan: Plan, program: Program, save: Event, load: Event) -> None:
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
    nets = []
    for each in (save, load):
        match each.node:
            case tree.Call(func=tree.Attribute(value=net)):
                nets.append(f"{edits.as_operand(net)}.collect_params().values()")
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
    if not is_private_file(program, save, load):
        plan.assume(saving, "nothing else reads this file")
