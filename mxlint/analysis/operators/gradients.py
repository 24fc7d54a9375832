"""Gradients that are computed in full and hardly used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis.events import Event, Guard
from mxlint.analysis.heat import is_switched_off
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.training import holders, parameter_uses, recorded_runs, updates
from mxlint.analysis.values import Block, Const, Object, Table, Value, constant

_MANY_ROWS = 100_000
_EMBEDDING = "mxnet.gluon.nn.Embedding"
_MULTIPLIERS = ("lr_mult", "__lr_mult__")
_STOPS = [f"mxnet.{space}.{n}" for space in ("sym", "nd") for n in ("BlockGrad", "stop_gradient")]


class DenseEmbedding(NamedTuple):
    made: Event
    rows: int
    training: Event


def dense_embeddings(program: Program) -> Iterator[DenseEmbedding]:
    """The large embeddings that are trained, and could have a sparse gradient."""
    for made in program.find("call", _EMBEDDING, "mxnet.sym.Embedding"):
        is_gluon = made.name == _EMBEDDING
        rows = constant(made.args.get(0 if is_gluon else 2, "input_dim"))
        sparse = made.args.get(4 if is_gluon else 5, "sparse_grad")
        is_dense = sparse is None or (isinstance(sparse, Const) and not sparse.value)
        if type(rows) is not int or rows < _MANY_ROWS or not is_dense:
            continue
        layer = made.result
        if isinstance(layer, Block):
            training = _gluon_training(program, layer)
        else:
            training = _module_training(program, made)
        if training:
            yield DenseEmbedding(made, rows, training)


def _gluon_training(program: Program, layer: Block) -> Event | None:
    related = holders(program, layer)
    if "params" in layer.origin.args.keywords or _is_tied(program, layer):
        return None
    if any(_sets(event, "grad_req") for event in parameter_uses(program, related)):
        return None
    if any(not isinstance(each.receiver, Object) for each in program.find("store", "grad_req")):
        return None
    if _wholly_trained(program).isdisjoint(related):
        return None
    return next(iter(recorded_runs(program, related)), None)


@once_per_program
def _wholly_trained(program: Program) -> set[Value | None]:
    """The blocks of which a trainer gets all parameters."""
    given = (each.origin.args.get(0, "params") for each in program.of_kind("trainer"))
    trained = [each for value in given if value for each in value.each(Object)]
    return {each.wraps for each in trained if not each.origin.args.all()}


def _is_tied(program: Program, layer: Block) -> bool:
    """Whether another layer gets its weight, or a forward computes with it."""
    if any(e.name == "data" and e.frame.forward for e in parameter_uses(program, [layer])):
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


def _module_training(program: Program, made: Event) -> Event | None:
    weight = made.args.get(1, "weight")
    users = (call for call in program.find("call") if call.node is not made.node)
    if weight and any(weight in call.args.all() for call in users):
        return None
    if _freezes_symbols(program) or any(
        "grad_req" in call.args.keywords for call in program.find("method", "bind", "simple_bind")
    ):
        return None
    on_modules = (each for each in updates(program) if isinstance(each.receiver, Object))
    return next((each for each in on_modules if each.name in ("fit", "update")), None)


def _freezes_symbols(program: Program) -> bool:
    fixed = (
        each.origin.args.keywords.get("fixed_param_names") for each in program.of_kind("module")
    )
    is_fixed = any(value and constant(value) is not None for value in fixed)
    return is_fixed or bool(program.find("call", *_STOPS))


def _sets(event: Event, attribute: str) -> Value | None:
    """The value that `p.attribute = value` or `params.setattr("attribute", value)` gives."""
    if event.kind == "store":
        return event.args.get(0) if event.name == attribute else None
    is_setter = event.name == "setattr" and constant(event.args.get(0, "name")) == attribute
    return event.args.get(1, "value") if is_setter else None


def _multipliers(event: Event) -> list[Value]:
    """The learning-rate multipliers that this event sets."""
    if event.name == "set_lr_mult":
        tables = [each for value in event.args.all() for each in value.each(Table)]
        return [each for table in tables for each in table.held()]
    if value := _sets(event, "lr_mult"):
        return [value]
    is_ours = event.name.partition(".")[0] in knowledge.LIBRARIES or isinstance(
        event.receiver, Object
    )
    if event.kind == "store" or not is_ours or not event.args.keywords:
        return []
    attributes = event.args.keywords.get("attr")
    tables = attributes.each(Table) if attributes else []
    given = [*event.args.keywords.items(), *(e for table in tables for e in table.entries.items())]
    return [value for name, value in given if name in _MULTIPLIERS]


def _is_zero(value: Value) -> bool:
    return constant(value) in (0, "0", "0.", "0.0")


def zero_multipliers(program: Program) -> Iterator[tuple[Event, bool]]:
    """Each setting of `lr_mult` to 0, and whether gradients are then computed for nothing."""
    if not any("lr_mult" in module.text for module in program.modules):
        return
    events = [*program.find("store"), *program.find("method"), *program.find("call")]
    settings = {event: values for event in events if (values := _multipliers(event))}
    stoppers = [each for each in events if constant(_sets(each, "grad_req")) == "null"]
    for event, values in settings.items():
        guards = (each for each in event.frame.chain() if isinstance(each, Guard))
        is_zero = any(_is_zero(each) for value in values for each in value.options())
        if not is_zero or any(map(is_switched_off, guards)):
            continue
        is_stopped = (
            _freezes_symbols(program)
            or constant(event.args.keywords.get("grad_req")) == "null"
            or any(each.frame.activation is event.frame.activation for each in stoppers)
        )
        others = [each for each, given in settings.items() if not all(map(_is_zero, given))]
        is_thawed = any(_thaws(program, other, event) for other in others)
        yield event, not is_stopped and not is_thawed


def _thaws(program: Program, setting: Event, freeze: Event) -> bool:
    """Whether another multiplier may replace the 0, once some training has been done."""
    if setting.kind == "call":
        return False
    if setting.frame.root is not freeze.frame.root:
        return setting.frame.activation.is_assumed
    return any(
        freeze.index < update.index < setting.index
        or any(loop in update.frame.loops for loop in setting.frame.loops)
        for update in updates(program)
    )
