"""What a program does, in order, and the calls, loops and branches that each event lies in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from mxlint.analysis.values import UNKNOWN, Array, Function, Object, Value
from mxlint.source import tree


@dataclass(slots=True, eq=False, repr=False)
class Arguments:
    positional: list[Value]
    keywords: dict[str, Value] = field(default_factory=dict)
    is_open: bool = False
    """The call has a `*args` or `**kwargs` that may hold further arguments."""

    def get(self, position: int | None, *names: str) -> Value | None:
        """The argument at this position or under one of these keywords; None if surely absent."""
        for name in names:
            if name in self.keywords:
                return self.keywords[name]
        if position is not None and position < len(self.positional):
            return self.positional[position]
        return UNKNOWN if self.is_open else None

    def all(self) -> list[Value]:
        return [*self.positional, *self.keywords.values()]

    def contents(self) -> list[Value]:
        """Every value that an argument may be, with lists and dictionaries replaced by items."""
        return [each for value in self.all() for each in value.contents()]

    @property
    def has_arrays(self) -> bool:
        return any(value.each(Array) for value in self.all())

    @property
    def has_symbols(self) -> bool:
        return any(each.style == "sym" for value in self.all() for each in value.each(Array))


NO_ARGUMENTS = Arguments([])

Kind: TypeAlias = Literal[
    "call",  # a library's function or class; name: its dotted name ("" if the callee is unknown)
    "method",  # a method that the project does not define; name: the method
    "new",  # an instance of a project's class; receiver: the class
    "run",  # a block, Module or executor (or an unknown callee, given arrays) computes
    "sync",  # Python waits for the engine; name: how; receiver: what it waits for
    "operator",  # arithmetic or comparison on an array; name: the operator; args: the operands
    "elapsed",  # one clock reading is taken from another; args: the later and the earlier one
    "augment",  # `target op= value` with an array or a synced value; args: both; name: the operator
    "attribute",  # a read of an array's attribute, or of a block's own inside a forward
    "index",  # array[args[0]]
    "set-item",  # receiver[args[0]] = args[1]
    "unpack",  # an array is unpacked into several names
    "format",  # a synced value or an array goes into an f-string or `%`
    "bind",  # an object is assigned; name: the target's text; node: the target; args: the value
    "store",  # receiver.name = args[0]
    "return",  # a synced value leaves a function; name: "return" or "yield"
]


@dataclass(slots=True, eq=False, repr=False)
class Event:
    index: int  # its position in `Program.events`
    kind: Kind
    name: str
    node: tree.Node
    frame: Frame
    receiver: Value
    args: Arguments
    result: Value = UNKNOWN

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def called(self) -> str:
        """`name`, if a library defines it; "" if it names a variable or an attribute."""
        is_stored = isinstance(self.receiver, Object) and self.name in self.receiver.attributes
        is_chosen = self.kind in ("bind", "store", "attribute") or is_stored
        return "" if is_chosen else self.name

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name} {self.node!r}>"


class Frame:
    """One link in the chain of calls, loops, branches and `with` blocks around an event."""

    activation: Activation
    """The nearest function call, or the module's top level."""
    root: Activation

    def __init__(self, parent: Frame | None, node: tree.Node) -> None:
        self.parent = parent
        self.node = node
        self.index = 0
        """The events in this frame have indices from `index` up to `end`."""
        self.end = 0
        self.loops: tuple[Loop, ...] = parent.loops if parent else ()
        """The loops around this frame, also those in callers, outermost first."""
        self.branch: Frame | None = parent.branch if parent else None
        """The nearest frame that may not run at all."""
        self.forward: Activation | None = parent.forward if parent else None
        """The innermost call of a forward method around this frame."""
        self.in_data: bool = parent.in_data if parent else False
        """Inside a data set's item getter, a transform or an iterator's `next`."""
        if parent:
            self.activation = parent.activation
            self.root = parent.root

    def chain(self, stop: Frame | None = None) -> Iterator[Frame]:
        """This frame and those around it, innermost first, up to but without `stop`."""
        frame: Frame | None = self
        while frame is not None and frame is not stop:
            yield frame
            frame = frame.parent

    def guards(self, stop: Frame | None = None) -> list[Guard]:
        """The branches around this frame, innermost first, up to but without `stop`."""
        return [frame for frame in self.chain(stop) if isinstance(frame, Guard)]

    def call_sites(self) -> list[tree.Node]:
        """The calls that lead to this frame, innermost first."""
        return [frame.node for frame in self.chain() if frame.activation is frame and frame.parent]

    def is_inside(self, other: Frame) -> bool:
        return other in self.chain()

    def within(self, *managers: str) -> Within | None:
        """The nearest `with` block on one of these context managers, given by dotted name."""
        for frame in self.chain():
            if isinstance(frame, Within) and any(name in managers for name in frame.managers):
                return frame
        return None


