"""Changes to what a graph freezes that the run of the program cannot place or does not reach.

They are matched by the attribute's name, which is enough to hold a fix back, not to report a bug.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import lookups, syntax
from mxlint.analysis.events import Activation, Event
from mxlint.analysis.graphs.parts import trace_of
from mxlint.analysis.graphs.state import is_initial, may_follow
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.in_place import CHANGES, changed_by
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Block, Function, Member, Object, Unknown, Value, constant
from mxlint.source import tree

_LAYER_SETTINGS = knowledge.words(
    "__dict__ _children _kwargs _rate _act_type _alpha _beta _flatten"
)
_PROBES = ("builtins.hasattr", "builtins.getattr")
_THREADS = ("threading.Thread", "threading.Timer")
_FROZEN = "may change later, and a graph keeps its first value"


class _Write(NamedTuple):
    node: tree.Attribute
    statement: tree.Node
    function: tree.FunctionDef | None
    cls: tree.ClassDef | None


@once_per_program
def _writes(program: Program) -> dict[str, list[_Write]]:
    """By the name of the attribute; without what constructors do to their own instance."""
    found: dict[str, list[_Write]] = defaultdict(list)
    pending: list[tuple[list[tree.Node], tree.FunctionDef | None, tree.ClassDef | None]]
    pending = [(module.body, None, None) for module in program.modules]
    for body, function, cls in pending:
        is_constructor = function is not None and function.name == "__init__"
        for statement in syntax.statements(body):
            if isinstance(statement, tree.FunctionDef):
                pending.append((statement.body, statement, cls))
            elif isinstance(statement, tree.ClassDef):
                pending.append((statement.body, None, statement))
            elif not (is_constructor and statement.text.startswith("self.")):
                for node in dict.fromkeys([*syntax.targets(statement), *changed_by(statement)]):
                    if isinstance(node, tree.Attribute):
                        found[node.attr].append(_Write(node, statement, function, cls))
    return found


@once_per_program
def _changes(program: Program) -> dict[tree.Node, list[Event]]:
    """The stores and changes in place outside forward methods, by their node."""
    found = defaultdict(list)
    kinds = (program.find("store"), program.find("set-item"), program.find("method", *CHANGES))
    for event in (each for events in kinds for each in events):
        if not event.frame.forward and not is_initial(event):
            found[event.node].append(event)
    return found


@once_per_program
def _blind_changes(program: Program) -> dict[Value | Event | None, list[tuple[int, Event]]]:
    """Numbered: changes under a computed name by their object, others by their receiver's maker."""
    events = list(enumerate(each for events in _changes(program).values() for each in events))
    return grouped(
        (e.receiver.origin if isinstance(e.receiver, Unknown) else e.receiver, (number, e))
        for number, e in events
        if isinstance(e.receiver, Unknown) or e.name.startswith("<")
    )


@once_per_program
def _entered_from(program: Program) -> dict[tree.Node, list[Activation]]:
    """For each function, the roots that call it."""
    return grouped((each.function.node, each.root) for each in program.activations if each.function)


class _Frozen:
    """What the forward methods of a graph read."""

    def __init__(self, program: Program, graph: Block) -> None:
        self.names = set(_LAYER_SETTINGS)
        self.unread = {"forward", "hybrid_forward"}
        """Attributes that matter without being read: methods, and those under `hasattr`."""
        held: list[Value] = list(graph.family())
        for trace in filter(None, dict.fromkeys(trace_of(program, b) for b in graph.family())):
            roots = {"self", *(name.id for name in trace.free_names)}
            self.names.update(
                node.attr
                for node in syntax.walk(trace.activations)
                if isinstance(node, tree.Attribute) and node.text.partition(".")[0] in roots
            )
            held += [each for read in trace.reads for each in (read.receiver, read.result)]
            held += trace.free_names.values()
            self.unread.update(getattr(each, "name", "") for each in trace.activations)
            probes = (each for each in trace.events if each.name in _PROBES)
            self.unread.update(str(constant(each.args.get(1))) for each in probes)
        options = [each for value in held for each in value.options()]
        self.objects = {each for each in options if isinstance(each, Object)}
        self.makers = {each.origin for each in options if isinstance(each, Unknown)} - {None}
        self.classes = {cls.node for each in self.objects if each.cls for cls in each.cls.lineage}


