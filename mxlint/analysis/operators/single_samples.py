"""Loops that run a net on a known collection, one sample at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Event, Loop
from mxlint.analysis.graphs.nets import is_loss
from mxlint.analysis.heat import feeders, is_net_run
from mxlint.analysis.input.datasets import chain
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.operators.feedback import Rounds
from mxlint.analysis.program import Program
from mxlint.analysis.training import recording
from mxlint.analysis.values import Array, Block, Items, Object, Unknown, Value, constant
from mxlint.source import tree

_BATCH_OF_ONE = re.compile(
    r"\[(\w+\.newaxis|None)\b|\[(\w+) ?: ?\2 ?\+ ?1\b|\breshape\((shape=)?\(?1,"
    r"|\bexpand_dims\((.*, ?)?(axis ?= ?)?0\)|\barray\(\[[\w\[\]]+\][,)]|\btransform_eval\("
)
_FIXED_SIZE = re.compile(r"\b(imresize|cv2\.resize|center_crop|fixed_crop|transform_eval)\(")
_FIXING_TRANSFORMS = ("CenterCrop", "RandomResizedCrop")
_LISTINGS = knowledge.words("os.listdir glob.glob glob.iglob")
_UNIFORM_DATASETS = re.compile(r".*\.(\w*MNIST|CIFAR\d+|ArrayDataset)")
_STREAMS = re.compile(r"cv2\.(imshow|waitKey)|matplotlib\..*|builtins\.input|time\.sleep")


class SingleSamples(NamedTuple):
    run: Event
    call: tree.Node
    """The call in the loop's own text that leads to the run."""
    loop: Loop


def single_sample_runs(program: Program) -> Iterator[SingleSamples]:
    for run in filter(is_net_run, program.find("run")):
        loop = program.hot(run)
        if not isinstance(loop, Loop) or not isinstance(run.receiver, Object):
            continue
        if program.heat.kind(loop) == "training" or run.receiver.origin.frame.is_inside(loop):
            continue
        if recording(run) or (isinstance(run.receiver, Block) and is_loss(run.receiver)):
            continue
        if run.frame.loops[-1] is not loop or not isinstance(loop.node, tree.For | tree.Generator):
            continue
        calls = [each for each in run.frame.chain(loop) if isinstance(each, Activation)]
        call = calls[-1].node if calls else run.node
        rounds = Rounds(loop.node)
        given = [each.value for each in call.args] if isinstance(call, tree.Call) else []
        if rounds.ends_early or any(rounds.feeds_back(call, each) for each in given):
            continue
        if not any(map(rounds.varies, given)) or any(map(_keeps_state, calls)):
            continue
        code = [node.text for each in given for node in rounds.sources(each)]
        code += [each.function.node.text for each in calls if each.function]
        if _could_batch(program, loop, "\n".join(code)):
            yield SingleSamples(run, call, loop)


def _keeps_state(call: Activation) -> bool:
    """A tracker or a stateful scorer leaves something on `self` for its next call."""
    definition = call.function.node if call.function else None
    body = syntax.statements(definition.body) if isinstance(definition, tree.FunctionDef) else ()
    return any(isinstance(t, tree.Attribute) for each in body for t in syntax.targets(each))


def _could_batch(program: Program, loop: Loop, code: str) -> bool:
    events = program.inside(loop)
    if any(each.name in knowledge.CLOCKS or _STREAMS.fullmatch(each.name) for each in events):
        return False
    is_resized = bool(_FIXED_SIZE.search(code)) or any(
        each.kind == "run" and each.name in _FIXING_TRANSFORMS for each in events
    )
    if sources := feeders(loop):
        return all(_yields_single_rows(each) for each in sources)
    if not _BATCH_OF_ONE.search(code):
        return False
    collections = underlying(loop.iterable) + _measured(program, loop)
    return any(_is_uniform(each) or (is_resized and _is_listed(each)) for each in collections)


def _measured(program: Program, loop: Loop) -> list[Value]:
    """The arrays that a loop over a range takes its samples from."""
    picks = (each for each in program.inside(loop) if each.kind == "index")
    return [
        each.receiver
        for each in picks
        if loop not in each.receiver.sources
        and any(loop in index.sources for index in each.args.positional)
    ]


def _yields_single_rows(feeder: Object) -> bool:
    args = feeder.origin.args
    if feeder.api == "mxnet.io.NDArrayIter":
        size = args.get(2, "batch_size")
        return size is None or constant(size) == 1
    datasets = chain(feeder.wraps) if feeder.api == knowledge.DATA_LOADER else []
    is_uniform = bool(datasets) and _is_uniform(datasets[-1])
    return is_uniform and constant(args.get(1, "batch_size")) == 1


def _is_uniform(collection: Value) -> bool:
    """Whether this is all there from the start, and its items have one shape."""
    if isinstance(collection, Object):
        rows = collection.origin.args.positional if collection.name == "ArrayDataset" else []
        is_stock = not collection.cls and bool(_UNIFORM_DATASETS.fullmatch(collection.api))
        return is_stock and all(map(_is_uniform, rows))
    if isinstance(collection, Array):
        made = collection.origin
        return made is not None and made.kind not in ("run", "unpack") and collection.style != "sym"
    made = collection.origin
    is_ragged = made is not None and "allow_pickle" in made.args.keywords
    is_range = made is not None and made.short_name in ("arange", "linspace", "permutation")
    is_numpy = isinstance(collection, Unknown) and collection.library == "numpy"
    return is_numpy and not is_ragged and not is_range


def _is_listed(collection: Value) -> bool:
    if isinstance(collection, Items):
        return collection.is_filled or (collection.is_exact and bool(collection.items))
    return collection.origin is not None and collection.origin.name in _LISTINGS
