from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.structure import relatives
from mxlint.analysis.nets.training import gradient_reads, owners_of, recorded_runs
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Block, Object, Table, constant, is_default, is_literal
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge.training import FREEZING_MEMBERS, INDEPENDENT_OPTIMISERS
from mxlint.source import tree

from .._shared.gradients import SAME_GRADIENTS, statistics_updates
from .._shared.options import choosing_option
from .._shared.parameter_uses import gradient_users, unusual_trainer_uses, uses_of_block
from .detect import is_symbolic

_GRADIENTS_UNUSED = "nothing reads these gradients, or gives the parameters a learning rate later"
_WITH_BIAS = "each layer's bias is frozen with its weight"
_NO_BIAS_GRADIENT = "oneDNN computes no gradient for this layer's bias once its weight has none"


@planner("freeze the parameters without computing their gradients")
def freeze_properly(plan: Plan, program: Program, setting: Event) -> None:
    node = setting.node
    if is_symbolic(setting):
        _fix_in_module(plan, program, setting)
        return
    owners = owners_of(setting.receiver) or []
    plan.account_for(_freezing_hazards(program, setting, owners))
    plan.assume_until_run(node, SAME_GRADIENTS)
    related = (each for block in owners for each in relatives(program, block))
    plan.affects(each.node for each in recorded_runs(program, related))
    is_weight = isinstance(node, tree.Attribute) and getattr(node.value, "attr", "") == "weight"
    if is_weight and not all(each.name == "Embedding" for each in owners):
        plan.assume(node, _WITH_BIAS)
    for block in owners:
        for read in gradient_reads(program, block):
            plan.refuse(read.node, f"{quoted(read.node)} needs the gradients")
    statement = bindings.parent_of(node)
    if isinstance(node, tree.Attribute) and isinstance(statement, tree.Assign):
        plan.require(statement.targets == [node], statement, "it sets other attributes too")
        _require_zero(plan, program, statement.value)
        plan.replace(statement, f'{node.value.text}.grad_req = "null"')
    elif isinstance(node, tree.Call) and setting.name == "setattr" and len(node.args) == 2:
        name, value = (each.value for each in node.args)
        _require_zero(plan, program, value)
        plan.replace(name, name.text.replace("lr_mult", "grad_req"))
        plan.require(isinstance(name, tree.Constant), name, "the attribute is named elsewhere")
        plan.replace(value, name.text.replace("lr_mult", "null"))
    elif given := syntax.argument(node, None, "lr_mult"):
        _require_zero(plan, program, given.value)
        plan.replace(given, 'grad_req="null"')
    else:
        plan.refuse(node, "the multiplier is set elsewhere")


def _freezing_hazards(program: Program, setting: Event, owners: list[Block]) -> Iterator[Hazard]:
    """What the fix must assume so that no code misses the gradients of the `owners` blocks."""
    node = setting.node
    if not owners:
        yield Hazard(node, "unseen", _GRADIENTS_UNUSED)
    yield from statistics_updates(program, node, [e for block in owners for e in block.family()])
    tests = [each.node for each in setting.frame.guards() if each.loops]
    for choice in (node, *tests):
        if option := choosing_option(program, choice):
            yield hazard(option, "doubt", "never freezes every layer, or a weight without its bias")
    for block in owners:
        yield from gradient_users(program, block)
        for net_use in uses_of_block(program, block):
            if net_use.use.name in FREEZING_MEMBERS and net_use.site is not node:
                yield hazard(net_use.site, "doubt", "does not concern the frozen parameters")
    for trainer in program.of_kind("trainer"):
        yield from unusual_trainer_uses(program, trainer)
        if not _has_independent_optimiser(trainer):
            yield hazard(trainer.origin, "doubt", "always gets SGD, NAG, Adam, AdaGrad or RMSProp")
        for save in (each for each in program.done_to(trainer) if each.called == "save_states"):
            yield hazard(save, "doubt", "need not save a state for the frozen parameters")


