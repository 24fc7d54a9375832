from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.arrays import devices
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.loops.heat import is_net_run, is_off_by_default
from mxlint.analysis.nets.training import asks_for_pretrained
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Block, Items, Value, objects
from mxlint.codemods import edits
from mxlint.codemods.imports import move_method
from mxlint.codemods.plan import Plan, planner
from mxlint.findings import Severity
from mxlint.knowledge.devices import DEVICE_KEYWORDS, PLACE_PARAMETERS
from mxlint.knowledge.loading import LOADS_WEIGHTS
from mxlint.rule import Violation, note, rule
from mxlint.source import tree


class MisplacedLoad(NamedTuple):
    load: Event
    device: Value
    evidence: Event
    """The call that names the GPU."""
    runs: list[Event]


@rule("MX506", "parameters-on-wrong-device", fixable=True)
def check(program: Program) -> Iterator[Violation]:
    """Parameters are loaded without a device, so a net that is meant for the GPU stays on the CPU.

    `load_parameters` puts parameters that have no device yet on the CPU. The `ctx` that a model zoo
    is given applies only to the weights that it downloads. With inputs on the CPU the program then
    works, and never uses the GPU; with inputs on the GPU it fails.

    ## Remedy

    Pass `ctx` to `load_parameters` or `SymbolBlock.imports`, and move the inputs there too. The fix
    does both. It is unsafe, because the outputs then lie on the GPU.

    ## When not to apply it

    When the net is meant to run on the CPU. A net that is initialised, moved with `reset_ctx`, or
    handed to code that may do either is not reported.
    """
    for misplaced in _misplaced_loads(program):
        crashes = misplaced.evidence.kind == "run"
        outcome = "so the net fails on inputs on the GPU" if crashes else "so the GPU is not used"
        evidence = "its input is on the GPU" if crashes else "this `ctx` does not place the net"
        yield Violation(
            misplaced.load,
            f"the parameters are loaded onto the CPU, {outcome}",
            "pass `ctx` here, and move the inputs to that device",
            [note(misplaced.evidence, evidence)],
            _load_onto_device(program, misplaced),
            severity=Severity.WRONG if crashes else None,
        )


def _misplaced_loads(program: Program) -> Iterator[MisplacedLoad]:
    loads = [(each, each.receiver, 1) for each in program.find("method", *LOADS_WEIGHTS)]
    loads += [(e, e.result, 3) for e in program.find("call", f"{knowledge.SYMBOL_BLOCK}.imports")]
    for load, net, position in loads:
        if not isinstance(net, Block) or load.args.get(position, "ctx", "device"):
            continue
        if is_off_by_default(load):
            continue
        runs = [each for each in program.done_to(net) if is_net_run(each)]
        if runs and not _may_be_placed(program, net, load):
            for device, evidence in _wanted_gpus(program, net, runs):
                yield MisplacedLoad(load, device, evidence, runs)
                break


def _may_be_placed(program: Program, net: Block, load: Event) -> bool:
    """Whether the net's parameters may get a device elsewhere. Loading keeps that device."""
    family = set(net.family())
    if net.part_of or any(each.escape or _is_pretrained(each) for each in family):
        return True
    is_child = any(net in block.children() for block in program.blocks)
    if is_child or devices.default_devices(program, load):
        return True
    for call in program.find("method", *PLACE_PARAMETERS, *LOADS_WEIGHTS):
        owner = getattr(call.receiver, "wraps", None) or call.receiver
        is_placing = call.name not in LOADS_WEIGHTS or len(call.args.all()) > 1
        if call is not load and is_placing and (owner in family or not objects(owner, "block")):
            return True
    return False


def _is_pretrained(block: Block) -> bool:
    return block.origin.args.is_open or asks_for_pretrained(block.origin)


def _wanted_gpus(program: Program, net: Block, runs: list[Event]) -> Iterator[tuple[Value, Event]]:
    """Each GPU that holds the net's inputs or is passed to its constructor, with that call."""
    for run in runs:
        for array in (each for each in run.args.contents() if isinstance(each, Array)):
            device = devices.device_of(array)
            if device and devices.is_gpu(program, device):
                yield device, run
    for name in sorted(DEVICE_KEYWORDS):
        device = net.origin.args.keywords.get(name)
        if device and devices.is_gpu(program, device):
            yield device, net.origin


@planner("load the parameters onto the GPU")
def _load_onto_device(plan: Plan, program: Program, misplaced: MisplacedLoad) -> None:
    call = misplaced.load.node
    if not isinstance(call, tree.Call):
        plan.refuse(call, "the parameters are not loaded by a plain call")
    plan.add_arguments(call, [f"ctx={_spell(plan, program, misplaced.device, call)}"])
    plan.assume(call, "the net is meant to run on that device, and its results are read from there")
    for run in misplaced.runs:
        arguments = getattr(run.node, "args", [])
        plan.require(not any(each.star for each in arguments), run.node, "its inputs are not named")
        for argument, value in zip(arguments, run.args.all(), strict=False):
            if not devices.is_on_gpu(program, value):
                is_single = not misplaced.device.each(Items) and not value.each(Items)
                plan.require(is_single, argument, "it is not clear where this input should go")
                device = _spell(plan, program, misplaced.device, argument)
                moved = f"{edits.as_operand(argument.value)}.{move_method(program)}({device})"
                plan.replace(argument.value, moved)


def _spell(plan: Plan, program: Program, device: Value, place: tree.Node) -> str:
    """Code for the device at this place: a variable that holds it, or else a call like `gpu(0)`."""
    options = set(device.options())
    written = [node for option in options for node in program.expressions_of(option)]
    written = [node for node in written if node.module is place.module]
    written = [node for node in written if set(program.values_of(node)) >= options]
    written.sort(key=lambda each: (not bindings.variable_of(each), each.start))
    for candidate in written:
        names = syntax.names_in(candidate)
        if all(_is_known_at(each, place) for each in names):
            return candidate.text
    plan.refuse(place, "the device has no name here")


def _is_known_at(name: tree.Name, place: tree.Node) -> bool:
    """Whether the name means the same variable at the place, and is assigned by then."""
    binding, function = bindings.binding_of(name), bindings.function_of(place)
    index = bindings.index_of(place.module)
    anchor = next(e for e in syntax.walk([syntax.statement_of(place)]) if e in index.scopes)
    if binding is None or index.look_up(name.id, index.scopes[anchor]) is not binding:
        return False
    is_outer = binding.scope.runs_in.node is not function
    return is_outer or all(each.end <= place.start for each in paths.definitions_reaching(name))
