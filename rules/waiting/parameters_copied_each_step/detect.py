"""Whether a file of parameters is only a way from one net to another."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Guard, Loop
from mxlint.analysis.flow import bindings, order, paths
from mxlint.analysis.flow.aliases import rows_of, view_uses
from mxlint.analysis.flow.callees import only_shows
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.reach import code_run_by, is_opaque
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loops.heat import feeders, is_switched_off
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Items, Table, Unknown, Value, constant, objects
from mxlint.knowledge.loading import LOADS_WEIGHTS, SAVES_WEIGHTS, TEMPORARY_FOLDERS
from mxlint.knowledge.symbolic import READS_MODULE
from mxlint.knowledge.training import BACKWARD_PASSES
from mxlint.source import tree

from .._shared.syncs import reads_all_parameters


class ParameterCopy(NamedTuple):
    event: Event
    loop: Loop
    load: Event | None
    """Where the same step reads the saved file again."""


def parameter_copies(program: Program) -> Iterator[ParameterCopy]:
    reads = filter(reads_all_parameters, program.find("sync", "asnumpy"))
    for event in (*program.find("method", "get_params", *SAVES_WEIGHTS), *reads):
        loop, owner = program.hot(event), event.receiver
        if not isinstance(loop, Loop) or program.heat.kind(loop) != "training":
            continue
        is_ours = event.kind == "sync" or getattr(owner, "kind", "") in ("module", "block")
        # A branch whose test is not understood is most likely "if this is the best so far".
        guards = [each for each in event.frame.chain(loop) if isinstance(each, Guard)]
        is_conditional = any(
            each.body and (each.test.sources or is_switched_off(each)) for each in guards
        )
        if is_conditional or not (is_ours or _is_trained(program, owner, loop)):
            continue
        load = _load_after(program, event, loop) if event.name in SAVES_WEIGHTS else None
        # Without batches, a step is an epoch, and a checkpoint for each is intended.
        if load or feeders(loop) or loop.loops[:-1]:
            yield ParameterCopy(event, loop, load)


def _is_trained(program: Program, owner: Value, loop: Loop) -> bool:
    """Whether an object that was passed in is used like a Module."""
    steps = (each for each in program.inside(loop) if each.called in BACKWARD_PASSES)
    return (
        isinstance(owner, Unknown) and not owner.library and any(e.receiver is owner for e in steps)
    )


def _load_after(program: Program, save: Event, loop: Loop) -> Event | None:
    path = save.args.get(0, "filename", "fname")
    for event in program.inside(loop):
        if event.index > save.index and event.kind == "method" and event.name in LOADS_WEIGHTS:
            other = event.args.get(0, "filename", "fname")
            if other is path or constant(other) == constant(path) is not ...:
                return event
    return None


def late_fetch_hazards(
    program: Program, found: ParameterCopy, moved: list[tree.Node]
) -> Iterator[Hazard]:
    """Why the parameters may be others where they are used than where they were fetched."""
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
    """Reading, computing and showing do not. Python's own containers may change."""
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


def is_private_file(program: Program, save: Event, load: Event) -> bool:
    """Whether it lies in a temporary folder, and nothing but these two calls gets to know it."""
    name = syntax.argument(save.node, 0, "filename")
    paths = origins_of(program, name.value) if name else []
    if not paths or not all(_calls(program, each, {"os.path.join"}) for each in paths):
        return False
    if any(e.site not in (save.node, load.node) for p in paths for e in uses_of(program, p)):
        return False
    given = filter(None, (syntax.argument(each, 0) for each in paths))
    folders = [folder for each in given for folder in origins_of(program, each.value)]
    return bool(folders) and all(
        _is_temporary(program, folder) and all(e.site in paths for e in uses_of(program, folder))
        for folder in folders
    )


def _is_temporary(program: Program, folder: tree.Node) -> bool:
    item = bindings.parent_of(folder)
    maker = item.value if isinstance(item, tree.WithItem) else folder
    return _calls(program, maker, TEMPORARY_FOLDERS)


def _calls(program: Program, node: tree.Node, names: frozenset[str] | set[str]) -> bool:
    events = program.events_at(node)
    return bool(events) and all(each.called in names for each in events)
