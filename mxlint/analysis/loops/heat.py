"""How often code runs. What a loop goes over and contains decides; its variable's name does not."""

from __future__ import annotations

from typing import Literal, TypeAlias

from mxlint import knowledge
from mxlint.analysis.events import Activation, Event, Frame, Guard, Loop
from mxlint.analysis.flow.bindings import binding_of, is_builtin
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.syntax import argument, is_same_code, statements, targets, walk
from mxlint.analysis.values import (
    Array,
    Block,
    Const,
    Items,
    Object,
    Table,
    Unknown,
    Value,
    sources_of,
)
from mxlint.knowledge.symbolic import WHOLE_PASSES
from mxlint.knowledge.training import BACKWARD_PASSES, TRAINING_METHODS
from mxlint.source import tree

LoopKind: TypeAlias = Literal[
    "training",  # each round is a training step
    "data",  # over a loader or an iterator
    "inference",  # each round runs a net
    "epoch",  # each round holds a whole pass of one of the above
    "device",  # over devices, or one shard for each
    "short",  # a few rounds, or one for each output, layer or parameter
    "other",
]
HOT_KINDS = ("training", "data", "inference")
_FEW_ROUNDS = 4


def is_update(event: Event) -> bool:
    """Whether this is a backward pass or an optimiser's step."""
    if event.kind == "call":
        return event.name in ("mxnet.autograd.backward", knowledge.RECORD)
    if event.kind != "method":
        return False
    receiver = event.receiver
    if isinstance(receiver, Object):
        return receiver.kind in ("trainer", "module", "executor") and event.name in TRAINING_METHODS
    is_foreign = (
        isinstance(receiver, Unknown) and receiver.library in knowledge.OTHER_ARRAY_LIBRARIES
    )
    return event.name in BACKWARD_PASSES and not is_foreign


def is_net_run(event: Event) -> bool:
    """Whether a whole net computes here: no child, data transform or symbolic composition."""
    if event.frame.forward or event.frame.in_data:
        return False
    if event.kind == "method":
        values = [event.receiver, *event.args.all()]
        libraries = {each.library for each in values if isinstance(each, Unknown)}
        is_ours = libraries.isdisjoint(knowledge.OTHER_ARRAY_LIBRARIES)
        return event.name == "forward" and isinstance(event.receiver, Unknown) and is_ours
    if event.kind != "run" or any(
        array.style == "sym" for value in event.args.all() for array in value.each(Array)
    ):
        return False
    return not _is_transform(event.receiver)


def _is_transform(callee: Value) -> bool:
    return isinstance(callee, Block) and ".transforms." in callee.api


def gives_one_array(block: Value) -> bool:
    """Whether a block is known not to return a tuple."""
    if not isinstance(block, Block) or block.cls:
        return False
    if block.name.endswith("Sequential"):
        return bool(block.added) and gives_one_array(block.added[-1])
    is_layer = block.api.startswith(("mxnet.gluon.nn.", "mxnet.gluon.loss."))
    is_open = block.name.endswith(("Lambda", "Block"))
    return (is_layer and not is_open) or ".model_zoo.vision." in block.api


def feeders(loop: Loop) -> list[Object]:
    """The loaders and iterators that the loop draws its rounds from."""
    found = [each for each in underlying(loop.iterable) if isinstance(each, Object)]
    return [each for each in found if each.kind in ("loader", "iterator")]


def is_rare(guard: Guard) -> bool:
    """Whether a branch runs only now and then: at an interval, once, or on the way out."""
    if guard.leaves and guard.loops and guard.loops[-1].activation is guard.activation:
        return True
    if isinstance(guard.node, tree.Clause):
        return guard.leaves
    return _seldom(guard.node, guard.taken, guard)


def _seldom(test: tree.Node, taken: bool, guard: Guard) -> bool:
    sources = guard.test.sources
    made_by = [each for each in sources if isinstance(each, Event)]
    is_periodic = any(each.name == "%" or each.name in knowledge.CLOCKS for each in made_by)
    varies = is_periodic or any(isinstance(each, Loop) for each in sources)
    match test:
        case tree.Compare() if _is_full_queue(test, guard):
            return taken
        case tree.UnaryOp(op="not"):
            return _seldom(test.operand, not taken, guard) or (
                taken and _initialises(test.operand, guard)
            )
        case tree.BoolOp():
            answers = [_seldom(side, taken, guard) for side in (test.left, test.right)]
            needs_both = (test.op == "and") == taken
            return any(answers) if needs_both or is_periodic else all(answers)
        case tree.BinOp(op="%"):
            return not taken
        case tree.Compare(ops=[op], comparators=[right]):
            if op in ("is", "is not", "not in", "in"):
                is_missing = (op in ("is", "not in")) == taken
                is_listed = op == "in" and taken and varies
                return is_listed or (is_missing and _initialises(test.left, guard, right))
            has_modulo = any(isinstance(s, tree.BinOp) and s.op == "%" for s in (test.left, right))
            if op in ("==", "!="):
                return (varies or has_modulo) and (op == "==") == taken
            if has_modulo:
                return (op in ("<", "<=")) == taken
            is_threshold = is_periodic or not isinstance(right, tree.Constant)
            return taken and varies and is_threshold
        case tree.Name() | tree.Attribute() | tree.Call():
            if isinstance(test, tree.Call) and is_builtin(test.func, "hasattr"):
                return not taken
            return taken and is_periodic and test is guard.node
    return False