def hidden_changes(program: Program, graph: Block, runs: list[Event]) -> Iterator[Hazard]:
    if not runs:
        return
    frozen, roots = _Frozen(program, graph), {run.frame.root for run in runs}
    changes = _changes(program)
    blind = _blind_changes(program)
    for _, event in sorted(
        e for key in (*frozen.objects, *frozen.makers) for e in blind.get(key, ())
    ):
        if event.frame.root in roots and may_follow(event, runs):
            yield hazard(event, "silent", _FROZEN)
    for event in (each for block in graph.family() for each in program.done_to(block)):
        is_patch = event.kind == "store" and event.name in frozen.unread and not is_initial(event)
        if is_patch and event.frame.root in roots and may_follow(event, runs):
            yield hazard(event, "silent", _FROZEN)
    for write in (each for name in sorted(frozen.names) for each in _writes(program).get(name, ())):
        if write.node.value.text == "self" and write.cls not in frozen.classes:
            continue
        if write.function and roots.isdisjoint(_entered_from(program).get(write.function, ())):
            yield from _unreached(program, write, write.function, runs)
        for node in syntax.walk([write.statement]):
            events = changes.get(node, []) if syntax.contains(node, write.node) else []
            if any(e.frame.root in roots and _is_unplaced(e, frozen, runs) for e in events):
                yield hazard(write.node, "silent", _FROZEN)


def _is_unplaced(change: Event, frozen: _Frozen, runs: list[Event]) -> bool:
    """Whether it is unknown what it changes, or when: a generator runs in turns with its caller."""
    owner = change.receiver.owner if isinstance(change.receiver, Member) else change.receiver
    if isinstance(owner, Object) and owner not in frozen.objects:
        return False
    calls = (each.function for each in change.frame.chain() if isinstance(each, Activation))
    if any(getattr(each.node, "is_generator", False) for each in calls if each):
        return True
    return isinstance(change.receiver, Unknown | Member) and may_follow(change, runs)


def _unreached(
    program: Program, write: _Write, function: tree.FunctionDef, runs: list[Event]
) -> Iterator[Hazard]:
    """Python and Gluon call some functions by themselves, and any may be called by name."""
    name = function.name
    if any(each.text.endswith(".setter") for each in function.decorators):
        calls = [each for each in program.find("store", name) if not is_initial(each)]
    elif name in ("__enter__", "__exit__"):
        made = (each for each in program.objects if each.cls and each.cls.node is write.cls)
        calls = [each.origin for each in made if not each.origin.frame.activation.is_assumed]
    else:
        calls = [
            event
            for event in (*program.find("method", "apply"), *program.find("call", *_THREADS))
            if any(f.node is function for v in event.args.all() for f in v.each(Function))
        ]
    is_late = name == "__exit__" or any(call.name in _THREADS for call in calls)
    if any(is_late or may_follow(call, runs) for call in calls):
        yield hazard(write.node, "silent", _FROZEN)
    elif not calls and _may_be_called(program, function):
        yield hazard(write.node, "doubt", "is not changed once the net has run")


def _may_be_called(program: Program, function: tree.FunctionDef) -> bool:
    if function.decorators or function.name.startswith("__"):
        return True
    mentions = sum(lookups.words(module)[function.name] for module in program.modules)
    return mentions > 1 or any(
        isinstance(each.args.get(1), Unknown) and not each.frame.forward
        for each in program.find("call", "builtins.getattr")
    )
