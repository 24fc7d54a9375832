"""Load a net's parameters onto the device that the program means."""

from __future__ import annotations

from mxlint.analysis import devices, syntax
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.program import Program
from mxlint.analysis.setup.placements import MisplacedLoad
from mxlint.analysis.values import Items, Value
from mxlint.codemods import edits
from mxlint.codemods.input.batch_moves import move_method
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree


@planner("load the parameters onto the GPU")
def load_onto_device(plan: Plan, program: Program, found: MisplacedLoad) -> None:
    call = found.load.node
    if not isinstance(call, tree.Call):
        plan.refuse(call, "the parameters are not loaded by a plain call")
    plan.add_arguments(call, [f"ctx={_spell(plan, program, found.device, call)}"])
    plan.assume(call, "the net is meant to run on that device, and its results are read from there")
    for run in found.runs:
        arguments = getattr(run.node, "args", [])
        plan.require(not any(each.star for each in arguments), run.node, "its inputs are not named")
        for argument, value in zip(arguments, run.args.all(), strict=False):
            if not devices.is_on_gpu(program, value):
                is_single = not found.device.each(Items) and not value.each(Items)
                plan.require(is_single, argument, "it is not clear where this input should go")
                device = _spell(plan, program, found.device, argument)
                moved = f"{edits.as_operand(argument.value)}.{move_method(program)}({device})"
                plan.replace(argument.value, moved)


def _spell(plan: Plan, program: Program, device: Value, place: tree.Node) -> str:
    """A variable that has the device at this place, or else a call with constant arguments."""
    options = set(device.options())
    written = [
        e for each in options for e in program.expressions_of(each) if e.module is place.module
    ]
    written = [each for each in written if set(program.values_of(each)) >= options]
    written.sort(key=lambda each: (not bindings.variable_of(each), each.start))
    for candidate in written:
        names = (each for each in syntax.walk([candidate]) if isinstance(each, tree.Name))
        if all(_is_known_at(each, place) for each in names):
            return candidate.text
    plan.refuse(place, "the device has no name here")


def _is_known_at(name: tree.Name, place: tree.Node) -> bool:
    binding, function = bindings.binding_of(name), bindings.function_of(place)
    index = bindings.index_of(place.module)
    anchor = next(
        each for each in syntax.walk([syntax.statement_of(place)]) if each in index.scopes
    )
    if binding is None or index.look_up(name.id, index.scopes[anchor]) is not binding:
        return False
    is_outer = binding.scope.runs_in.node is not function
    return is_outer or all(each.end <= place.start for each in paths.definitions_reaching(name))
