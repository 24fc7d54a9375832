"""The state of one abstract run of a program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias, TypeVar

from mxlint.analysis.events import (
    NO_ARGUMENTS,
    Activation,
    Arguments,
    Event,
    Frame,
    Kind,
    ProjectCall,
)
from mxlint.analysis.interpreter.scopes import Namespace, Scope
from mxlint.analysis.project import Project
from mxlint.analysis.values import (
    UNKNOWN,
    Bound,
    Class,
    Function,
    Object,
    Unknown,
    Value,
    sources_of,
)
from mxlint.source import tree

Flow: TypeAlias = Literal["next", "continue", "leave"]
"""How a block ends: by falling through, by `continue`, or by leaving its loop or function."""

_F = TypeVar("_F", bound=Frame)
_O = TypeVar("_O", bound=Object)


class Machine:
    """Holds the run's state, and lets expressions, statements and calls invoke each other."""

    def __init__(
        self,
        entry: tree.Module,
        project: Project,
        expressions: dict[type, Callable[[Machine, Any], Value]],
        run: Callable[[Machine, list[tree.Node]], Flow],
        call: Callable[[Machine, Value, Arguments, tree.Node], Value],
    ) -> None:
        self.entry = entry
        self.project = project
        self._expressions = expressions
        self._run = run
        self._call = call
        self.namespaces = {entry.path: Namespace(entry.path)}
        self.scope: Scope = self.namespaces[entry.path].scope
        self.frame: Frame = Activation(None, tree.Node(entry, 0, 0), "module")
        self.modules = [entry]
        self.events: list[Event] = []
        self.frames: list[Frame] = []
        self.evaluations: list[tuple[tree.Node, Value, Frame, int]] = []
        """The fields of each `Evaluation`. Plain tuples are cheaper, and most are never read."""
        self.calls: list[ProjectCall] = []
        self.objects: list[Object] = []
        self.classes: list[Class] = []
        self.functions: list[Function] = []
        self.entered: Counter[tree.Node] = Counter()  # how often each function was followed
        self.walked: Counter[Object] = Counter()  # how often each container block was run
        self.last_result: dict[tree.Node, Value] = {}  # by function
        self.last_output: dict[Object, Value] = {}  # by container block
        self.stack: list[tree.Node] = []

    def eval(self, node: tree.Node) -> Value:
        value = self._expressions[type(node)](self, node)
        self.evaluations.append((node, value, self.frame, len(self.events)))
        return value

    def note_value(self, node: tree.Node, value: Value) -> None:
        self.evaluations.append((node, value, self.frame, len(self.events)))

    def run(self, body: list[tree.Node]) -> Flow:
        return self._run(self, body)

    def call(self, callee: Value, args: Arguments, node: tree.Node) -> Value:
        return self._call(self, callee, args, node)

    def record(
        self,
        kind: Kind,
        name: str,
        node: tree.Node,
        receiver: Value = UNKNOWN,
        args: Arguments = NO_ARGUMENTS,
    ) -> Event:
        event = Event(len(self.events), kind, name, node, self.frame, receiver, args)
        self.events.append(event)
        return event

    def sync(self, how: str, node: tree.Node, waited: Value = UNKNOWN) -> Value:
        """Record a wait for `waited`, and return the Python or NumPy value that results."""
        event = self.record("sync", how, node, waited)
        event.result = Unknown(sources_of([waited]) | {event}, "numpy", event)
        return event.result

    def create(self, instance: _O) -> _O:
        self.objects.append(instance)
        return instance

    def push(self, frame: _F) -> _F:
        frame.index = len(self.events)
        self.frames.append(frame)
        self.frame = frame
        return frame

    def pop_to(self, outer: Frame) -> None:
        for frame in self.frame.chain(outer):
            frame.end = len(self.events)
        self.frame = outer

    def escape(self, values: Iterable[Value], node: tree.Node) -> None:
        """Mark the objects in these values as handed to code that the analysis cannot see."""
        pending = list(values)
        while pending:
            for held in pending.pop().contents():
                if isinstance(held, Bound):
                    pending.extend(held.args)
                elif isinstance(held, Object) and held.escape is None:
                    held.escape = node
                    pending.extend(held.attributes.values())
                    if held.kind == "wrapper" and held.wraps:
                        pending.append(held.wraps)
