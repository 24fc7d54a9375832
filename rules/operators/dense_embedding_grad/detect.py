from __future__ import annotations

from math import prod
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.events import Event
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
from mxlint.analysis.values import UNKNOWN, Block, Const, Object, Table, Value, constant
from mxlint.knowledge import training
from mxlint.source import tree

_EMBEDDING = "mxnet.gluon.nn.Embedding"
_MANY_NUMBERS = 300_000
"""From about this size on, a dense step takes several times as long as a sparse one."""
_WORTH_OTHER_RESULTS = 2_000_000
_MANY_ROWS = 5_000
_ROWS_PER_LOOKUP = 4
_USUAL_WIDTH = 8
"""The width to assume where the code does not show it. Few embeddings are narrower."""


class Optimiser(NamedTuple):
    """An optimiser, with the call that chooses it. `name` is in lower case, or "" if unknown."""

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
    embeddings = []
    for call in program.find("call", _EMBEDDING, "mxnet.sym.Embedding"):
        rows_position, sparse_position = (0, 4) if call.name == _EMBEDDING else (2, 5)
        rows = constant(call.args.get(rows_position, "input_dim"))
        width = constant(call.args.get(rows_position + 1, "output_dim"))
        sparse = call.args.get(sparse_position, "sparse_grad")
        if type(rows) is not int or rows < _MANY_ROWS or (sparse and constant(sparse)):
            continue
        layer = call.result
        if isinstance(layer, Block):
            is_sparse_enough = rows >= _ROWS_PER_LOOKUP * _lookups(program, layer)
            trained = _gluon_training(program, layer) if is_sparse_enough else None
        else:
            trained = _module_training(program, call)
        if trained:
            known_width = width if type(width) is int else None
            embeddings.append(DenseEmbedding(call, rows, known_width, *trained))
    return embeddings


def _lookups(program: Program, layer: Block) -> int:
    """A lower bound on the rows that one step looks up, from the known sizes of the indices."""
    count = 0
    for call in {each.node for each in program.done_to(layer) if each.kind == "run"}:
        indices = call.args[0].value if isinstance(call, tree.Call) and call.args else None
        shape = arrays.shape_of(program, indices) if indices else ()
        count += prod(length for length in shape if isinstance(length, int))
    return count


def _gluon_training(program: Program, layer: Block) -> tuple[Event, Optimiser] | None:
    """The layer's first recorded run and its optimiser; None if it may be frozen or tied."""
    related = holders(program, layer)
    runs = recorded_runs(program, related)
    if not runs or shares_parameters(program, layer) or _is_tied(program, layer):
        return None
    for setting, _ in grad_req_settings(program):
        owners = owners_of(setting.receiver)
        if owners is None or not set(owners).isdisjoint(related):
            return None
    for trainer in program.of_kind("trainer"):
        params = trainer.origin.args.get(0, "params") or UNKNOWN
        unfiltered = [each for each in params.each(Object) if not each.origin.args.all()]
        if any(collection.wraps in related for collection in unfiltered):
            return runs[0], optimiser_of(trainer.origin, 1)
    return None


def optimiser_of(made: Event, position: int | None) -> Optimiser:
    """The optimiser that a call chooses. `position` is that of its `optimizer` argument, if any."""
    chosen = made.args.get(position, "optimizer") or Const("sgd")
    given = made.args.get(None if position is None else position + 1, "optimizer_params")
    options = dict(given.entries) if isinstance(given, Table) else {}
    name = constant(chosen)
    if (built := chosen.origin) and built.name.startswith("mxnet.optimizer."):
        name = constant(built.args.get(0)) if built.short_name == "create" else built.short_name
        options.update(built.args.keywords.items())
    elif given and not isinstance(given, Table | Const):
        name = ""
    return Optimiser(made, name.lower() if isinstance(name, str) else "", options)


def _is_tied(program: Program, layer: Block) -> bool:
    """Whether the layer's weight has a second use: in another layer, a forward or the loss."""
    uses = (each for each in parameter_uses(program, [layer]) if each.called == "data")
    is_in_loss = any(use.frame.forward or use.frame.within(knowledge.RECORD) for use in uses)
    return is_in_loss or layer in _blocks_lending_parameters(program)


@once_per_program
def _blocks_lending_parameters(program: Program) -> set[Value | None]:
    """The blocks whose parameters are stored, or handed to other code than a trainer."""
    events = (*program.find("call"), *program.find("new"), *program.find("store"))
    takers = (event for event in events if event.short_name != "Trainer")
    handed = (value for taker in takers for value in taker.args.all())
    return {each.wraps for value in handed for each in value.each(Object)}


def _module_training(program: Program, made: Event) -> tuple[Event, Optimiser] | None:
    """A Module's `fit` or `update`, and its optimiser; None if the table may be frozen or tied."""
    weight = made.args.get(1, "weight")
    users = (call for call in program.find("call") if call.node is not made.node)
    if weight and any(weight in call.args.all() for call in users):
        return None
    binds = program.find("method", "bind", "simple_bind")
    if freezes_symbols(program) or any("grad_req" in bind.args.keywords for bind in binds):
        return None
    for update in updates(program):
        if isinstance(update.receiver, Object) and update.name in ("fit", "update"):
            setups = (e for e in program.done_to(update.receiver) if e.called == "init_optimizer")
            chooser = next(setups, update)
            return update, optimiser_of(chooser, None if chooser is update else 1)
    return None
