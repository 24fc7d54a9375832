"""Move batches off shared memory, where workers leave them and a hybridized net crashes."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays import devices
from mxlint.analysis.events import Event, Loop, is_from_run
from mxlint.analysis.flow.bindings import parent_of
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.loaders.datasets import batch_target, option_of, passes_over
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Array, Object, Value
from mxlint.codemods import edits
from mxlint.codemods.imports import move_method
from mxlint.codemods.plan import Plan
from mxlint.source import tree

from .._shared.batches import ignores_device, is_move


def move_batches(plan: Plan, program: Program, loader: Object) -> bool:
    """Add `as_in_context` wherever a net gets an unmoved batch. Returns whether any net does."""
    runs = _runs_by_device(program).get(loader, [])
    batch_loops = passes_over(program, loader)

    def batch_loop_around(run: Event) -> Loop | None:
        return next((loop for loop in reversed(run.frame.loops) if loop in batch_loops), None)

    for loop, runs_in_loop in grouped((batch_loop_around(run), run) for run in runs).items():
        if not (loop and _move_targets(plan, program, loop, loader)):
            for run in runs_in_loop:
                _move_arguments(plan, program, run, loader)
    return bool(runs)


@once_per_program
def _runs_by_device(program: Program) -> dict[Value, list[Event]]:
    """The runs of nets, keyed by their inputs' device. An unmoved batch's device is its loader."""
    return grouped(
        (device, run)
        for run in program.find("run")
        if not run.frame.forward
        for device in {device for each in run.args.all() for device in _devices_of_inputs(each)}
    )


def _devices_of_inputs(value: Value) -> list[Value]:
    arrays = (e for e in value.contents() if isinstance(e, Array) and not is_from_run(e))
    return [device for each in arrays if each.device for device in each.device.options()]


def _move_call(plan: Plan, program: Program, place: tree.Node, run: Event) -> str:
    """The text to put after an array, such as `.as_in_context(mx.cpu())`."""
    is_chosen = devices.default_devices(program, run) or devices.default_device_changes(program)
    device = plan.spell(place, "mxnet.current_context" if is_chosen else "mxnet.cpu")
    return f".{move_method(program)}({device}())"


def _move_arguments(plan: Plan, program: Program, run: Event, loader: Object) -> None:
    """Move the loader's batches in the call: `net(x)` to `net(x.as_in_context(mx.cpu()))`."""
    call = run.node
    is_shared = program.uses_gpu and run.frame.activation is not loader.origin.frame.activation
    if not isinstance(call, tree.Call) or is_shared or any(each.star for each in call.args[:-1]):
        plan.refuse(call, "this net gets batches that would be in shared memory")
    values = run.args.all()
    for position, argument in enumerate(call.args):
        given = values[position : None if argument.star else position + 1]
        if not any(loader in _devices_of_inputs(value) for value in given):
            continue
        node, move = argument.value, _move_call(plan, program, call, run)
        is_plain = all(isinstance(each, Array) and each.device is loader for each in given)
        plan.require(is_plain, node, "some of these arrays would be in shared memory")
        if argument.star:
            plan.replace(node, f"[part{move} for part in {node.text}]")
        else:
            plan.replace(node, edits.as_operand(node) + move)


def _move_targets(plan: Plan, program: Program, loop: Loop, loader: Object) -> bool:
    """Start the loop's body with `x = x.as_in_context(...)`. Returns whether that was done."""
    node = loop.node
    if not isinstance(node, tree.For) or not edits.starts_own_line(node.body[0]):
        return False
    target = batch_target(program, node, loader)
    # Default batching makes an array of every field; a custom function may keep lists.
    if target is None or option_of(loader, "batchify_fn"):
        return False
    templates = []
    for part in (e for e in syntax.walk([target]) if not isinstance(e, tree.Collection)):
        if not isinstance(part, tree.Name):
            return False
        uses = uses_of(program, part)
        if all(is_move(each) or ignores_device(each) for each in uses):
            continue
        if all(map(_takes_apart, uses)):
            templates.append(f"{part.id} = [part{{}} for part in {part.id}]")
        elif part is not target or any(e.kind in ("method", "operand", "input") for e in uses):
            templates.append(f"{part.id} = {part.id}{{}}")
        else:
            return False
    if templates:
        move = _move_call(plan, program, node, program.inside(loop)[0])
        plan.insert_before(node.body[0], [each.format(move) for each in templates])
    return bool(templates)


def _takes_apart(use: Use) -> bool:
    """Whether the use is `batch[0]`, `x, y = batch` or `*batch`."""
    if isinstance(use.site, tree.Subscript):
        return isinstance(use.site.index, tree.Constant | tree.Name)
    outer = parent_of(use.node)
    is_starred = isinstance(outer, tree.Argument) and outer.star == "*"
    return is_starred or (use.kind == "iterate" and isinstance(use.site, tree.Collection))
