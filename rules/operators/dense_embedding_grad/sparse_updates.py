"""When an update from a sparse gradient gives the same weights as one from a dense gradient."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal, operation_at
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.training import may_concern
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object
from mxlint.knowledge import training
from mxlint.source import tree

from .._shared.options import is_certain
from .._shared.parameter_uses import gradient_users, unusual_trainer_uses, uses_of_block


def possible_trainers(program: Program, layer: Block) -> list[Object]:
    given = ((each, each.origin.args.get(0, "params")) for each in program.of_kind("trainer"))
    return [each for each, params in given if params and may_concern(program, params, layer)]


def deciding_settings(program: Program, trainer: Object) -> dict[str, tree.Node] | None:
    """The expressions for the optimiser's "name", "momentum" and "wd", where they are given.

    None if other code can set them, or if another option may move a row without a gradient.
    """
    call = trainer.origin.node
    if not isinstance(call, tree.Call) or any(each.star for each in call.args):
        return None
    chosen = syntax.argument(call, 1, "optimizer")
    options = syntax.argument(call, 2, "optimizer_params")
    if chosen is None:
        return None
    built = _private_origin(program, chosen.value, call)
    operation = operation_at(program, built) if built else None
    if operation and operation.event.name.startswith("mxnet.optimizer."):
        positional = [each.value for each in operation.call.args if not each.keyword]
        if len(positional) != (operation.name == "create"):
            return None
        name = {"name": positional[0]} if positional else {}
        settings = {each.keyword: each.value for each in operation.call.args if each.keyword}
    elif all(isinstance(getattr(e, "value", 0), str) for e in program.values_of(chosen.value)):
        name = {"name": chosen.value}
        entries = _entries(_private_origin(program, options.value, call)) if options else {}
        if entries is None:
            return None
        settings = entries
    else:
        return None
    deciding = {k: v for k, v in settings.items() if k not in training.NEUTRAL_OPTIMISER_OPTIONS}
    return name | deciding if deciding.keys() <= set(training.MOVING_OPTIMISER_OPTIONS) else None


def _private_origin(program: Program, given: tree.Node, trainer: tree.Call) -> tree.Node | None:
    """What makes this argument, if nothing but the trainer works with it."""
    made, *others = origins_of(program, given)
    uses = uses_of(program, made)
    is_private = all(
        e.site is trainer or e.kind == "format" or _is_about_rate(e.name) for e in uses
    )
    return made if is_private and not others else None


def _is_about_rate(member: str) -> bool:
    return member.endswith("learning_rate")


def _entries(table: tree.Node | None) -> dict[str, tree.Node] | None:
    match table:
        case tree.Dict(items=items) if all(isinstance(e.key, tree.Constant) for e in items):
            return {str(getattr(each.key, "value", "")): each.value for each in items}
        case tree.Call(func=tree.Name(id="dict"), args=given) if all(e.keyword for e in given):
            return {str(each.keyword): each.value for each in given}
    return None


def sparse_hazards(program: Program, layer: Block) -> Iterator[Hazard]:
    """All but the choice of the optimiser."""
    yield from gradient_users(program, layer)
    for found in uses_of_block(program, layer):
        if found.use.name == "export":
            yield hazard(found.site, "doubt", "may store `sparse_grad` for later training")
        elif found.use.name == "cast":
            yield hazard(found.site, "doubt", "gives a dtype that has sparse updates")
    dtype = syntax.argument(layer.origin.node, 2, "dtype")
    if dtype and not (is_certain(program, dtype.value) and literal(program, dtype) == "float32"):
        yield hazard(dtype, "doubt", "is a dtype that has sparse updates")
    for trainer in possible_trainers(program, layer):
        yield from unusual_trainer_uses(program, trainer)
        call = trainer.origin.node
        for given in getattr(call, "args", ())[2:]:
            is_local = is_certain(program, given.value) and (
                literal(program, given) in training.LOCAL_KVSTORES
            )
            if given is not syntax.argument(call, 2, "optimizer_params") and not is_local:
                yield hazard(given, "doubt", "treats sparse gradients like dense ones")
