from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import operation_at
from mxlint.analysis.arrays.shapes import measured_array
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.aliases import draws_numbers, rows_for
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.interpreter.gluon import forward_of
from mxlint.analysis.loops.heat import feeders, is_net_run
from mxlint.analysis.loops.iterations import Iteration, iteration_of
from mxlint.analysis.nets.structure import holders, relatives
from mxlint.analysis.nets.training import (
    events_of_run,
    grad_req_settings,
    has_weights,
    layers_of,
    may_concern,
    parameter_uses,
    recording,
)
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object, constant
from mxlint.knowledge import training
from mxlint.source import tree

from .._shared.gradients import (
    blocks_of,
    is_accounted_for,
    trained_blocks,
    trainers_of,
)
from .._shared.row_wise import varying_operand

_FEWEST_EPOCHS = 3


class Split(NamedTuple):
    """A net's frozen first parts and the rest, each as code to follow the net's name: `[:2]`."""

    frozen: list[str]
    rest: list[str]
    blocks: tuple[Block, ...] = ()
    """The blocks that `frozen` stands for."""
    cut: tree.Call | None = None
    """The frozen block's call, if the split lies inside the forward method of `rest[0]`."""


class FrozenFeatures(NamedTuple):
    run: Event
    call: tree.Call
    net: Block
    split: Split
    epochs: Loop
    batches: Loop
    iteration: Iteration
    steps: list[tree.Node]
    """The expressions from the net's argument back to the loop's variable or an `array[rows]`."""
    loader: Object | None


def frozen_features(program: Program) -> Iterator[FrozenFeatures]:
    for run in filter(is_net_run, program.find("run")) if program.of_kind("trainer") else ():
        net, call, loops = run.receiver, run.node, run.frame.loops
        if len(loops) < 2 or not isinstance(net, Block) or not isinstance(call, tree.Call):
            continue
        epochs, batches = loops[-2:]
        if program.heat.kind(batches) != "training" or program.heat.kind(epochs) != "epoch":
            continue
        if (epochs.count or _FEWEST_EPOCHS) < _FEWEST_EPOCHS or net.origin.frame.is_inside(epochs):
            continue
        iteration = iteration_of(program, batches.node)
        if not iteration or len(call.args) != 1:
            continue
        split = _Splitter(program, run, epochs).split(net, "")
        steps = _steps_to_loop(iteration, run, call.args[0].value) if split else []
        if not split or not steps:
            continue
        loader = next(iter(feeders(batches)), None)
        found = FrozenFeatures(run, call, net, split, epochs, batches, iteration, steps, loader)
        if _repeats_samples(program, found):
            yield found


class _Splitter:
    def __init__(self, program: Program, run: Event, epochs: Loop) -> None:
        self._program = program
        self._epochs = epochs
        self._is_training = bool(recording(run) or run.frame.within("mxnet.autograd.train_mode"))
        forwards = (e.frame.forward for e in events_of_run(program, run) if draws_numbers(e))
        self._random_blocks = {forward.receiver for forward in forwards if forward}

    def split(self, block: Block, code: str) -> Split | None:
        """Divide a block into its frozen start and the rest; None if no frozen weights come first.

        `code` is the path from the net to the block: "" for the net itself, or like ".features".
        The first child that is not wholly frozen is split in turn. For a Sequential whose first two
        layers are frozen, `frozen` is `["[:2]"]` and `rest` is `["[2:]"]`.
        """
        if self._is_constant(block):
            return Split([code], [], (block,)) if has_weights(block) else None
        if block.api.startswith("mxnet.gluon.model_zoo.vision.") and not block.cls:
            return self._split_zoo_net(block, code)
        chain = _chain(self._program, block)
        if block.cls and not chain:
            return self._split_forward(block, code)
        names, children = [code + step for step, _ in chain], [child for _, child in chain]
        frozen = list(takewhile(self._is_constant, children))
        count = len(frozen)
        if count == len(chain):
            return None
        inner = self.split(children[count], names[count])
        if not inner and not any(map(has_weights, frozen)):
            return None
        after = count + 1 if inner else count
        first, last = names[:count], names[after:]
        if not block.cls:  # Not a class of the user's, so a Sequential, which can be sliced.
            first = [f"{code}[:{count}]"] if first else []
            last = [f"{code}[{after}:]"] if last else []
        inner = inner or Split([], [])
        return Split(first + inner.frozen, inner.rest + last, (*frozen, *inner.blocks), inner.cut)

    def _split_forward(self, block: Block, code: str) -> Split | None:
        """Split a forward method that gives its input to a frozen child, and to nothing else."""
        forward = forward_of(block)
        skipped = 2 if forward and forward.name == "hybrid_forward" else 1
        inputs = forward.node.params[skipped:] if forward else []
        reads = paths.references_reached(inputs[0]) if len(inputs) == 1 else []
        match bindings.call_taking(reads[0]) if len(reads) == 1 else None:
            case tree.Call(func=tree.Attribute(value=tree.Name(), attr=name), args=[_]) as call:
                child = block.attributes.get(name)
                if isinstance(child, Block) and has_weights(child) and self._is_constant(child):
                    return Split([f"{code}.{name}"], [code], (child,), call)
        return None

    def _split_zoo_net(self, block: Block, code: str) -> Split | None:
        """Split a model-zoo net just before the first Dropout in its `features`."""
        whole = block.part_of or block
        features = whole.attributes.get("features")
        tail = training.random_tail(model_name(whole))
        if not tail or not isinstance(features, Block) or features.part_of is not whole:
            return None
        if block not in (whole, features) or not self._keeps_weights(features):
            return None
        layers = code if block is features else f"{code}.features"
        last = [] if block is features else [f"{code}.output"]
        return Split([f"{layers}[:-{tail}]"], [f"{layers}[-{tail}:]", *last], (features,))

    def _keeps_weights(self, block: Block) -> bool:
        program, related = self._program, relatives(self._program, block)
        events = program.done_to_any(holders(program, block))
        events += parameter_uses(program, related)
        called = {event.called for event in events if event.frame.is_inside(self._epochs)}
        return _is_frozen(program, block) and called.isdisjoint({"cast", *training.WRITE_WEIGHTS})

    def _is_constant(self, block: Block) -> bool:
        """Whether a sample gives the same output in every epoch, whatever else is in its batch."""
        family = block.family()
        if not self._random_blocks.isdisjoint(family):
            return False
        if self._is_training and not all(map(_ignores_training_mode, family)):
            return False
        if has_weights(block):
            return self._keeps_weights(block)
        return all(map(_is_weightless, family))


