"""Freeze parameters so that they get no gradients."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings
from mxlint.analysis.nets.structure import relatives
from mxlint.analysis.nets.training import gradient_reads, owners_of, recorded_runs
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Table, constant
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree

from .._shared.gradient_hazards import SAME_GRADIENTS
from .hazards import freezing_hazards

_WITH_BIAS = "each layer's bias is frozen with its weight"
_NO_BIAS_GRADIENT = "oneDNN computes no gradient for this layer's bias once its weight has none"


@planner("freeze the parameters without computing their gradients")
def freeze_properly(plan: Plan, program: Program, setting: Event) -> None:
    node = setting.node
    if setting.name == "set_lr_mult" or setting.name.startswith("mxnet.sym."):
        _fix_in_module(plan, program, setting)
        return
    owners = owners_of(setting.receiver) or []
    plan.account_for(freezing_hazards(program, setting, owners))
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


def _require_zero(plan: Plan, program: Program, value: tree.Node) -> None:
    is_option = any(getattr(each, "is_default", False) for each in program.values_of(value))
    is_zero = literal(program, value) == 0 and not is_option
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
    claim = "nothing reads these gradients, or gives the parameters a learning rate later"
    plan.assume(setting.node, claim)
    if setting.name != "set_lr_mult":
        variables = program.find("call", "mxnet.sym.Variable", "mxnet.sym.var")
        frozen = [e for e in variables if constant(e.args.keywords.get("lr_mult")) == 0]
        names = list(dict.fromkeys(constant(each.args.get(0, "name")) for each in frozen))
        plan.require(setting in frozen and ... not in names, setting.node, "its name is not known")
        for layer in program.find("call", "mxnet.sym.FullyConnected", "mxnet.sym.Convolution"):
            weight, bias = layer.args.get(1, "weight"), layer.args.get(2, "bias")
            is_whole = (bias and bias.origin in frozen) or constant(
                layer.args.get(None, "no_bias")
            ) is True
            is_split = weight and weight.origin in frozen and not is_whole
            plan.require(not is_split, layer.node, _NO_BIAS_GRADIENT)
        plan.add_arguments(made.node, [f"fixed_param_names={names}"])
        return
    given = syntax.argument(setting.node, 0, "args_lr_mult")
    tables = program.values_of(given.value) if given else []
    rates = (constant(rate) for each in tables if isinstance(each, Table) for rate in each.held())
    if not given or any(each != 0 for each in rates):
        plan.refuse(setting.node, "only some of these multipliers are 0")
    plan.assume(setting.node, _WITH_BIAS)
    table = given.value
    match table:
        case tree.Comprehension(element=tree.Pair(key=tree.Node() as key)):
            clauses = table.module.text[table.element.end : table.end - 1]
            listed = f"[{key.text}{clauses}]"
        case tree.Dict():
            listed = f"[{', '.join(each.key.text for each in table.items if each.key)}]"
        case _:
            listed = f"list({table.text})"
    for read in (each for each in syntax.walk([table]) if isinstance(each, tree.Name)):
        binding = bindings.binding_of(read)
        outside = [
            e for e in (binding.definitions if binding else ()) if not syntax.contains(table, e)
        ]
        is_beside = bindings.function_of(read) is bindings.function_of(made.node)
        is_ready = is_beside and read.module is made.node.module
        is_ready = is_ready and all(each.end < made.node.start for each in outside)
        plan.require(is_ready, read, f"{quoted(read)} is not ready when the Module is built")
    plan.add_arguments(made.node, [f"fixed_param_names={listed}"])
