"""When code can run: after a given event, during a loop, or at times that are not known."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mxlint.analysis import syntax
from mxlint.analysis.closure import reachable
from mxlint.analysis.events import Event, Frame
from mxlint.analysis.flow import paths
from mxlint.analysis.flow.bindings import FunctionNode, enclosing, function_of
from mxlint.analysis.flow.uses import is_dead, unseen_caller
from mxlint.analysis.program import Program, once_per_subject
from mxlint.analysis.values import Value
from mxlint.source import tree


def may_follow(event: Event, earlier: Iterable[Event], subject: Value | None = None) -> bool:
    """Whether the event can happen after one of `earlier`, to the same instance of `subject`.

    The subject defaults to the event's receiver. A loop that makes the subject has a new instance
    in each iteration, so its later iterations do not count.
    """
    made = (subject or event.receiver).origin
    return any(_follows(event.frame, event.index, each, made) for each in earlier)


def is_seen_after(event: Event, earlier: Iterable[Event], subject: Value) -> bool:
    """Like `may_follow`, but only against those of `earlier` that have the event's root frame."""
    return is_seen_after_at(event.frame, event.index, earlier, subject)


def is_seen_after_at(frame: Frame, position: int, earlier: Iterable[Event], subject: Value) -> bool:
    same_root = (each for each in earlier if each.frame.root is frame.root)
    return any(_follows(frame, position, each, subject.origin) for each in same_root)


def _follows(frame: Frame, position: int, earlier: Event, made: Event | None) -> bool:
    """Whether event index `position` is after `earlier`, or shares a loop that `made` is not in."""
    rebuilding = made.frame.loops if made else ()
    shared = (loop for loop in frame.loops if loop in earlier.frame.loops)
    return earlier.index < position or any(loop not in rebuilding for loop in shared)


def may_run_after(
    program: Program,
    node: tree.Node,
    earlier: list[Event],
    subject: Value | None = None,
    times: list[tuple[Frame, int]] | None = None,
) -> bool:
    """Whether the node can run after one of `earlier`. False only when that is certain.

    It allows for callbacks, for code that was not followed, and for notebook cells run again.
    `times` narrows the node's `moments` to those that concern the subject.
    """
    if not earlier or is_unreachable(program, node):
        return False
    if not moments(program, node) or unknown_timing(program, node):
        return True
    made = subject.origin if subject else None
    return any(
        _follows(frame, position, each, made)
        or (frame.root is not each.frame.root and frame.root.is_assumed)
        or _is_in_other_cell(node, frame, made)
        for frame, position in (moments(program, node) if times is None else times)
        for each in earlier
    )


def moments(program: Program, node: tree.Node) -> list[tuple[Frame, int]]:
    """(frame, index in `program.events`) for each time that the run reached the node."""
    if events := program.events_at(node):
        return [(each.frame, each.index) for each in events]
    for each in (node, *node.children()):
        if evaluations := program.evaluations_of(each):
            return [(each.frame, each.position) for each in evaluations]
    return []


def top_level_code(node: tree.Node, frame: Frame) -> tree.Node:
    """The outermost call that leads to `frame`; the node itself if there is no such call."""
    calls = frame.call_sites()
    return calls[-1] if calls else node


def _is_in_other_cell(node: tree.Node, frame: Frame, made: Event | None) -> bool:
    """Whether the node runs from a notebook cell other than the one that creates the subject.

    `made` is the event that creates the subject (such as a net), or None if unknown. The user can
    run any other cell again on the same subject, so the order of the cells proves nothing.
    """
    start = top_level_code(node, frame)
    if not start.module.is_notebook:
        return False
    maker = top_level_code(made.node, made.frame) if made else None
    return not (maker and any(syntax.contains(each, maker) for each in paths.cell_of(start)))


def is_unreachable(program: Program, node: tree.Node) -> bool:
    """Whether the code lies in an imported file, in a part that this program cannot get to."""
    if function := function_of(node):
        return is_dead(program, function)
    if node.module is program.entry or moments(program, node):
        return False
    guards = filter(is_main_guard, enclosing(node))
    return any(node.start < syntax.blocks(each)[0][-1].end for each in guards)


def is_main_guard(statement: tree.Node) -> bool:
    match statement:
        case tree.If(
            test=tree.Compare(
                left=tree.Name(id="__name__"),
                ops=["=="],
                comparators=[tree.Constant(value="__main__")],
            )
        ):
            return True
    return False


def unseen_entry(program: Program, node: tree.Node) -> tree.Node | None:
    """The first place through which unseen code may call the node's function or its callers."""
    return next(unseen_entries(program, node), None)


def unseen_entries(program: Program, node: tree.Node) -> Iterator[tree.Node]:
    for function in _callers(program, node):
        if not is_dead(program, function) and (caller := unseen_caller(program, function)):
            yield caller


def unknown_timing(program: Program, node: tree.Node) -> tree.Node | None:
    """The generator, unfollowed call or callback through which the node may run at other times."""
    for function in _callers(program, node):
        if isinstance(function, tree.FunctionDef) and function.is_generator:
            return function
        for call in program.calls_of(function):
            if call.activation is None:
                return call.node
    return unseen_entry(program, node)


def _callers(program: Program, node: tree.Node) -> list[FunctionNode]:
    """The node's function, and all functions that were seen to call it, at any depth."""
    function = function_of(node)
    return _with_callers(program, function) if function else []


@once_per_subject
def _with_callers(program: Program, function: FunctionNode) -> list[FunctionNode]:
    return reachable(
        [function],
        lambda callee: filter(None, (function_of(e.node) for e in program.calls_of(callee))),
    )


def runs_during(program: Program, node: tree.Node, frame: Frame) -> bool | None:
    """Whether the node runs inside `frame`, a loop or a call; None if that cannot be told."""
    body = syntax.blocks(frame.node)[:1]
    if any(syntax.contains(statement, node) for block in body for statement in block):
        return True
    if any(at.is_inside(frame) for at, _ in moments(program, node)):
        return True
    function = function_of(node)
    if function is None or is_unreachable(program, node):
        return False
    if any(call.frame.is_inside(frame) for call in program.calls_of(function)):
        return None
    running = (outer.activation.function for outer in frame.chain())
    is_around = any(caller.node is function for caller in running if caller)
    return None if not is_around and unknown_timing(program, node) else False