def _has_independent_optimiser(trainer: Object) -> bool:
    chosen = trainer.origin.args.get(1, "optimizer")
    if is_literal(chosen):
        return str(chosen.value).lower() in INDEPENDENT_OPTIMISERS
    built = chosen.origin.name.lower() if chosen and chosen.origin else ""
    return built.removeprefix("mxnet.optimizer.") in INDEPENDENT_OPTIMISERS


def _require_zero(plan: Plan, program: Program, value: tree.Node) -> None:
    is_zero = literal(program, value) == 0 and not any(map(is_default, program.values_of(value)))
    plan.require(is_zero, value, "the multiplier is not always 0")


def _fix_in_module(plan: Plan, program: Program, setting: Event) -> None:
    modules = program.of_kind("module")
    made = modules[0].origin if len({each.origin.node for each in modules}) == 1 else None
    if not made or not isinstance(made.node, tree.Call) or made.args.is_open:
        plan.refuse(setting.node, "it is not clear which Module trains these parameters")
    plan.require(made.name == "mxnet.mod.Module", made.node, "this takes no `fixed_param_names`")
    is_always = setting.frame.branch is None or made.frame.is_inside(setting.frame.branch)
    is_given = "fixed_param_names" in made.args.keywords
    plan.require(not is_given, made.node, "this Module is given its `fixed_param_names` already")
    plan.require(is_always, setting.node, "the Module is also built where this does not run")
    plan.assume(setting.node, _GRADIENTS_UNUSED)
    if setting.name == "set_lr_mult":
        names = _keys_of_multipliers(plan, program, setting.node, made.node)
    else:
        names = _frozen_variables(plan, program, setting)
    plan.add_arguments(made.node, [f"fixed_param_names={names}"])


def _frozen_variables(plan: Plan, program: Program, setting: Event) -> str:
    """Code for the list of the names of all `Variable(name, lr_mult=0)` symbols."""
    variables = program.find("call", "mxnet.sym.Variable", "mxnet.sym.var")
    frozen = [each for each in variables if constant(each.args.keywords.get("lr_mult")) == 0]
    names = list(dict.fromkeys(constant(each.args.get(0, "name")) for each in frozen))
    plan.require(setting in frozen and ... not in names, setting.node, "its name is not known")
    for layer in program.find("call", "mxnet.sym.FullyConnected", "mxnet.sym.Convolution"):
        weight, bias = layer.args.get(1, "weight"), layer.args.get(2, "bias")
        has_bias = constant(layer.args.get(None, "no_bias")) is not True
        if has_bias and weight and weight.origin in frozen:
            plan.require(bias and bias.origin in frozen, layer.node, _NO_BIAS_GRADIENT)
    return str(names)


def _keys_of_multipliers(plan: Plan, program: Program, call: tree.Node, module: tree.Call) -> str:
    """Code that lists the keys of the dictionary in `set_lr_mult(...)`, for the `module` call."""
    argument = syntax.argument(call, 0, "args_lr_mult")
    tables = program.values_of(argument.value) if argument else []
    rates = (constant(rate) for each in tables if isinstance(each, Table) for rate in each.held())
    if not argument or any(rate != 0 for rate in rates):
        plan.refuse(call, "only some of these multipliers are 0")
    plan.assume(call, _WITH_BIAS)
    table, function = argument.value, bindings.function_of(module)
    for read in syntax.names_in(table):
        binding = bindings.binding_of(read)
        definitions = binding.definitions if binding else []
        is_early = all(e.end < module.start or syntax.contains(table, e) for e in definitions)
        is_in_scope = read.module is module.module and bindings.function_of(read) is function
        if not is_early or not is_in_scope:
            plan.refuse(read, f"{quoted(read)} is not ready when the Module is built")
    match table:
        case tree.Comprehension(element=tree.Pair(key=tree.Node() as key)):
            clauses = table.module.text[table.element.end : table.end - 1]
            return f"[{key.text}{clauses}]"
        case tree.Dict():
            return f"[{', '.join(each.key.text for each in table.items if each.key)}]"
    return f"list({table.text})"