Role: TypeAlias = Literal[
    "call",
    "module",  # a file's top level
    "forward",  # a block's forward method
    "data",  # a data set's item getter, a transform, an iterator's `next`
    "assumed",  # a root: a function that this program defines and never calls
    "handler",  # a root that a server calls for each request
    "metric",  # a root: a metric's `update`, which runs for each batch
    "probe",  # a root: the forward of a block that this program builds and never runs
]


class Activation(Frame):
    """One run of a function. `node` is the call. `receiver` is `self`, or the fetching loader."""

    def __init__(
        self,
        parent: Frame | None,
        node: tree.Node,
        role: Role,
        function: Function | None = None,
        receiver: Value = UNKNOWN,
    ) -> None:
        super().__init__(parent, node)
        self.role = role
        self.function = function
        self.receiver = receiver
        self.args = NO_ARGUMENTS
        self.returned: list[Value] = []
        self.yields_over: Value | None = None
        """For a generator, the iterable for whose items it yields."""
        self.activation = self
        if parent is None:
            self.root = self
            self.branch = None if role == "module" else self
        if role == "forward":
            self.forward = self
        self.in_data = self.in_data or role == "data"

    @property
    def is_assumed(self) -> bool:
        """Whether the arguments at the top of this chain of calls are made up."""
        return self.root.role != "module"


class Evaluation(NamedTuple):
    """One time that the run computed an expression. `position` is the index of the next event."""

    node: tree.Node
    value: Value
    frame: Frame
    position: int


class ProjectCall(NamedTuple):
    """A call of one of the project's functions. Without an activation, it was not followed."""

    node: tree.Node
    function: Function
    args: Arguments
    frame: Frame
    activation: Activation | None

    @property
    def is_made_up(self) -> bool:
        """Whether the analysis, not the program, makes this call."""
        return isinstance(self.node, tree.FunctionDef | tree.Lambda | tree.ClassDef)


class Loop(Frame):
    """`node` is a For, a While or a comprehension's Generator."""

    def __init__(self, parent: Frame, node: tree.Node, iterable: Value) -> None:
        super().__init__(parent, node)
        self.iterable = iterable
        self.loops = (*parent.loops, self)
        self.branch = self
        self.count: int | None = None
        """The number of iterations, if a constant or a default gives it."""
        self.carried: dict[str, Value] = {}
        """For each name that the loop assigns, its value before the loop."""
        self.always_leaves = False
        """The loop ends in its first iteration, or breaks after the first few."""


class Guard(Frame):
    """Code that runs when the test (`node`) came out as `taken`."""

    def __init__(self, parent: Frame, node: tree.Node, test: Value, taken: bool) -> None:
        super().__init__(parent, node)
        self.test = test
        self.taken = taken
        self.branch = self
        self.body: list[tree.Node] = []
        self.leaves = False
        """The branch ends in `break`, `return`, `raise` or an exit, or handles an exception."""


class Within(Frame):
    def __init__(self, parent: Frame, node: tree.Node, managers: list[str]) -> None:
        super().__init__(parent, node)
        self.managers = managers  # the calls that made them, such as "mxnet.autograd.record"


def is_from_run(value: Value) -> bool:
    """Whether the value is computed from the output of a block, a Module or an executor."""
    return any(isinstance(each, Event) and each.kind == "run" for each in value.sources)
