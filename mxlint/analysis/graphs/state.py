"""Python values that a forward method reads, and that the program changes between its runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Event, Loop
from mxlint.analysis.graphs.parts import trace_of
from mxlint.analysis.graphs.tracing import Trace
from mxlint.analysis.in_place import CHANGES
from mxlint.analysis.interpreter.scopes import Namespace
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Block, Class, Items, Table, Value
from mxlint.source import tree


def may_follow(event: Event, earlier: list[Event]) -> bool:
    """Whether it can happen after one of these: later in the program, or in a loop's next round."""
    loops = _loops_outlived(event.receiver, event)
    return any(
        each.index < event.index or any(loop in each.frame.loops for loop in loops)
        for each in earlier
    )


def _loops_outlived(value: Value, use: Event) -> list[Loop]:
    """The loops around a use that do not make the value anew in each round."""
    made = value.origin
    return [loop for loop in use.frame.loops if not (made and loop in made.frame.loops)]


def is_initial(event: Event) -> bool:
    """Whether a block's constructor does this, so that no run of that block comes before it."""
    caller = event.frame.activation
    is_constructor = caller.function is not None and caller.function.name == "__init__"
    return is_constructor and isinstance(caller.receiver, Block)


def changed_state(
    program: Program, graph: Block, runs: list[Event]
) -> Iterator[tuple[tree.Node, tree.Node]]:
    """Each read in the graph's forward methods, with code that changes it after one of the runs."""
    roots = {run.frame.root for run in runs}
    for block in graph.family() if runs else ():
        trace = trace_of(program, block)
        if trace is None:
            continue
        for read, change in _changes(program, trace, block):
            # A change in a forward is a hazard of its own; one in an uncalled method is none.
            is_outside = not change.frame.forward and change.frame.root in roots
            if is_outside and not is_initial(change) and _comes_between(change, graph, runs):
                yield read, change.node
        for name in trace.free_names:
            yield from ((name, target) for target in _reassignments(name, graph, runs))
            for call, statement in _declarations(program).get(name.id, ()):
                loops = (loop for run in runs for loop in _loops_outlived(graph, run))
                is_between = call.index > runs[0].index or any(each in call.loops for each in loops)
                if is_between and call.root in roots and statement.module is name.module:
                    yield name, statement


@once_per_program
def _declarations(program: Program) -> dict[str, list[tuple[Activation, tree.Node]]]:
    """For each name, the calls of functions that assign it under `global` or `nonlocal`."""
    found: dict[str, list[tuple[Activation, tree.Node]]] = defaultdict(list)
    for call in program.activations:
        definition = call.function.node if call.function else None
        body = definition.body if isinstance(definition, tree.FunctionDef) else []
        for statement in body:
            if isinstance(statement, tree.Simple) and statement.kind in ("global", "nonlocal"):
                for name in statement.values:
                    if name.text in syntax.assigned_names(body):
                        found[name.text].append((call, statement))
    return found


def _comes_between(change: Event, graph: Block, runs: list[Event]) -> bool:
    rebuilding = [each for each in change.frame.loops if each in graph.origin.frame.loops]
    is_before_each_build = bool(rebuilding) and all(change.index < run.index for run in runs)
    shares_a_loop = any(
        loop in change.frame.loops for run in runs for loop in _loops_outlived(graph, run)
    )
    return may_follow(change, runs) and (shares_a_loop or not is_before_each_build)


def _changes(program: Program, trace: Trace, block: Block) -> Iterator[tuple[tree.Node, Event]]:
    held: dict[Value, tree.Node] = {value: name for name, value in trace.free_names.items()}
    for read in trace.reads:
        owner = (
            block
            if isinstance(read.receiver, Block) and read.node.text.count(".") == 1
            else read.receiver
        )
        held.setdefault(read.result, read.node)
        lineage = block.cls.lineage if block.cls and owner is block else []
        for store in program.find("store", read.name):
            if store.receiver is owner or store.receiver in lineage:
                yield read.node, store
    containers = {inner: node for value, node in held.items() for inner in _containers(value)}
    for event in (
        (*program.find("set-item"), *program.find("method", *CHANGES)) if containers else ()
    ):
        if event.receiver in containers:
            yield containers[event.receiver], event
    for name in trace.free_names:
        for store in program.find("store", name.id):
            if isinstance(store.receiver, Namespace) and store.receiver.path == name.module.path:
                yield name, store
        outer = syntax.ancestors(name)[0]
        for store in program.find("store", outer.attr) if isinstance(outer, tree.Attribute) else ():
            if isinstance(store.receiver, Class | Namespace):
                yield outer, store


def _containers(value: Value) -> list[Value]:
    found: list[Value] = [each for each in value.options() if isinstance(each, Items | Table)]
    for each in found:
        held = each.held() if isinstance(each, Items | Table) else []
        found += [i for i in held if isinstance(i, Items | Table) and i not in found]
    return found


def _reassignments(name: tree.Name, graph: Block, runs: list[Event]) -> Iterator[tree.Node]:
    """Assignments of a global or an enclosing function's variable that may follow a run."""
    scopes = [each for each in syntax.ancestors(name) if isinstance(each, tree.FunctionDef)]
    bodies = [*(each.body for each in scopes[1:]), name.module.body]
    home = next((body for body in bodies if name.id in syntax.assigned_names(body)), [])
    if not home:
        return
    loops = [loop.node for run in runs for loop in _loops_outlived(graph, run)]
    calls = [
        place
        for run in runs
        for place in (run.node, *(f.node for f in run.frame.chain() if f.activation is f))
    ]
    running = [each.start for each in home if any(syntax.contains(each, call) for call in calls)]
    for statement in home:
        is_later = bool(running) and running[0] < statement.start < running[-1]
        for target in (t for each in syntax.statements([statement]) for t in syntax.targets(each)):
            if target.text == name.id and (
                is_later or any(syntax.contains(e, target) for e in loops)
            ):
                yield target
