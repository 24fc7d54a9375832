"""Move batches off shared memory, where workers leave them and a hybridized net crashes."""

from __future__ import annotations

import re

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.input.datasets import passes_over
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Array, Object, Value
from mxlint.codemods import edits
from mxlint.codemods.deferral import mentions
from mxlint.codemods.plan import NoFixError
from mxlint.findings import Edit
from mxlint.source import tree

_MOVES = re.compile(r"as_in_context|as_in_ctx|to_device|split_and_load|copyto")


def move_batches(program: Program, loader: Object) -> list[Edit]:
    """Edits that put on the CPU, where they were without workers, the batches that a net gets."""
    passes = passes_over(program, loader)
    runs: dict[Loop, list[Event]] = {}
    changes: list[Edit] = []
    for run in _runs_by_device(program).get(loader, ()):
        if loop := next((each for each in reversed(run.frame.loops) if each in passes), None):
            runs.setdefault(loop, []).append(run)
        else:
            changes += _move_arguments(program, run, loader)
    for loop, inside in runs.items():
        if moved := _move_targets(program, loop, inside, loader):
            changes += moved
        else:
            changes += [edit for run in inside for edit in _move_arguments(program, run, loader)]
    return changes


@once_per_program
def _runs_by_device(program: Program) -> dict[Value, list[Event]]:
    return grouped(
        (device, run)
        for run in program.find("run")
        if not run.frame.forward
        for device in {device for each in run.args.all() for device in _devices_of_inputs(each)}
    )


def _is_unmoved(value: Value, loader: Object) -> bool:
    return loader in _devices_of_inputs(value)


def _devices_of_inputs(value: Value) -> list[Value]:
    arrays = (each for each in value.contents() if isinstance(each, Array) and not _is_output(each))
    return [device for each in arrays if each.device for device in each.device.options()]


def _is_output(array: Array) -> bool:
    return any(isinstance(each, Event) and each.kind == "run" for each in array.sources)


def _mover(program: Program, place: tree.Node) -> tuple[str, list[Edit]]:
    cpu, imports = edits.spell(place, "mxnet.cpu")
    is_numpy = program.version >= (2, 0) or program.find("call", "mxnet.npx.set_np")
    return f".{'as_in_ctx' if is_numpy else 'as_in_context'}({cpu}())", imports


def _move_arguments(program: Program, run: Event, loader: Object) -> list[Edit]:
    call = run.node
    is_shared = program.uses_gpu and run.frame.activation is not loader.origin.frame.activation
    if not isinstance(call, tree.Call) or is_shared or any(each.star for each in call.args[:-1]):
        raise NoFixError(call, "this net gets batches that would be in shared memory")
    move, changes = _mover(program, call)
    values = run.args.all()
    for position, argument in enumerate(call.args):
        given = values[position : None if argument.star else position + 1]
        if not any(_is_unmoved(each, loader) for each in given):
            continue
        node = argument.value
        if not all(isinstance(each, Array) and each.device is loader for each in given):
            raise NoFixError(node, "some of these arrays would be in shared memory")
        if argument.star:
            text = f"[part{move} for part in {node.text}]"
        else:
            text = edits.as_operand(node) + move
        changes.append(edits.replace(node, text))
    return changes


def _move_targets(program: Program, loop: Loop, runs: list[Event], loader: Object) -> list[Edit]:
    """One line for each part of the batch at the top of the loop; nothing if that is unclear."""
    node = loop.node
    if not isinstance(node, tree.For) or not edits.has_own_lines(node.body[0]):
        return []
    target = _batch_target(node, loop, loader)
    # Default batching makes an array of every field; a custom function may keep lists.
    if target is None or loader.origin.args.get(6, "batchify_fn") is not None:
        return []
    move, changes = _mover(program, node)
    fed = {argument.text for run in runs for argument in run.node.children()}
    lines = []
    for part in syntax.walk([target]):
        if isinstance(part, tree.Collection):
            continue
        if not isinstance(part, tree.Name):
            return []
        uses = {_use_of(each) for each in mentions(part.id, *node.body)}
        if not uses or _is_moved_first(part.id, node):
            continue
        if uses == {"list"}:
            lines.append(f"{part.id} = [part{move} for part in {part.id}]")
        elif part is not target or "array" in uses or part.id in fed:
            lines.append(f"{part.id} = {part.id}{move}")
        else:
            return []
    return [*changes, edits.insert_before(node.body[0], lines)] if lines else []


def _batch_target(node: tree.For, loop: Loop, loader: Object) -> tree.Node | None:
    match node.target, node.iter:
        case tree.Collection(items=[_, batch]), tree.Call(func=tree.Name(id="enumerate")):
            return None if "zip(" in node.iter.text else batch
    is_direct = loader in loop.iterable.options()
    return node.target if is_direct or node.iter.text.startswith(("tqdm", "iter(")) else None


def _use_of(name: tree.Node) -> str:
    match syntax.ancestors(name)[0]:
        case tree.Subscript(index=tree.Constant() | tree.Name()) | tree.Argument(star="*"):
            return "list"
        case tree.Assign(targets=[tree.Collection()]):
            return "list"
        case tree.Attribute() | tree.BinOp():
            return "array"
    return "other"


def _is_moved_first(name: str, loop: tree.For) -> bool:
    first = syntax.statement_of(mentions(name, *loop.body)[0])
    is_rebound = first in loop.body and name in syntax.assigned_names([first])
    return is_rebound and bool(_MOVES.search(first.text))
