"""Give an embedding a gradient for only the rows that a batch looks up."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.nets.training import layers_of, recorded_runs
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge import training
from mxlint.source import tree

from .._shared.options import is_certain
from .detect import DenseEmbedding, Optimiser, dense_embeddings, optimiser_of, same_value_at
from .sparse_updates import deciding_settings, possible_trainers, sparse_hazards

_PLAIN_OPTIMISER = "the optimiser is SGD or AdaGrad, without momentum or weight decay"
_IN_RANGE = "every index names a row: the sparse gradient fails on others"
_MOST_CLIPPED_ROWS = 2**24
"""`clip` holds its limits as float32."""


@planner("give the embeddings sparse gradients")
def make_sparse(plan: Plan, program: Program, found: DenseEmbedding) -> None:
    """All long tables of one optimiser change at once: each alone would leave the others' cost."""
    for each in dense_embeddings(program):
        if each.optimiser.made is found.optimiser.made:
            _make_sparse(plan, program, each)


def _make_sparse(plan: Plan, program: Program, found: DenseEmbedding) -> None:
    call = found.made.node
    if not isinstance(call, tree.Call) or found.made.args.is_open:
        plan.refuse(call, "its arguments are not all written here")
    layers = [each.result for each in program.events_at(call) if isinstance(each.result, Block)]
    conditions: list[str] = []
    for layer in layers:
        plan.account_for(sparse_hazards(program, layer))
        conditions += _conditions(plan, program, layer)
        _clip_indices(plan, program, layer, found.rows)
    if not layers:
        _check_defaults(plan, found.optimiser)
        plan.assume(call, "whatever else trains this graph, or its checkpoints, has that optimiser")
        plan.assume(call, _IN_RANGE)
    is_sparse = " and ".join(dict.fromkeys(conditions)) or "True"
    given = syntax.argument(call, 4 if layers else 5, "sparse_grad")
    if given is None:
        plan.add_arguments(call, [f"sparse_grad={is_sparse}"])
    else:
        plan.require(isinstance(given.value, tree.Constant), given, "an option decides this")
        plan.replace(given.value, is_sparse)


def _check_defaults(plan: Plan, optimiser: Optimiser) -> None:
    place, name = optimiser.made.node, optimiser.name
    is_sparse = not name or name in training.SPARSE_OPTIMISERS
    plan.require(is_sparse, place, f"`{name}` updates every row, also of a sparse gradient")
    is_refused = name == "adagrad" and optimiser.has("wd")
    plan.require(not is_refused, place, "AdaGrad has no sparse update with weight decay")
    if not name:
        plan.assume(place, _PLAIN_OPTIMISER)
    elif not optimiser.leaves_unused_rows:
        cause = next(filter(optimiser.has, training.MOVING_OPTIMISER_OPTIONS), name)
        plan.assume(place, f"results may change: with `{cause}`, rows outside a batch stop moving")


def _conditions(plan: Plan, program: Program, layer: Block) -> list[str]:
    """Tests of the options that could make the optimiser move rows without a gradient."""
    found, made = [], layer.origin.node
    quote = edits.usual_quote(made.module)
    for trainer in possible_trainers(program, layer):
        optimiser, place = optimiser_of(trainer), trainer.origin.node
        _check_defaults(plan, optimiser)
        if not optimiser.leaves_unused_rows:
            continue
        settings = deciding_settings(program, trainer)
        if settings is None:
            plan.assume(place, _PLAIN_OPTIMISER)
        for name, value in (settings or {}).items():
            if is_certain(program, value) and literal(program, value) is not ...:
                continue
            if option := same_value_at(program, value, made):
                wanted = f"{quote}{literal(program, value)}{quote}" if name == "name" else 0
                found.append(f"{option.text} == {wanted}")
                plan.guard(place, _PLAIN_OPTIMISER)
            else:
                plan.assume(place, _PLAIN_OPTIMISER)
    return found


def _clip_indices(plan: Plan, program: Program, layer: Block, rows: int) -> None:
    """A dense table takes its nearest row for an index out of range, where a sparse one fails."""
    calls = [use.site for use in uses_of(program, layer.origin.node) if use.kind == "call"]
    calls += [run.node for run in recorded_runs(program, [layer])]
    for call in dict.fromkeys(calls):
        name = _name_through(program, layer, call.func) if isinstance(call, tree.Call) else ""
        given = syntax.argument(call, 0)
        if given and name and rows <= _MOST_CLIPPED_ROWS:
            last = _last_row(program, layer, call) or f"{name}.weight.shape[0] - 1"
            plan.replace(given.value, f"{edits.as_operand(given.value)}.clip(0, {last})")
            plan.assume_until_run(call, "the sparse gradient trains the table as the dense one did")
        else:
            plan.assume(call, _IN_RANGE)


def _name_through(program: Program, layer: Block, callee: tree.Node) -> str:
    """The layer's name, if the callee is always that layer or a Sequential that starts with it."""
    names = set()
    for value in program.values_of(callee):
        name = callee.text
        while isinstance(value, Block) and (inner := layers_of(program, value)):
            name, value = f"{name}[0]", inner[0]
        names.add(name if value.origin and value.origin.node is layer.origin.node else "")
    return names.pop() if len(names) == 1 else ""


def _last_row(program: Program, layer: Block, place: tree.Node) -> str | None:
    rows = syntax.argument(layer.origin.node, 0, "input_dim")
    if rows and isinstance(rows.value, tree.Constant) and isinstance(rows.value.value, int):
        return str(rows.value.value - 1)
    is_constant = rows and isinstance(rows.value, tree.Name) and is_certain(program, rows.value)
    size = same_value_at(program, rows.value, place) if rows and is_constant else None
    return f"{size.text} - 1" if size else None
