"""Frozen layers that compute the same features from the same samples in every epoch."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import operation_at
from mxlint.analysis.events import Event, Guard, Loop
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.interpreter.gluon import forward_of
from mxlint.analysis.loops.heat import feeders, is_net_run
from mxlint.analysis.loops.iterations import Iteration, iteration_of, without_docstring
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

from .._shared.unused_gradients import blocks_of, is_accounted_for, trained_blocks, trainers_of

_FEWEST_EPOCHS = 3


class Split(NamedTuple):
    """Two chains of blocks that make up a net, each as the code to write after the net's name."""

    frozen: list[str]
    rest: list[str]
    blocks: tuple[Block, ...] = ()
    """Those that the frozen chain runs."""
    cut: tree.Call | None = None
    """The frozen child's call in a forward that does more. The first of `rest` is its block."""


class FrozenFeatures(NamedTuple):
    run: Event
    call: tree.Call
    net: Block
    split: Split
    epochs: Loop
    batches: Loop
    iteration: Iteration
    steps: list[tree.Node]
    """The expressions from the net's argument back to the loop's target or a table's rows."""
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
        steps = _steps_to_loop(iteration, run, call.args[0].value) if split.frozen else []
        loader = next(iter(feeders(batches)), None)
        found = FrozenFeatures(run, call, net, split, epochs, batches, iteration, steps, loader)
        if steps and _repeats_samples(program, found):
            yield found


class _Splitter:
    def __init__(self, program: Program, run: Event, epochs: Loop) -> None:
        self._program = program
        self._epochs = epochs
        self._is_training = bool(recording(run) or run.frame.within("mxnet.autograd.train_mode"))
        self._draws = [each for each in events_of_run(program, run) if _draws(each)]

    def split(self, block: Block, code: str) -> Split:
        """Nothing is frozen unless that part has weights, and so is worth keeping."""
        if self._is_constant(block):
            return Split([code], [], (block,)) if has_weights(block) else Split([], [code])
        if block.api.startswith("mxnet.gluon.model_zoo.vision.") and not block.cls:
            return self._split_zoo_net(block, code)
        chain = _chain(self._program, block)
        if block.cls and not chain:
            return self._split_forward(block, code)
        count = next((n for n, (_, e) in enumerate(chain) if not self._is_constant(e)), len(chain))
        if count == len(chain):
            return Split([], [code])
        inner = self.split(chain[count][1], code + chain[count][0])
        if not inner.frozen and not any(has_weights(each) for _, each in chain[:count]):
            return Split([], [code])
        after = count + bool(inner.frozen)
        if block.cls:
            first, last = ([code + e for e, _ in part] for part in (chain[:count], chain[after:]))
        else:
            first = [f"{code}[:{count}]"] * bool(count)
            last = [f"{code}[{after}:]"] * (after < len(chain))
        blocks = (*(each for _, each in chain[:count]), *inner.blocks)
        rest = (inner.rest if inner.frozen else []) + last
        return Split(first + inner.frozen, rest, blocks, inner.cut)

    def _split_forward(self, block: Block, code: str) -> Split:
        """A forward that gives its input to a frozen child, and to nothing else."""
        forward = forward_of(block)
        skipped = 2 if forward and forward.name == "hybrid_forward" else 1
        inputs = forward.node.params[skipped:] if forward else []
        reads = paths.references_reached(inputs[0]) if len(inputs) == 1 else []
        match list(islice(bindings.enclosing(reads[0]), 2)) if len(reads) == 1 else None:
            case [
                _,
                tree.Call(func=tree.Attribute(value=tree.Name(), attr=name), args=[_]) as call,
            ]:
                child = block.attributes.get(name)
                if isinstance(child, Block) and has_weights(child) and self._is_constant(child):
                    return Split([f"{code}.{name}"], [code], (child,), call)
        return Split([], [code])

    def _split_zoo_net(self, block: Block, code: str) -> Split:
        whole = block.part_of or block
        features = whole.attributes.get("features")
        named = constant(whole.origin.args.get(0, "name"))
        tail = training.random_tail(str(named) if whole.name == "get_model" else whole.name)
        is_features = isinstance(features, Block) and features.part_of is whole
        if not tail or not is_features or block not in (whole, features):
            return Split([], [code])
        if not isinstance(features, Block) or not self._keeps_weights(features):
            return Split([], [code])
        layers = code if block is features else f"{code}.features"
        last = [] if block is features else [f"{code}.output"]
        return Split([f"{layers}[:-{tail}]"], [f"{layers}[-{tail}:]", *last], (features,))

    def _keeps_weights(self, block: Block) -> bool:
        program, related = self._program, relatives(self._program, block)
        done = (each for one in holders(program, block) for each in program.done_to(one))
        writes = training.WRITE_WEIGHTS | {"cast"}
        return is_frozen(program, block) and not any(
            each.called in writes and each.frame.is_inside(self._epochs)
            for each in (*done, *parameter_uses(program, related))
        )

    def _is_constant(self, block: Block) -> bool:
        """Whether a sample gives the same output in every epoch, whatever else is in its batch."""
        family = block.family()
        if any(
            each.frame.forward and each.frame.forward.receiver in family for each in self._draws
        ):
            return False
        if self._is_training and not all(map(_ignores_mode, family)):
            return False
        return self._keeps_weights(block) if has_weights(block) else all(map(_is_plain, family))