def _is_full_queue(test: tree.Node, guard: Guard) -> bool:
    """`if len(pending) >= 8:`, where the branch starts the list anew."""
    match test:
        case tree.Compare(
            left=tree.Call(func=tree.Name(id="len"), args=[queue]), ops=[">=" | ">" | "=="]
        ) if getattr(test.comparators[0], "value", None) not in (0, 1):
            restarted = (target for each in guard.body for target in targets(each))
            return any(is_same_code(queue.value, target) for target in restarted)
    return False


def _initialises(subject: tree.Node, guard: Guard, holder: tree.Node | None = None) -> bool:
    """`if cache is None: cache = ...` runs once; so does what follows `if cache: return`."""
    if not guard.body:
        return guard.activation.function is not None and not _is_parameter(subject)
    return any(
        is_same_code(target, subject)
        or (isinstance(target, tree.Subscript) and holder and is_same_code(target.value, holder))
        or (
            isinstance(target, tree.Attribute)
            and isinstance(subject, tree.Attribute)
            and is_same_code(target.value, subject.value)
        )
        for each in statements(guard.body)
        for target in targets(each)
    )


def _is_parameter(node: tree.Node) -> bool:
    binding = binding_of(node)
    return binding is not None and isinstance(binding.definitions[0], tree.Parameter)


def is_switched_off(guard: Guard) -> bool:
    """Whether the options' defaults skip this branch.

    An option that defaults to None, such as a clipping norm, is there to be given.
    """
    test = guard.test
    if not isinstance(test, Const) or bool(test.value) == guard.taken:
        return False
    is_about_none = test.value is None or getattr(test.node, "ops", None) in (["is"], ["is not"])
    return not (test.is_default and is_about_none)


class Heat:
    def __init__(self, events: list[Event], loops: list[Loop]) -> None:
        self._kinds: dict[Loop, LoopKind] = {}
        self._rare: dict[Guard, bool] = {}
        self._hot: dict[Frame, Frame | None] = {}
        self._events = events
        self._classify(events, loops)

    def kind(self, loop: Loop) -> LoopKind:
        return self._kinds[loop]

    def is_rare(self, guard: Guard) -> bool:
        if guard not in self._rare:
            self._rare[guard] = is_rare(guard) or self._sets_up(guard)
        return self._rare[guard]

    def _sets_up(self, guard: Guard) -> bool:
        """`if not service.ready: service.load()`, where the call assigns what is tested."""
        match guard.node:
            case tree.UnaryOp(op="not", operand=flag) | tree.Compare(left=flag, ops=["is"]):
                name = getattr(flag, "attr", getattr(flag, "id", ""))
                inside = self._events[guard.index : guard.end] if guard.taken else []
                return any(e.kind in ("store", "bind") and e.name == name for e in inside)
        return False

    def each_round(self, frame: Frame) -> list[Loop]:
        """The loops, innermost first, in every round of which this frame runs."""
        found = []
        for outer in frame.chain() if frame.loops else ():
            if isinstance(outer, Guard) and self.is_rare(outer):
                break
            if isinstance(outer, Loop) and not outer.always_leaves:
                found.append(outer)
        return found

    def cause(self, frame: Frame) -> Frame | None:
        """The innermost loop, request handler or metric update that makes this frame hot."""
        if frame not in self._hot:
            self._hot[frame] = self._cause(frame)
        return self._hot[frame]

    def _cause(self, frame: Frame) -> Frame | None:
        if frame.in_data or not (frame.loops or frame.root.role in ("handler", "metric")):
            return None
        for outer in frame.chain():
            if isinstance(outer, Guard) and self.is_rare(outer):
                return None
            if isinstance(outer, Loop) and self._kinds[outer] in HOT_KINDS:
                return outer
            function = outer.function if isinstance(outer, Activation) else None
            if function and not knowledge.CACHING_DECORATORS.isdisjoint(function.decorators):
                return None
        return frame.root if frame.root.role in ("handler", "metric") else None

    def _classify(self, events: list[Event], loops: list[Loop]) -> None:
        for loop in loops:
            self._kinds[loop] = _by_iterable(loop)
        updating: set[Loop] = set()
        with_gradients: set[Loop] = set()
        running: set[Loop] = set()
        holding_passes: set[Loop] = set()
        self._promote_short_passes(events)
        for event in events:
            if event.frame.loops and _targets_device(event, loop := event.frame.loops[-1]):
                self._kinds[loop] = "device" if self._kinds[loop] == "other" else self._kinds[loop]
        for event in events:
            if not event.frame.loops:
                continue
            if is_update(event):
                updating.update(self._stepping(event.frame)[:1])
                with_gradients.update(event.frame.loops)
            elif event.name == "step" and event.args.all():
                # A trainer that was passed in, after the backward passes of an inner loop.
                updating.update(with_gradients.intersection(self._stepping(event.frame)[:1]))
            elif is_net_run(event):
                stepping = self._stepping(event.frame)
                is_pass = event.name in WHOLE_PASSES or any(
                    each.kind == "iterator" and not _wraps_item(each, event.frame.loops[-1])
                    for value in event.args.all()
                    for each in value.each(Object)
                )
                (holding_passes if is_pass else running).update(stepping[:1])
                running.update(_through_comprehensions(stepping))
        for loop in reversed(loops):
            kind = self._kinds[loop]
            if loop in updating:
                kind = "training"
            elif kind == "other" and loop in holding_passes:
                kind = "epoch"
            elif kind == "other" and loop in running:
                kind = "inference"
            self._kinds[loop] = kind
            outer = [each for each in loop.loops[:-1] if each not in running]
            if kind in ("training", "data") and loop.parent:
                holding_passes.update(self.each_round(loop.parent))
            elif kind == "inference":
                holding_passes.update(outer)

    def _promote_short_passes(self, events: list[Event]) -> None:
        """A loop over a few samples that records and steps is the training loop all the same."""
        recording = set()
        for event in events:
            loop = event.frame.loops[-1] if event.frame.loops else None
            if event.name == knowledge.RECORD:
                recording.add(loop)
            elif loop in recording and loop and event.name == "step" and not loop.always_leaves:
                self._kinds[loop] = "training"

    def _stepping(self, frame: Frame) -> list[Loop]:
        rounds = self.each_round(frame)
        return [loop for loop in rounds if self._kinds[loop] not in ("device", "short")]


