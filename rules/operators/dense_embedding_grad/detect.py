"""Large embeddings whose whole gradient is written and applied in every step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.events import Arguments, Event
from mxlint.analysis.flow import bindings, order
from mxlint.analysis.flow.assignments import assignments_to
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.flow.writes import is_write
from mxlint.analysis.nets.structure import holders
from mxlint.analysis.nets.training import (
    freezes_symbols,
    grad_req_settings,
    owners_of,
    parameter_uses,
    recorded_runs,
    shares_parameters,
    updates,
)
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Block, Const, Object, Table, Value, constant
from mxlint.knowledge import training
from mxlint.source import tree

from .._shared.options import is_visible_at

_EMBEDDING = "mxnet.gluon.nn.Embedding"
_MANY_NUMBERS = 300_000
"""From about this size on, a dense step takes several times as long as a sparse one."""
_WORTH_OTHER_RESULTS = 2_000_000
_MANY_ROWS = 5_000
_ROWS_PER_LOOKUP = 4
_USUAL_WIDTH = 8
"""Taken where the code does not show the width. Few embeddings are narrower."""


class Optimiser(NamedTuple):
    """`name` is in lower case, or "" if it is not known."""

    made: Event
    name: str
    options: dict[object, Value]

    def has(self, option: str) -> bool:
        return option in self.options and constant(self.options[option]) != 0

    @property
    def leaves_unused_rows(self) -> bool:
        """Whether a sparse gradient gives the same results as a dense one."""
        is_plain = self.name in training.STATELESS_ON_ZERO_GRADIENT
        return is_plain and not any(map(self.has, training.MOVING_OPTIMISER_OPTIONS))


class DenseEmbedding(NamedTuple):
    made: Event
    rows: int
    width: int | None
    training: Event
    optimiser: Optimiser

    @property
    def is_large(self) -> bool:
        least = _MANY_NUMBERS if self.optimiser.leaves_unused_rows else _WORTH_OTHER_RESULTS
        return self.rows * (self.width or _USUAL_WIDTH) >= least


@once_per_program
def dense_embeddings(program: Program) -> list[DenseEmbedding]:
    """The trained embeddings that have many more rows than a batch looks up."""
    return list(_dense_embeddings(program))


def _dense_embeddings(program: Program) -> Iterator[DenseEmbedding]:
    for made in program.find("call", _EMBEDDING, "mxnet.sym.Embedding"):
        first = 0 if made.name == _EMBEDDING else 2
        rows = constant(made.args.get(first, "input_dim"))
        width = constant(made.args.get(first + 1, "output_dim"))
        sparse = made.args.get(4 if made.name == _EMBEDDING else 5, "sparse_grad")
        is_dense = sparse is None or (isinstance(sparse, Const) and not sparse.value)
        if type(rows) is not int or rows < _MANY_ROWS or not is_dense:
            continue
        layer = made.result
        if isinstance(layer, Block):
            is_sparse_enough = rows >= _ROWS_PER_LOOKUP * _lookups(program, layer)
            found = _gluon_training(program, layer) if is_sparse_enough else None
        else:
            found = _module_training(program, made)
        if found:
            yield DenseEmbedding(made, rows, width if type(width) is int else None, *found)


def _lookups(program: Program, layer: Block) -> int:
    """How many rows a step is seen to look up, at least."""
    count = 0
    for call in {each.node for each in program.done_to(layer) if each.kind == "run"}:
        given = call.args[0].value if isinstance(call, tree.Call) and call.args else None
        size = 1
        for length in arrays.shape_of(program, given) if given else ():
            size *= length if isinstance(length, int) else 1
        count += size
    return count


def _gluon_training(program: Program, layer: Block) -> tuple[Event, Optimiser] | None:
    related = holders(program, layer)
    if shares_parameters(program, layer) or _is_tied(program, layer):
        return None
    for setting, _ in grad_req_settings(program):
        owners = owners_of(setting.receiver)
        if owners is None or not set(owners).isdisjoint(related):
            return None
    run = next(iter(recorded_runs(program, related)), None)
    for trainer in program.of_kind("trainer") if run else ():
        given = trainer.origin.args.get(0, "params")
        whole = (e.wraps for e in (given.each(Object) if given else ()) if not e.origin.args.all())
        if run and any(each in related for each in whole):
            return run, optimiser_of(trainer)
    return None


def optimiser_of(trainer: Object) -> Optimiser:
    return _optimiser(trainer.origin, trainer.origin.args, 1)


def _optimiser(made: Event, args: Arguments, position: int | None) -> Optimiser:
    chosen = args.get(position, "optimizer") or Const("sgd")
    given = args.get(position and position + 1, "optimizer_params")
    options = dict(given.entries) if isinstance(given, Table) else {}
    name = constant(chosen)
    if (built := chosen.origin) and built.name.startswith("mxnet.optimizer."):
        name = constant(built.args.get(0)) if built.short_name == "create" else built.short_name
        options.update(built.args.keywords.items())
    elif given and not isinstance(given, Table | Const):
        name = ""
    return Optimiser(made, name.lower() if isinstance(name, str) else "", options)


def _is_tied(program: Program, layer: Block) -> bool:
    """Whether another layer gets its weight, or the loss is computed with it."""
    uses = (each for each in parameter_uses(program, [layer]) if each.called == "data")
    if any(each.frame.forward or each.frame.within("mxnet.autograd.record") for each in uses):
        return True
    return layer in _lenders(program)


@once_per_program
def _lenders(program: Program) -> set[Value | None]:
    """The blocks whose parameters are stored, or handed to other code than a trainer."""
    handed = (
        value
        for event in (*program.find("call"), *program.find("new"), *program.find("store"))
        if event.short_name != "Trainer"
        for value in event.args.all()
    )
    return {each.wraps for value in handed for each in value.each(Object)}


def _module_training(program: Program, made: Event) -> tuple[Event, Optimiser] | None:
    weight = made.args.get(1, "weight")
    users = (call for call in program.find("call") if call.node is not made.node)
    if weight and any(weight in call.args.all() for call in users):
        return None
    if freezes_symbols(program) or any(
        "grad_req" in call.args.keywords for call in program.find("method", "bind", "simple_bind")
    ):
        return None
    for update in updates(program):
        if isinstance(update.receiver, Object) and update.name in ("fit", "update"):
            setups = (e for e in program.done_to(update.receiver) if e.called == "init_optimizer")
            chooser = next(setups, update)
            return update, _optimiser(chooser, chooser.args, None if chooser is update else 1)
    return None


def same_value_at(program: Program, expression: tree.Node, place: tree.Node) -> tree.Node | None:
    """A variable such as `args.rate` that has this expression's value also at an earlier place."""
    origins = origins_of(program, expression)
    candidates = [expression, *origins] if len(origins) == 1 else [expression]
    return next((each for each in candidates if _is_settled_at(program, each, place)), None)


def _is_settled_at(program: Program, read: tree.Node, place: tree.Node) -> bool:
    variable = bindings.variable_of(read)
    if variable is None or not is_visible_at(variable.binding, place):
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
    """Whether the assignment has run whenever the place does, and never runs after it."""
    if isinstance(target, tree.Parameter | tree.Alias):
        return True
    outer = bindings.parent_of(syntax.statement_of(target))
    is_unconditional = outer is None or syntax.contains(outer, place)
    if bindings.function_of(target) is bindings.function_of(place):
        return is_unconditional and target.end <= place.start
    is_later = order.may_run_after(program, target, program.events_at(place))
    return is_unconditional and not is_later