def _is_plain(block: Block) -> bool:
    layer = knowledge.layer(block.api)
    return not block.cls and layer is not None and not any("init" in e for e in layer.parameters)


def _ignores_mode(block: Block) -> bool:
    layer = knowledge.layer(block.api)
    if block.cls or layer is None or not block.api.startswith("mxnet.gluon.nn."):
        return bool(block.cls)
    is_fixed = constant(block.origin.args.keywords.get("use_global_stats")) is True
    return not layer.is_random and (is_fixed or not layer.has_running_statistics)


def _draws(event: Event) -> bool:
    return event.kind in ("call", "method") and any(row.is_random for row in rows_for(event))


def _chain(program: Program, block: Block) -> list[tuple[str, Block]]:
    """The children that a block runs one after the other, if it does nothing else."""
    if not (forward := forward_of(block)):
        return [(f"[{at}]", each) for at, each in enumerate(layers_of(program, block))]
    last = forward.node.body[-1] if isinstance(forward.node, tree.FunctionDef) else None
    node, found = last.value if isinstance(last, tree.Return) else None, []
    while node and not isinstance(paths.sole_value(node), tree.Name):
        match paths.sole_value(node):
            case tree.Call(func=tree.Attribute(value=tree.Name(), attr=name), args=[given]) if (
                isinstance(child := block.attributes.get(name), Block)
            ):
                found.append((f".{name}", child))
                node = given.value
            case _:
                return []
    is_input = node and all(type(e) is tree.Parameter for e in paths.definitions_reaching(node))
    body = (
        without_docstring(forward.node.body) if isinstance(forward.node, tree.FunctionDef) else []
    )
    calls = [each for each in syntax.walk(body) if isinstance(each, tree.Call)]
    assigned = (each for statement in body for each in syntax.targets(statement))
    does_more = len(calls) > len(found) or not all(isinstance(e, tree.Name) for e in assigned)
    return found[::-1] if is_input and not does_more else []


def _steps_to_loop(iteration: Iteration, run: Event, given: tree.Node) -> list[tree.Node]:
    """The net may run in a function for one step, if only this loop calls that."""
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
            return outer and inner + outer
    return []


def _steps_back(iteration: Iteration, node: tree.Node) -> list[tree.Node]:
    """Nothing, unless each is a pure operation on the next."""
    found = [node]
    while True:
        node = found[-1]
        operation = operation_at(iteration.program, node)
        if (
            iteration.is_target(node)
            or _is_rows(iteration, node)
            or _is_batch_data(iteration, node)
        ):
            return found
        if (value := paths.sole_value(node)) is not node and iteration.holds(value):
            found.append(value)
        elif isinstance(node, tree.BinOp) and iteration.is_fixed(node.right):
            found.append(node.left)
        elif operation and operation.operand and operation.row and operation.row.is_pure:
            if not all(map(iteration.is_fixed, operation.options)):
                return []
            found.append(operation.operand)
        else:
            return []


