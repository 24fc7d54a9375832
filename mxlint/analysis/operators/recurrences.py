"""Recurrences that run step by step although one fused operator could run them whole."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.operators.feedback import Rounds
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Block, Unknown, Value, constant
from mxlint.source import tree

_STOCK = re.compile(r"mxnet\.(gluon\.)?rnn\.(RNN|LSTM|GRU)Cell")
_STACK = re.compile(r"mxnet\.(gluon\.)?rnn\.((Hybrid)?SequentialRNN|Bidirectional)Cell")
_DROPOUT = re.compile(r"mxnet\.(gluon\.)?rnn\.DropoutCell")
_ONE_STEP = re.compile(r"expand_dims|newaxis|\[None\b|reshape\(+1,|(\w+) ?: ?\1 ?\+ ?1\b")


def _is_fusable(program: Program, value: Value, depth: int = 0) -> bool:
    """Whether this is a stock cell, or a stack of nothing else. `mx.rnn` cells are not blocks."""
    for cell in value.options():
        made = cell.origin
        if (
            not made
            or made.kind != "call"
            or depth > 3
            or (isinstance(cell, Block) and cell.part_of)
        ):
            return False
        if _STACK.fullmatch(made.name):
            parts = [each for each in _parts(program, cell, made) if not _is_dropout(each)]
            if not parts or not all(_is_fusable(program, each, depth + 1) for each in parts):
                return False
        elif not _STOCK.fullmatch(made.name) or _has_own_activation(made):
            return False
    return True


def _parts(program: Program, stack: Value, made: Event) -> list[Value]:
    if isinstance(stack, Block):
        return stack.added
    added = [each.args.all() for each in program.find("method", "add") if each.receiver is stack]
    given = [each for each in made.args.all() if isinstance(each, Unknown) and each.origin]
    return [*given, *(each for values in added for each in values)]


def _is_dropout(cell: Value) -> bool:
    return bool(cell.origin and _DROPOUT.fullmatch(cell.origin.name))


def _has_own_activation(made: Event) -> bool:
    keywords = made.args.keywords
    allowed = ("tanh", "relu") if made.short_name == "RNNCell" else ("tanh",)
    is_odd = "activation" in keywords and constant(keywords["activation"]) not in allowed
    return is_odd or "recurrent_activation" in keywords


def _repeats(program: Program, event: Event) -> bool:
    """Whether this is part of a model, not a demonstration that runs once."""
    return bool(event.frame.forward or program.hot(event))


def unrolled_cells(program: Program) -> Iterator[Event]:
    calls = program.find("method", "unroll")
    fusable = {call: _is_fusable(program, call.receiver) for call in calls}
    mixed = {call.node for call in calls if not fusable[call]}
    for call in calls:
        masks = call.args.get(5, "valid_length")
        is_masked = masks is not None and constant(masks) is not None
        if call.node in mixed or is_masked or constant(call.args.get(0, "length")) == 1:
            continue
        if _repeats(program, call) or not isinstance(call.receiver, Block):
            yield call


def stepped_recurrences(program: Program) -> Iterator[tuple[Event, Loop]]:
    """The calls that take one step of a known sequence, and only pass their state on."""
    for run in (*program.find("run"), *program.find("call", "")):
        loop = run.frame.loops[-1] if run.frame.loops else None
        layer = run.receiver
        if not loop or not layer.origin or loop.activation is not run.frame.activation:
            continue
        is_fused = isinstance(layer, Block) and layer.api in knowledge.FUSED_RNNS and not layer.cls
        if not is_fused and not _is_fusable(program, layer):
            continue
        if not isinstance(loop.node, tree.For) or not isinstance(run.node, tree.Call):
            continue
        is_repeated = run.frame.forward or len(run.frame.loops) > 1 or loop.activation.function
        if is_repeated and run.frame.branch is loop and _steps(run.node, loop, loop.node, is_fused):
            yield run, loop


def _steps(call: tree.Call, loop: Loop, head: tree.For, is_fused: bool) -> bool:
    given, state = syntax.argument(call, 0, "inputs"), syntax.argument(call, 1, "states")
    rounds, statement = Rounds(head), syntax.statement_of(call)
    if not given or not state or rounds.ends_early or rounds.varies(call.func):
        return False
    if rounds.writers.get(state.value.text) != [statement]:
        return False
    if rounds.feeds_back(call, given.value) or not rounds.varies(given.value):
        return False
    sources = rounds.sources(given.value)
    if is_fused and not any(_ONE_STEP.search(each.text) for each in sources):
        return False
    return _walks_known_sequence(loop, rounds, sources)


def _walks_known_sequence(loop: Loop, rounds: Rounds, sources: list[tree.Node]) -> bool:
    for each in underlying(loop.iterable):
        if isinstance(each, Array) or (each.origin is None and _holds_steps(each)):
            return True
    return any(
        isinstance(node, tree.Subscript)
        and rounds.varies(node.index)
        and not rounds.varies(node.value)
        for node in syntax.walk(sources)
    ) or any("slice_axis" in each.text for each in sources)


def _holds_steps(sequence: Value) -> bool:
    pieces = (each.origin for each in sequence.contents() if isinstance(each, Array))
    return any(made and made.short_name in ("split", "SliceChannel") for made in pieces)
