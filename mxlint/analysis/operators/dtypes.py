"""Where a program computes in float16 or float64, and whether it keeps to the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis.events import Event, Guard
from mxlint.analysis.flow.arrays import dtype_named
from mxlint.analysis.graphs.nets import holders
from mxlint.analysis.heat import is_switched_off
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Block, Const, Object, Value

_PLACES = {
    "initialize": 1,
    "load_parameters": 1,
    "load_params": 1,
    "reset_ctx": 0,
    "reset_device": 0,
    "simple_bind": 0,
    "bind": 0,
    "Module": 4,
    "split_and_load": 1,
    **dict.fromkeys(knowledge.MOVES - {"copyto"}, 0),
}
"""The position of the device among the arguments of the calls that take one."""
_SYMBOL_TYPES = [f"mxnet.sym.{name}" for name in ("Cast", "cast", "Variable", "var")]
_LAYERS = [f"mxnet.sym.{name}" for name in ("FullyConnected", "Convolution")]


class Typed(NamedTuple):
    choice: Event
    dtype: str
    work: Event
    """What then computes in that type."""


def odd_types(program: Program) -> Iterator[Typed]:
    for find in (_nets, _symbols, _arrays):
        for found in find(program):
            guards = (each for each in found.choice.frame.chain() if isinstance(each, Guard))
            if not any(map(is_switched_off, guards)):
                yield found


def _odd_type(value: Value | None) -> str:
    name = dtype_named(value)
    return name if name in ("float16", "float64") else ""


def _nets(program: Program) -> Iterator[Typed]:
    casts = [each for each in program.find("method", "cast") if isinstance(each.receiver, Block)]
    built = [block.origin for block in program.blocks if "dtype" in block.origin.args.keywords]
    for choice in dict.fromkeys((*casts, *built)):
        is_cast = choice.kind == "method"
        net = choice.receiver if is_cast else choice.result
        dtype = _odd_type(choice.args.get(0 if is_cast else None, "dtype"))
        if not dtype or not isinstance(net, Block) or (net.cls and not is_cast):
            continue
        done = [event for each in holders(program, net) for event in program.done_to(each)]
        later = sorted((e for e in done if e.index > choice.index), key=lambda e: e.index)
        until = next((e.index for e in later if e.name == "cast"), len(program.events))
        runs = [e for e in later if e.kind == "run" and e.index < until]
        runs = [run for run in runs if run.frame.root.role != "probe"]
        if runs:
            yield Typed(choice, dtype, next(filter(program.hot, runs), runs[0]))


def _symbols(program: Program) -> Iterator[Typed]:
    """A cast or an input that goes straight into a layer, in a program that runs a graph."""
    runs = (run for run in program.find("run") if isinstance(run.receiver, Object))
    run = next((each for each in runs if not isinstance(each.receiver, Block)), None)
    for layer in program.find("call", *_LAYERS) if run else ():
        data = layer.args.get(0, "data")
        choice = data.origin if data else None
        if run and choice and choice.name in _SYMBOL_TYPES:
            position = None if choice.short_name.lower().startswith("var") else 1
            if dtype := _odd_type(choice.args.get(position, "dtype")):
                yield Typed(choice, dtype, run)


def _arrays(program: Program) -> Iterator[Typed]:
    """Hot arithmetic on an array that was made in float16."""
    for work in program.find("operator"):
        for operand in work.args.positional:
            choice = operand.origin if isinstance(operand, Array) else None
            if choice and choice.kind in ("call", "method"):
                position = 0 if choice.name == "astype" else None
                if _odd_type(choice.args.get(position, "dtype")) == "float16" and program.hot(work):
                    yield Typed(choice, "float16", work)


@once_per_program
def keeps_to_cpu(program: Program) -> bool:
    """Whether every device that the program hands to MXNet is known to be a CPU."""
    if program.target.device or program.uses_gpu:
        return not program.uses_gpu
    for event in (*program.find("call"), *program.find("method")):
        if event.frame.activation.is_assumed:
            continue
        is_module_bind = isinstance(event.receiver, Object) and event.name == "bind"
        position = None if is_module_bind else _PLACES.get(event.short_name)
        names = ("ctx", "context", "device", "ctx_list")
        if position is None and event.args.keywords.keys().isdisjoint(names):
            continue
        place = event.args.get(position, *names)
        if place and not all(map(_is_cpu, place.contents())):
            return False
    return True


def _is_cpu(place: Value) -> bool:
    if isinstance(place, Object):
        return place.api in ("mxnet.cpu", "mxnet.current_context") or place.kind == "loader"
    return isinstance(place, Const)
