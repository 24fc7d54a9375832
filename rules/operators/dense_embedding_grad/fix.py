from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal
from mxlint.analysis.flow import bindings, order
from mxlint.analysis.flow.assignments import assignments_to
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.flow.writes import is_write
from mxlint.analysis.nets.training import layers_of, recorded_runs
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge import training
from mxlint.source import tree

from .._shared.options import certain_value, is_certain
from .detect import DenseEmbedding, Optimiser, dense_embeddings, optimiser_of
from .sparse_updates import deciding_settings, possible_trainers, sparse_hazards

_PLAIN_OPTIMISER = "the optimiser is SGD or AdaGrad, without momentum or weight decay"
_IN_RANGE = "every index names a row: the sparse gradient fails on others"
_MOST_CLIPPED_ROWS = 2**24
"""`clip` holds its limits as float32, which is exact only up to this number."""


@planner("give the embeddings sparse gradients")
def make_sparse(plan: Plan, program: Program, found: DenseEmbedding) -> None:
    """Change all large tables of one optimiser together: a dense one would keep the step slow."""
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
        _check_optimiser(plan, found.optimiser)
        plan.assume(call, "whatever else trains this graph, or its checkpoints, has that optimiser")
        plan.assume(call, _IN_RANGE)
    is_sparse = " and ".join(dict.fromkeys(conditions)) or "True"
    given = syntax.argument(call, 4 if layers else 5, "sparse_grad")
    if given is None:
        plan.add_arguments(call, [f"sparse_grad={is_sparse}"])
    else:
        plan.require(isinstance(given.value, tree.Constant), given, "an option decides this")
        plan.replace(given.value, is_sparse)


def _check_optimiser(plan: Plan, optimiser: Optimiser) -> None:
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
    """Tests such as `args.momentum == 0`, under which a sparse gradient gives the same results."""
    tests, construction = [], layer.origin.node
    quote = edits.usual_quote(construction.module)
    for trainer in possible_trainers(program, layer):
        optimiser, place = optimiser_of(trainer.origin, 1), trainer.origin.node
        _check_optimiser(plan, optimiser)
        if not optimiser.leaves_unused_rows:
            continue
        settings = deciding_settings(program, trainer)
        if settings is None:
            plan.assume(place, _PLAIN_OPTIMISER)
            continue
        for name, value in settings.items():
            if certain_value(program, value) is not ...:
                continue
            if option := _same_value_at(program, value, construction):
                wanted = f"{quote}{literal(program, value)}{quote}" if name == "name" else 0
                tests.append(f"{option.text} == {wanted}")
                plan.guard(place, _PLAIN_OPTIMISER)
            else:
                plan.assume(place, _PLAIN_OPTIMISER)
    return tests


def _clip_indices(plan: Plan, program: Program, layer: Block, rows: int) -> None:
    """Write `layer(x.clip(0, last))`: a dense table clips its indices, but a sparse one fails."""
    calls = [use.site for use in uses_of(program, layer.origin.node) if use.kind == "call"]
    calls += [run.node for run in recorded_runs(program, [layer])]
    for call in dict.fromkeys(calls):
        name = _layer_name(program, layer, call.func) if isinstance(call, tree.Call) else ""
        given = syntax.argument(call, 0)
        if given and name and rows <= _MOST_CLIPPED_ROWS:
            last = _last_row(program, layer, call) or f"{name}.weight.shape[0] - 1"
            plan.replace(given.value, f"{edits.as_operand(given.value)}.clip(0, {last})")
            plan.assume_until_run(call, "the sparse gradient trains the table as the dense one did")
        else:
            plan.assume(call, _IN_RANGE)


def _layer_name(program: Program, layer: Block, callee: tree.Node) -> str:
    """Code for the layer: the callee, or `net[0]` if the callee starts with it; otherwise ""."""
    names = set()
    for value in program.values_of(callee):
        name = callee.text
        while isinstance(value, Block) and (inner := layers_of(program, value)):
            name, value = f"{name}[0]", inner[0]
        names.add(name if value.origin and value.origin.node is layer.origin.node else "")
    return names.pop() if len(names) == 1 else ""


def _last_row(program: Program, layer: Block, place: tree.Node) -> str | None:
    """Code for the table's highest index, if its `input_dim` is a constant."""
    match syntax.argument(layer.origin.node, 0, "input_dim"):
        case tree.Argument(value=tree.Constant(value=int(rows))):
            return str(rows - 1)
        case tree.Argument(value=tree.Name() as name) if is_certain(program, name):
            size = _same_value_at(program, name, place)
            return f"{size.text} - 1" if size else None
    return None


def _same_value_at(program: Program, expression: tree.Node, place: tree.Node) -> tree.Node | None:
    """A variable such as `args.rate` that already holds the expression's value at `place`."""
    origins = origins_of(program, expression)
    candidates = [expression, *origins] if len(origins) == 1 else [expression]
    return next((each for each in candidates if _has_final_value_at(program, each, place)), None)


def _has_final_value_at(program: Program, read: tree.Node, place: tree.Node) -> bool:
    """Whether the variable `read` is visible and assigned at `place`, and never changes later."""
    variable = bindings.variable_of(read)
    if variable is None or not bindings.is_visible_at(variable.binding, place):
        return False
    parts = [each for each in syntax.walk([read]) if isinstance(each, tree.Name | tree.Attribute)]
    targets = [target for each in parts for target in assignments_to(program, each)]
    if not all(_comes_before(program, each, place) for each in targets):
        return False
    owners = variable.binding.definitions if variable.attributes else []
    changes = (use.site for each in owners for use in _hidden_changes(program, each))
    return not any(order.may_run_after(program, e, program.events_at(place)) for e in changes)


def _hidden_changes(program: Program, owner: tree.Node) -> Iterator[Use]:
    """The uses that may set the object's attributes without naming them."""
    for use in uses_of(program, owner):
        if use.name in ("builtins.vars", "__dict__"):
            yield from (e for e in uses_of(program, use.site) if is_write(program, e) is not False)
        elif use.kind in ("unknown", "method", "argument"):
            yield use


def _comes_before(program: Program, target: tree.Node, place: tree.Node) -> bool:
    """Whether `target` is always assigned before `place` runs, and never afterwards."""
    if isinstance(target, tree.Parameter | tree.Alias):
        return True
    outer = bindings.parent_of(syntax.statement_of(target))
    is_unconditional = outer is None or syntax.contains(outer, place)
    if bindings.function_of(target) is bindings.function_of(place):
        return is_unconditional and target.end <= place.start
    is_later = order.may_run_after(program, target, program.events_at(place))
    return is_unconditional and not is_later
