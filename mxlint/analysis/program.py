"""One analysed program: the questions that every rule may ask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property, wraps
from typing import TypeVar, cast

from mxlint import knowledge
from mxlint.analysis.closure import reachable
from mxlint.analysis.events import (
    Activation,
    Evaluation,
    Event,
    Frame,
    Guard,
    Kind,
    Loop,
    ProjectCall,
)
from mxlint.analysis.flow.bindings import is_target
from mxlint.analysis.interpreter.machine import Machine
from mxlint.analysis.loops.heat import Heat
from mxlint.analysis.project import Target
from mxlint.analysis.syntax import last_name
from mxlint.analysis.values import Block, Object, Value, constant
from mxlint.analysis.version import evident_major, likely_major
from mxlint.source import tree

_T = TypeVar("_T")
_K = TypeVar("_K")
_F = TypeVar("_F", bound=Frame)
_LAST_RELEASES = {1: (1, 9), 2: (2, 0)}


def grouped(pairs: Iterable[tuple[_K, _T]]) -> dict[_K, list[_T]]:
    """Group values by key, in order: `[(a, 1), (b, 2), (a, 3)]` gives `{a: [1, 3], b: [2]}`."""
    found: dict[_K, list[_T]] = {}
    for key, value in pairs:
        found.setdefault(key, []).append(value)
    return found


class Program:
    def __init__(self, machine: Machine, target: Target) -> None:
        self.entry = machine.entry
        self.modules = machine.modules
        self.events = machine.events
        self.objects = machine.objects
        self.classes = machine.classes
        self.blocks = [each for each in machine.objects if isinstance(each, Block)]
        self.loops = [each for each in machine.frames if isinstance(each, Loop)]
        self.guards = [each for each in machine.frames if isinstance(each, Guard)]
        self.activations = [each for each in machine.frames if isinstance(each, Activation)]
        self._frames = machine.frames
        self._evaluations = machine.evaluations
        self.calls = machine.calls
        self.target = target
        self.answers: dict[object, object] = {}
        self._by_kind: dict[Kind, list[Event]] = defaultdict(list)
        self._by_name: dict[tuple[Kind, str], list[Event]] = defaultdict(list)
        self._by_names: dict[tuple[Kind, tuple[str, ...]], list[Event]] = {}
        self._by_receiver: dict[Value, list[Event]] = defaultdict(list)
        for event in self.events:
            self._by_kind[event.kind].append(event)
            self._by_name[event.kind, event.name].append(event)
            if isinstance(event.receiver, Object):
                self._by_receiver[event.receiver].append(event)

    def find(self, kind: Kind, *names: str) -> list[Event]:
        """The events of one kind, in order. If `names` are given, only events with those names."""
        if not names:
            return self._by_kind.get(kind, [])
        if (kind, names) not in self._by_names:
            found = [event for name in names for event in self._by_name.get((kind, name), ())]
            self._by_names[kind, names] = sorted(found, key=lambda event: event.index)
        return list(self._by_names[kind, names])

    def done_to(self, receiver: Value) -> list[Event]:
        """The runs of an object, the library methods called on it, and stores on it."""
        return self._by_receiver.get(receiver, [])

    def done_to_any(self, receivers: Iterable[Value]) -> list[Event]:
        return [event for receiver in receivers for event in self.done_to(receiver)]

    def inside(self, frame: Frame) -> list[Event]:
        """The events in a loop, call or branch, through all the calls that it makes."""
        span = self.events[frame.index : frame.end]
        return [event for event in span if event.frame.root is frame.root]

    def events_at(self, node: tree.Node) -> list[Event]:
        return self._events_by_node.get(node, [])

    @cached_property
    def _events_by_node(self) -> dict[tree.Node, list[Event]]:
        return grouped((event.node, event) for event in self.events)

    def evaluations_of(self, expression: tree.Node) -> list[Evaluation]:
        """Each time that the run computed the expression; empty if the run never got there."""
        return list(map(Evaluation._make, self._evaluations_by_node.get(expression, ())))

    def values_of(self, expression: tree.Node) -> list[Value]:
        """Every value that the run saw an expression give, or an assignment's target get."""
        seen = self._evaluations_by_node.get(expression, ())
        return list(dict.fromkeys(option for _, value, _, _ in seen for option in value.options()))

    def contents_of(self, expression: tree.Node) -> list[Value]:
        """Like `values_of`, with each list or dictionary replaced by the values in it."""
        return [each for value in self.values_of(expression) for each in value.contents()]

    def gives_only(self, expression: tree.Node, test: Callable[[Value], object]) -> bool:
        """Whether the run got to the expression, and each of its values passes the test."""
        values = self.values_of(expression)
        return bool(values) and all(map(test, values))

    @cached_property
    def _evaluations_by_node(self) -> dict[tree.Node, list[tuple[tree.Node, Value, Frame, int]]]:
        return grouped((each[0], each) for each in self._evaluations)

    def expressions_of(self, value: Value) -> list[tree.Node]:
        """The expressions that were seen to give this very value."""
        found = dict.fromkeys(self._expressions_by_value.get(value, ()))
        return [each for each in found if not is_target(each)]

    @cached_property
    def _expressions_by_value(self) -> dict[Value, list[tree.Node]]:
        seen = self._evaluations
        return grouped((option, node) for node, value, _, _ in seen for option in value.options())

    def calls_at(self, node: tree.Node) -> list[ProjectCall]:
        """The project's functions that this call, attribute or subscript runs."""
        return self._calls_by_node.get(node, [])

    def calls_of(self, definition: tree.Node) -> list[ProjectCall]:
        return self._calls_by_definition.get(definition, [])

    @cached_property
    def _calls_by_node(self) -> dict[tree.Node, list[ProjectCall]]:
        return grouped((call.node, call) for call in self.calls)

    @cached_property
    def _calls_by_definition(self) -> dict[tree.Node, list[ProjectCall]]:
        return grouped((call.function.node, call) for call in self.calls)

    def of_kind(self, kind: str) -> list[Object]:
        return self._objects_by_kind.get(kind, [])

    @cached_property
    def _objects_by_kind(self) -> dict[str, list[Object]]:
        return grouped((each.kind, each) for each in self.objects)

    def frames_in(self, outer: Frame, kind: type[_F]) -> list[_F]:
        """The frames of class `kind` that lie inside `outer`, at any depth, in order."""
        inner = self._inner_frames
        numbers = reachable(inner.get(outer, ()), lambda at: inner.get(self._frames[at], ()))
        found = (self._frames[number] for number in sorted(numbers))
        return [each for each in found if isinstance(each, kind)]

    @cached_property
    def _inner_frames(self) -> dict[Frame | None, list[int]]:
        return grouped((each.parent, number) for number, each in enumerate(self._frames))

    @cached_property
    def heat(self) -> Heat:
        return Heat(self.events, self.loops)

    def hot(self, event: Event) -> Frame | None:
        """The loop, handler or metric that repeats the event for each batch, sample or request."""
        return self.heat.cause(event.frame)

    @cached_property
    def version(self) -> tuple[int, int]:
        """The configured MXNet version; else (1, 9) or (2, 0), whichever suits the code."""
        return self.target.version or _LAST_RELEASES[self._evident_major or likely_major(self)]

    @cached_property
    def _evident_major(self) -> int | None:
        return evident_major(self)

    def on_other_version(self) -> Program | None:
        """A copy that assumes the other major version; None if the version is set or evident."""
        if self.target.version or self._evident_major:
            return None
        other = copy(self)
        other.answers = {}
        other.version = _LAST_RELEASES[2 if self.version[0] == 1 else 1]
        return other

    @cached_property
    def opts_into_numpy(self) -> bool:
        """Whether the program asks MXNet 1.x for NumPy-style arrays."""
        decorators = [last_name(node) for cls in self.classes for node in cls.node.decorators]
        decorators += [name for call in self.calls for name in call.function.decorators]
        is_decorated = any(name.startswith("use_np") for name in decorators)
        return is_decorated or bool(self.find("call", "mxnet.npx.set_np", "mxnet.util.set_np"))

    @cached_property
    def uses_gpu(self) -> bool:
        if self.target.device:
            return self.target.device == "gpu"
        contexts = self.find("call", "mxnet.Context")
        named = any(constant(event.args.get(0, "device_type")) == "gpu" for event in contexts)
        return named or bool(self.find("call", "mxnet.gpu"))

    @cached_property
    def is_script(self) -> bool:
        """Whether the entry file, run as a script, runs a net, syncs or builds a DataLoader."""
        work = (*self.find("run"), *self.find("sync"), *self.find("call", knowledge.DATA_LOADER))
        roots = (event.frame.root for event in work)
        return any(root.role == "module" and root.node.module is self.entry for root in roots)


def once_per_program(question: Callable[[Program], _T]) -> Callable[[Program], _T]:
    """Share the answer to a costly question between all rules."""

    @wraps(question)
    def remembered(program: Program) -> _T:
        if question not in program.answers:
            program.answers[question] = question(program)
        return cast(_T, program.answers[question])

    return remembered


def once_per_subject(question: Callable[[Program, _K], _T]) -> Callable[[Program, _K], _T]:
    """Cache the answers of a function of a program and one hashable argument."""

    @wraps(question)
    def remembered(program: Program, subject: _K) -> _T:
        key = (question, subject)
        if key not in program.answers:
            program.answers[key] = question(program, subject)
        return cast(_T, program.answers[key])

    return remembered
