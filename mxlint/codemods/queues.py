"""Set arrays aside in a list in each round, and read several rounds' worth after one wait."""

from __future__ import annotations

import re

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.program import Program
from mxlint.codemods import edits
from mxlint.codemods.deferral import Deferral, mentions, own_parts, within
from mxlint.codemods.periodic_wait import ROUNDS, WHY, innermost_loop
from mxlint.codemods.plan import NoFixError
from mxlint.codemods.replay import Replay, is_pure
from mxlint.findings import Edit, Fix
from mxlint.source import tree

_DEVICES = 4
"""A guess at the rounds of an inner loop, which adds that many entries to a queue each step."""


def read_late(program: Program, loop: Loop, syncs: list[Event], title: str) -> Fix:
    deferral = Deferral(program, loop, syncs)
    node = deferral.loop
    queues = _queues(deferral, "inner_pending" if deferral.is_inner else "pending")
    step = edits.indent_step(node.module)
    flush = [line for name, replay in queues.items() for line in _reading(name, replay, step)]
    resets = [f"{name} = []" for name in queues]
    changes = [edits.insert_before(node, resets)]
    for name, replay in queues.items():
        changes += _setting_aside(name, replay)

    is_nested = any(innermost_loop(each) is not node for each in deferral.late)
    limit = ROUNDS * (_DEVICES if is_nested else 1)
    is_full = " or ".join(f"len({name}) >= {limit}" for name in queues)
    readers = _first_readers(deferral)
    last = _end_of_work(deferral)
    body = [step + line for line in (*flush, *resets)]
    if logging := _logging_branch(deferral, last):
        readers = [each for each in readers if not syntax.contains(logging, each)]
        test = (
            f"({logging.test.text})" if isinstance(logging.test, tree.BoolOp) else logging.test.text
        )
        changes.append(edits.insert_after(last, [f"if {is_full} or {test}:", *body]))
    else:
        changes.append(edits.insert_after(last, [f"if {is_full}:  {WHY}", *body]))
    changes += [edits.insert_before(reader, [*flush, *resets]) for reader in readers]
    if _can_end(node):
        changes.append(edits.insert_after(node, flush))
    return Fix(title, tuple(_innermost_first(changes)), tuple(deferral.assumptions))


def _innermost_first(changes: list[Edit]) -> list[Edit]:
    """Insertions at the end of one line must close the inner blocks first."""
    return sorted(changes, key=lambda edit: len(edit.text.lstrip()) - len(edit.text))


def _queues(deferral: Deferral, stem: str) -> dict[str, Replay]:
    """Statements that always run together share a queue."""
    groups: list[list[list[tree.Node]]] = []
    for statement in deferral.late:
        if not groups or not _run_together(deferral, groups[-1][-1][-1], statement):
            groups.append([[statement]])
        elif _can_wait_for(groups[-1][-1], statement):
            groups[-1][-1].append(statement)
        else:
            groups[-1].append([statement])
    queues: dict[str, Replay] = {}
    written: set[str] = set()
    for runs in groups:
        results = deferral.results_in(*(statement for run in runs for statement in run))
        if shared := sorted(written.intersection(results)):
            raise NoFixError(runs[0][0], f"`{shared[0]}` is also used in another branch or loop")
        written.update(results)
        replay = Replay(deferral, runs)
        if not replay.names:
            raise NoFixError(runs[0][0], "this has to follow the read in every round")
        suffix = "_" + results[0].rpartition(".")[2].strip("_") if groups[1:] else ""
        queues[edits.fresh_name(deferral.loop.module, stem + suffix, list(queues))] = replay
    return queues


def _run_together(deferral: Deferral, first: tree.Node, second: tree.Node) -> bool:
    """Whether one runs exactly when the other does, with no reader between them."""
    homes = [
        next((each for each in syntax.ancestors(node) if not isinstance(each, tree.With)), None)
        for node in (first, second)
    ]
    home = homes[0]
    if home is None or home is not homes[1]:
        return False
    between = [
        each
        for each in syntax.statements(deferral.loop.body)
        if first.end <= each.start < second.start
    ]
    is_split = any(first.start < block[0].start <= second.start for block in syntax.blocks(home))
    return not is_split and not any(
        isinstance(each, tree.Return) or _is_jump(each) or each in deferral.readers
        for each in between
    )


def _is_jump(statement: tree.Node) -> bool:
    return isinstance(statement, tree.Simple) and statement.kind in ("break", "continue")