def model_name(net: Block) -> str:
    return str(constant(net.origin.args.get(0, "name"))) if net.name == "get_model" else net.name


def _is_weightless(block: Block) -> bool:
    layer = knowledge.layer(block.api)
    return not block.cls and layer is not None and not any("init" in e for e in layer.parameters)


def _ignores_training_mode(block: Block) -> bool:
    layer = knowledge.layer(block.api)
    if block.cls or layer is None or not block.api.startswith("mxnet.gluon.nn."):
        return bool(block.cls)
    is_fixed = constant(block.origin.args.keywords.get("use_global_stats")) is True
    return not layer.is_random and (is_fixed or not layer.has_running_statistics)


def _chain(program: Program, block: Block) -> list[tuple[str, Block]]:
    """If the block only runs its children in order: each as `("[0]" or ".name", child)`."""
    if not (forward := forward_of(block)):
        return [(f"[{at}]", layer) for at, layer in enumerate(layers_of(program, block))]
    body = forward.node.body if isinstance(forward.node, tree.FunctionDef) else []
    node = body[-1].value if body and isinstance(body[-1], tree.Return) else None
    chain = []
    while node and not isinstance(paths.sole_value(node), tree.Name):
        match paths.sole_value(node):
            case tree.Call(func=tree.Attribute(value=tree.Name(), attr=name), args=[argument]) if (
                isinstance(child := block.attributes.get(name), Block)
            ):
                chain.append((f".{name}", child))
                node = argument.value
            case _:
                return []
    is_input = node and all(type(e) is tree.Parameter for e in paths.definitions_reaching(node))
    calls = [each for each in syntax.walk(body) if isinstance(each, tree.Call)]
    targets = (target for statement in body for target in syntax.targets(statement))
    does_more = len(calls) > len(chain) or not all(isinstance(e, tree.Name) for e in targets)
    return chain[::-1] if is_input and not does_more else []


def _steps_to_loop(iteration: Iteration, run: Event, given: tree.Node) -> list[tree.Node]:
    """The expressions from the net's argument back to the batch, even through one helper's call."""
    if iteration.holds(given):
        return _steps_back(iteration, given)
    program, function = iteration.program, bindings.function_of(given)
    call = run.frame.activation.node
    if not isinstance(function, tree.FunctionDef) or not isinstance(call, tree.Call):
        return []
    calls = program.calls_of(function)
    if not iteration.holds(call) or any(each.node is not call for each in calls):
        return []
    for argument in call.args:
        parameters = parameters_for(argument, call, calls[0])
        inner = _steps_back(Iteration(program, function, [*parameters], function.body), given)
        if inner and isinstance(inner[-1], tree.Name) and not argument.star:
            outer = _steps_back(iteration, argument.value)
            return inner + outer if outer else []
    return []