def _is_batch_data(iteration: Iteration, node: tree.Node) -> bool:
    match node:
        case tree.Subscript(
            value=tree.Attribute(value=batch, attr="data"), index=tree.Constant(value=0)
        ):
            return iteration.is_target(batch)
    return False


def _needs_data_itself(found: FrozenFeatures) -> bool:
    """Whether anything but the frozen layers gets the samples, so that they must be read anyway."""
    names = (each for each in found.steps if isinstance(each, tree.Name))
    definitions = (each for name in names for each in paths.definitions_reaching(name))
    reads = (read for each in definitions for read in paths.references_reached(each))
    return any(each not in found.steps and not _gives_length(each) for each in reads)


def _gives_length(read: tree.Node) -> bool:
    outer = bindings.parent_of(read)
    match outer, outer and bindings.parent_of(outer):
        case tree.Attribute(attr="shape"), tree.Subscript(index=tree.Constant(value=0)):
            return True
        case tree.Argument(), tree.Call(func=func):
            return bindings.is_builtin(func, "len")
    return False


def _is_rows(iteration: Iteration, node: tree.Node) -> bool:
    if not isinstance(node, tree.Subscript) or isinstance(node.index, tree.Collection):
        return False
    return iteration.is_fixed(node.value) and iteration.varies(node.index)


def _repeats_samples(program: Program, found: FrozenFeatures) -> bool:
    source, loader = found.steps[-1], found.loader
    if _is_batch_data(found.iteration, source):
        is_array = loader is not None and loader.api == "mxnet.io.NDArrayIter"
        shuffle = loader.origin.args.get(3, "shuffle") if loader else None
        is_ordered = is_array and (shuffle is None or constant(shuffle) is False)
        return is_ordered and bool(loader and not loader.origin.frame.is_inside(found.epochs))
    if isinstance(source, tree.Subscript):
        table = bindings.variable_of(source.value)
        made = [each.origin for each in program.values_of(source.value)]
        epoch = iteration_of(program, found.epochs.node)
        is_older = bool(made) and all(e and not e.frame.is_inside(found.epochs) for e in made)
        is_changed = epoch and epoch.holds(source) and not epoch.is_fixed(source.value)
        return (
            bool(table) and is_older and not is_changed and not _shuffles_in_place(program, found)
        )
    if not loader or loader.api != knowledge.DATA_LOADER or not isinstance(loader.wraps, Object):
        return False
    if loader.origin.frame.is_inside(found.epochs) or _needs_data_itself(found):
        return False
    fetches = (e for e in program.activations if e.role == "data" and e.receiver is loader)
    return not any(_may_vary(event) for each in fetches for event in program.inside(each))


def _shuffles_in_place(program: Program, found: FrozenFeatures) -> bool:
    source = found.steps[-1]
    tables = program.values_of(source.value) if isinstance(source, tree.Subscript) else []
    shuffles = (each for each in program.inside(found.epochs) if each.short_name == "shuffle")
    return any(value in tables for each in shuffles for value in each.args.all())


def _may_vary(event: Event) -> bool:
    """Whether this part of fetching a sample draws random numbers, or is not known."""
    if event.kind == "run" and isinstance(event.receiver, Block):
        layer = knowledge.layer(event.receiver.api)
        return not event.receiver.cls and (layer is None or layer.is_random)
    is_unknown = event.kind in ("call", "run") and not rows_for(event)
    return is_unknown or _draws(event)


def is_frozen(program: Program, block: Block) -> bool:
    """Whether training leaves all of a block's weights as they are."""
    if trained_blocks(program) is None or not is_accounted_for(program, block):
        return False
    if not trainers_of(program, block):
        return True
    settings = [e for e in grad_req_settings(program) if may_concern(program, e[0].receiver, block)]
    above = holders(program, block)
    return all(constant(value) == "null" for _, value in settings) and any(
        owner in above and not is_choice
        for each, _ in settings
        if not any(isinstance(frame, Guard) for frame in each.frame.chain())
        for owner, is_choice in blocks_of(program, each.receiver)
    )
