"""Nets that are meant for a GPU, but whose parameters are loaded onto the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import devices
from mxlint.analysis.events import Event, Guard
from mxlint.analysis.heat import is_net_run, is_switched_off
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Block, Const, Value, constant, objects

_PLACES = ("initialize", "reset_ctx", "reset_device", "load", "load_dict", "share_parameters")
_LOADS = ("load_parameters", "load_params")


class MisplacedLoad(NamedTuple):
    load: Event
    device: Value
    evidence: Event
    """The call that names the GPU."""
    runs: list[Event]


def misplaced_loads(program: Program) -> Iterator[MisplacedLoad]:
    loads = [(each, each.receiver, 1) for each in program.find("method", *_LOADS)]
    loads += [(e, e.result, 3) for e in program.find("call", f"{knowledge.SYMBOL_BLOCK}.imports")]
    for load, net, position in loads:
        if not isinstance(net, Block) or load.args.get(position, "ctx", "device"):
            continue
        if any(isinstance(each, Guard) and is_switched_off(each) for each in load.frame.chain()):
            continue
        runs = [each for each in program.done_to(net) if is_net_run(each)]
        if runs and not _may_be_placed(program, net, load):
            for device, evidence in _wanted_gpus(program, net, runs):
                yield MisplacedLoad(load, device, evidence, runs)
                break


def _may_be_placed(program: Program, net: Block, load: Event) -> bool:
    """Parameters that already have a device keep it when they are loaded."""
    family = set(net.family())
    if net.part_of or any(each.escape or _is_pretrained(each) for each in family):
        return True
    if any(net in each.children() for each in program.blocks) or devices.default_devices(
        program, load
    ):
        return True
    for call in program.find("method", *_PLACES, *_LOADS):
        owner = getattr(call.receiver, "wraps", None) or call.receiver
        is_placing = call.name not in _LOADS or len(call.args.all()) > 1
        if call is not load and is_placing and (owner in family or not objects(owner, "block")):
            return True
    return False


def _is_pretrained(block: Block) -> bool:
    given = block.origin.args
    return given.is_open or bool(constant(given.keywords.get("pretrained", Const(False))))


def _wanted_gpus(program: Program, net: Block, runs: list[Event]) -> Iterator[tuple[Value, Event]]:
    for run in runs:
        for array in (
            e for each in run.args.all() for e in each.contents() if isinstance(e, Array)
        ):
            device = devices.device_of(array)
            if device and devices.is_gpu(program, device):
                yield device, run
    for name in ("ctx", "device"):
        device = net.origin.args.keywords.get(name)
        if device and devices.is_gpu(program, device):
            yield device, net.origin