def _wraps_item(iterator: Object, loop: Loop) -> bool:
    """Whether the loop makes this iterator only to hand one of its items to a Module."""
    data = iterator.origin.args.all()[:1]
    return iterator.name == "NDArrayIter" and loop in sources_of(data)


def _through_comprehensions(loops: list[Loop]) -> list[Loop]:
    """`[net(x) for x in shards]` is one step of the loop around it."""
    count = 0
    while count < len(loops) and isinstance(loops[count].node, tree.Generator):
        count += 1
    return loops[1 : count + 1]


def _by_iterable(loop: Loop) -> LoopKind:
    if loop.always_leaves:
        return "short"
    if feeders(loop) and not _is_collected(loop.iterable):
        return "data"
    sources = underlying(loop.iterable)
    if any(_is_per_device(each) for each in sources):
        return "device"
    if loop.count is not None and loop.count <= _FEW_ROUNDS:
        return "short"
    return "short" if any(_is_structure(each) for each in sources) else "other"


def _targets_device(event: Event, loop: Loop) -> bool:
    """Whether this moves an array to the loop's own variable, which must then be a device."""
    if event.kind != "method" or event.name not in knowledge.MOVES or event.name == "copyto":
        return False
    device, target = argument(event.node, 0), getattr(loop.node, "target", None)
    if device is None or target is None or event.frame.activation is not loop.activation:
        return False
    named = device.value.index if isinstance(device.value, tree.Subscript) else device.value
    return any(is_same_code(each, named) for each in walk([target]))


def _is_collected(iterable: Value) -> bool:
    """A list that an earlier pass over a loader filled is no longer that loader."""
    return any(isinstance(each, Items) and each.is_filled for each in underlying(iterable))


def _is_per_device(value: Value) -> bool:
    if not isinstance(value, Items):
        return False
    if value.origin and value.origin.short_name == "split_and_load":
        return True
    held = [option for item in value.items for option in item.options()]
    return any(isinstance(each, Object) and each.kind == "device" for each in held)


def _is_structure(value: Value) -> bool:
    if isinstance(value, Array | Unknown):
        made = value.origin
        net = made.receiver if made and made.kind == "run" else None
        return net is not None and not _is_transform(net) and not gives_one_array(net)
    if isinstance(value, Items):
        return any(item.each(Block) for item in value.items)
    if isinstance(value, Table):
        return value.rest is None
    return isinstance(value, Object) and value.kind in ("block", "parameters")