def _steps_back(iteration: Iteration, node: tree.Node) -> list[tree.Node]:
    """The expressions from the node back to the batch: `x / 255`, `x`. Empty if one is impure."""
    steps = [node]
    while not _is_batch(iteration, node):
        operation, value = operation_at(iteration.program, node), paths.sole_value(node)
        is_pure = operation and operation.row and operation.row.is_pure
        if value is not node and iteration.holds(value):
            node = value
        elif isinstance(node, tree.BinOp) and iteration.is_fixed(node.right):
            node = node.left
        elif is_pure and (operand := varying_operand(iteration, node)):
            node = operand
        else:
            return []
        steps.append(node)
    return steps


def _is_batch(iteration: Iteration, node: tree.Node) -> bool:
    """Whether this is the loop's variable, `batch.data[0]`, or rows such as `array[i : i + n]`."""
    if not isinstance(node, tree.Subscript) or isinstance(node.index, tree.Collection):
        return iteration.is_target(node)
    is_lookup = iteration.is_fixed(node.value) and iteration.varies(node.index)
    return is_lookup or _is_batch_data(iteration, node)


def _is_batch_data(iteration: Iteration, node: tree.Node) -> bool:
    match node:
        case tree.Subscript(
            value=tree.Attribute(attr="data") as data, index=tree.Constant(value=0)
        ):
            return iteration.is_target(data.value)
    return False


def _needs_data_itself(found: FrozenFeatures) -> bool:
    """Whether anything but the frozen layers gets the samples, so that they must be read anyway."""
    names = (each for each in found.steps if isinstance(each, tree.Name))
    definitions = (each for name in names for each in paths.definitions_reaching(name))
    reads = (read for each in definitions for read in paths.references_reached(each))
    return any(each not in found.steps and not _gives_length(each) for each in reads)


def _gives_length(read: tree.Node) -> bool:
    return any(measured_array(outer) is read for outer in bindings.enclosing(read))


def _repeats_samples(program: Program, found: FrozenFeatures) -> bool:
    """Whether every epoch seems to get the same samples, without augmentation."""
    source, loader = found.steps[-1], found.loader
    is_batch_data = _is_batch_data(found.iteration, source)
    if isinstance(source, tree.Subscript) and not is_batch_data:
        return _is_unchanged_table(program, source.value, found.epochs)
    if not loader or loader.origin.frame.is_inside(found.epochs):
        return False
    if is_batch_data:
        shuffle = loader.origin.args.get(3, "shuffle")
        is_ordered = shuffle is None or constant(shuffle) is False
        return loader.api == "mxnet.io.NDArrayIter" and is_ordered
    has_dataset = loader.api == knowledge.DATA_LOADER and isinstance(loader.wraps, Object)
    if not has_dataset or _needs_data_itself(found):
        return False
    fetches = (e for e in program.activations if e.role == "data" and e.receiver is loader)
    return not any(_may_vary(event) for fetch in fetches for event in program.inside(fetch))


def _is_unchanged_table(program: Program, table: tree.Node, epochs: Loop) -> bool:
    """Whether the array `table` is made before the epochs, and not changed or shuffled in them."""
    values, epoch = program.values_of(table), iteration_of(program, epochs.node)
    if not values or not bindings.variable_of(table):
        return False
    is_older = all(each.origin and not each.origin.frame.is_inside(epochs) for each in values)
    is_changed = epoch and epoch.holds(table) and not epoch.is_fixed(table)
    shuffles = (event for event in program.inside(epochs) if event.short_name == "shuffle")
    is_shuffled = any(value in values for shuffle in shuffles for value in shuffle.args.all())
    return is_older and not is_changed and not is_shuffled


def _may_vary(event: Event) -> bool:
    """Whether this part of fetching a sample draws random numbers, or is not known."""
    if event.kind == "run" and isinstance(event.receiver, Block):
        layer = knowledge.layer(event.receiver.api)
        return not event.receiver.cls and (layer is None or layer.is_random)
    is_unknown = event.kind in ("call", "run") and not rows_for(event)
    return is_unknown or draws_numbers(event)


def _is_frozen(program: Program, block: Block) -> bool:
    """Whether training leaves all of a block's weights as they are."""
    if trained_blocks(program) is None or not is_accounted_for(program, block):
        return False
    if not trainers_of(program, block):
        return True
    frozen = set()
    for setting, value in grad_req_settings(program):
        if not may_concern(program, setting.receiver, block):
            continue
        if constant(value) != "null":
            return False
        if not setting.frame.guards():
            frozen |= {e for e, is_choice in blocks_of(program, setting.receiver) if not is_choice}
    return not frozen.isdisjoint(holders(program, block))
