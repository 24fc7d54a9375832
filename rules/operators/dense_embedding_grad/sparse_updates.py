"""When an update from a sparse gradient gives the same weights as one from a dense gradient."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import operation_at
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.training import may_concern
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object, constant
from mxlint.knowledge import training
from mxlint.source import tree

from .._shared.options import certain_value
from .._shared.parameter_uses import gradient_users, unusual_trainer_uses, uses_of_block


def possible_trainers(program: Program, layer: Block) -> Iterator[Object]:
    for trainer in program.of_kind("trainer"):
        params = trainer.origin.args.get(0, "params")
        if params and may_concern(program, params, layer):
            yield trainer


def deciding_settings(program: Program, trainer: Object) -> dict[str, tree.Node] | None:
    """The expressions for the optimiser's "name", "momentum" and "wd", where they are given.

    None if other code can set them, or if another option may move a row without a gradient.
    """
    call = trainer.origin.node
    chosen = syntax.argument(call, 1, "optimizer")
    options = syntax.argument(call, 2, "optimizer_params")
    if not chosen or not isinstance(call, tree.Call) or any(each.star for each in call.args):
        return None
    settings: dict[str, tree.Node] | None = None
    built = _private_origin(program, chosen.value, call)
    operation = operation_at(program, built) if built else None
    if operation and operation.event.name.startswith("mxnet.optimizer."):
        positional = [each.value for each in operation.call.args if not each.keyword]
        if len(positional) != (1 if operation.name == "create" else 0):
            return None
        name = {"name": positional[0]} if positional else {}
        settings = {each.keyword: each.value for each in operation.call.args if each.keyword}
    elif all(isinstance(constant(value), str) for value in program.values_of(chosen.value)):
        name = {"name": chosen.value}
        settings = _entries(_private_origin(program, options.value, call)) if options else {}
    if settings is None:
        return None
    deciding = {k: v for k, v in settings.items() if k not in training.NEUTRAL_OPTIMISER_OPTIONS}
    return name | deciding if deciding.keys() <= set(training.MOVING_OPTIMISER_OPTIONS) else None


def _private_origin(program: Program, argument: tree.Node, trainer: tree.Call) -> tree.Node | None:
    """The expression that creates the argument's object; None if other code may change it."""
    origin, *others = origins_of(program, argument)
    for use in uses_of(program, origin):
        is_harmless = use.kind == "format" or use.name.endswith("learning_rate")
        if use.site is not trainer and not is_harmless:
            return None
    return None if others else origin


def _entries(table: tree.Node | None) -> dict[str, tree.Node] | None:
    """The entries of `{"a": x}` or `dict(a=x)`; None unless every key is written out."""
    match table:
        case tree.Dict(items=items) if all(isinstance(e.key, tree.Constant) for e in items):
            return {str(e.key.value): e.value for e in items if isinstance(e.key, tree.Constant)}
        case tree.Call(func=tree.Name(id="dict"), args=args) if all(arg.keyword for arg in args):
            return {str(arg.keyword): arg.value for arg in args}
    return None


def sparse_hazards(program: Program, layer: Block) -> Iterator[Hazard]:
    """What must hold for a sparse gradient to work, apart from the choice of optimiser."""
    yield from gradient_users(program, layer)
    for net_use in uses_of_block(program, layer):
        if net_use.use.name == "export":
            yield hazard(net_use.site, "doubt", "may store `sparse_grad` for later training")
        elif net_use.use.name == "cast":
            yield hazard(net_use.site, "doubt", "gives a dtype that has sparse updates")
    dtype = syntax.argument(layer.origin.node, 2, "dtype")
    if dtype and certain_value(program, dtype.value) != "float32":
        yield hazard(dtype, "doubt", "is a dtype that has sparse updates")
    for trainer in possible_trainers(program, layer):
        yield from unusual_trainer_uses(program, trainer)
        call = trainer.origin.node
        for given in call.args[2:] if isinstance(call, tree.Call) else ():
            is_local = certain_value(program, given.value) in training.LOCAL_KVSTORES
            if given is not syntax.argument(call, 2, "optimizer_params") and not is_local:
                yield hazard(given, "doubt", "treats sparse gradients like dense ones")