def _can_wait_for(group: list[tree.Node], statement: tree.Node) -> bool:
    """Whether nothing between changes what the group's statements take."""
    block = syntax.placements(statement)[0][1]
    if group[-1] not in block:
        return False
    between = block[block.index(group[-1]) + 1 : block.index(statement)]
    return all(
        isinstance(each, tree.Assign | tree.AugAssign)
        and all(
            isinstance(t, tree.Name) and not mentions(t.id, *group) for t in syntax.targets(each)
        )
        and all(is_pure(call) for call in syntax.walk([each]) if isinstance(call, tree.Call))
        for each in between
    )


def _setting_aside(name: str, replay: Replay) -> list[Edit]:
    """The last statement becomes the `append`; earlier runs hand it their arrays by name."""
    changes: list[Edit] = []
    entry: list[str] = []
    for run, saved in zip(replay.runs, replay.saved, strict=True):
        *earlier, last = run
        if run is replay.runs[-1]:
            lines = [_append(name, [*entry, *saved], edits.indent_of(last))]
        else:
            lines = [f"{variable} = {_as_value(text)}" for text, variable in saved.items()]
            entry += saved.values()
        text = f"\n{edits.indent_of(last)}".join(lines or ["pass"])
        is_needed = lines or all(each in run for each in syntax.placements(last)[0][1])
        changes += map(edits.delete, earlier)
        changes.append(edits.replace(last, text) if is_needed else edits.delete(last))
    return changes


def _as_value(expression: str) -> str:
    return f"({expression})" if "\n" in expression else expression


def _append(name: str, entry: list[str], indent: str) -> str:
    if len(entry) == 1:
        return f"{name}.append({entry[0]})"
    opening = f"{name}.append(("
    line = f"{opening}{', '.join(entry)}))"
    if edits.fits(indent + line):
        return line
    return opening + f",\n{indent}{' ' * len(opening)}".join(entry) + "))"


def _reading(name: str, replay: Replay, step: str) -> list[str]:
    header = f"for {', '.join(replay.names)} in {name}:"
    return [header, *(step + line for line in replay.lines)]


def _end_of_work(deferral: Deferral) -> tree.Node:
    """The statement after which to wait: as late as possible, so that the whole step is queued."""
    body = deferral.loop.body
    last = within(deferral.loop, deferral.late[-1])[-1][0]
    for statement in body[body.index(last) + 1 :]:
        if isinstance(statement, tree.If | tree.Return | tree.Simple) or any(
            _is_jump(each) or each in deferral.readers for each in syntax.statements([statement])
        ):
            break
        last = statement if edits.has_own_lines(statement) else last
    return last


def _first_readers(deferral: Deferral) -> list[tree.Node]:
    """The readers that no other has caught up for."""
    first: list[tree.Node] = []
    for reader in sorted(deferral.readers, key=lambda each: each.start):
        blocks = [block for _, block in within(deferral.loop, reader)]
        if not any(
            any(earlier in block for block in blocks)
            and not any(earlier.start < each.start < reader.start for each in deferral.late)
            for earlier in first
        ):
            first.append(reader)
    return first


def _logging_branch(deferral: Deferral, last: tree.Node) -> tree.If | None:
    """A later `if step % n == 0` with the readers: the periodic read can serve it too."""
    body = deferral.loop.body
    following = body[body.index(last) + 1 :]
    for position, statement in enumerate(following):
        if not any(syntax.contains(statement, each) for each in deferral.readers):
            continue
        if not isinstance(statement, tree.If) or statement.orelse:
            return None
        parts = list(syntax.walk([statement.test]))
        is_pure = not any(isinstance(p, tree.Call | tree.NamedExpr | tree.IfExp) for p in parts)
        is_short = "\n" not in statement.test.text and "%" in statement.test.text
        is_settled = not any(
            mentions(target.text, statement.test)
            for each in syntax.statements(following[:position])
            for target in syntax.targets(each)
        )
        is_local = not position or not re.search(r"\bself\.", statement.test.text)
        is_unread = not deferral.results_in(*own_parts(statement))
        return statement if is_pure and is_short and is_settled and is_local and is_unread else None
    return None


def _can_end(loop: tree.For | tree.While) -> bool:
    if not isinstance(loop, tree.While) or loop.test.text not in ("True", "1"):
        return True
    jumps = (each for each in syntax.statements(loop.body) if isinstance(each, tree.Simple))
    return any(each.kind == "break" and innermost_loop(each) is loop for each in jumps)
