"""Keep the backward pass out of layers whose gradients nobody uses."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow import arrays, bindings
from mxlint.analysis.heat import is_net_run
from mxlint.analysis.operators.gradient_hazards import (
    chosen_by_options,
    empty_passes,
    freezing_hazards,
    input_gradient_users,
    statistics_updates,
    surviving_gradients,
    without_gradients,
)
from mxlint.analysis.operators.parameter_uses import gradient_users
from mxlint.analysis.operators.unused_gradients import (
    UnusedGradient,
    backward_passes,
    passes_gradient_on,
    runs_behind,
    trainers_of,
    untrained_parts,
)
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.training import gradient_reads, owners_of, recorded_runs, recording, relatives
from mxlint.analysis.values import Array, Block, Items, Table, constant
from mxlint.codemods import edits
from mxlint.codemods.operators.places import before_loops, name_at, path_to
from mxlint.codemods.operators.writing import Names
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree

_MOST_NAMED_PARTS = 3
_SAME_GRADIENTS = "MXNet gives the other parameters the same gradients without these"
_WITH_BIAS = "each layer's bias is frozen with its weight"
_NO_BIAS_GRADIENT = "oneDNN computes no gradient for this layer's bias once its weight has none"


@planner("compute no gradients for the layers that are not trained")
def skip_gradients(plan: Plan, program: Program, found: UnusedGradient) -> None:
    net, run = found.net, found.run
    plan.heed(gradient_users(program, net))
    plan.assume_until_run(found.backward.node, _SAME_GRADIENTS, run.node)
    plan.heed(statistics_updates(program, run.node, without_gradients(program, found)))
    plan.heed(chosen_by_options(program))
    plan.heed(empty_passes(program, found))
    if found.why == "overwritten":
        plan.heed(surviving_gradients(program, found))
    if found.why != "partly trained" and (cuts := _cuts(program, found)):
        plan.title = "detach the output that needs no gradient"
        for each in cuts:
            plan.replace(each, f"{edits.as_operand(each)}.detach()")
        return
    plan.require(found.why != "overwritten", run.node, "other backward passes share this")
    plan.affects(each.node for each in recorded_runs(program, relatives(program, net)))
    if found.why == "partly trained":
        _freeze_the_rest(plan, program, net)
    else:
        placed = next(before_loops(program, run.frame, net), None)
        loop, name = placed or plan.refuse(None, "the net has no name before the loop")
        plan.insert_before(loop, [freezing(program, name)])


def freezing(program: Program, block: str) -> str:
    owner = block if program.version >= (2, 0) else f"{block}.collect_params()"
    return f'{owner}.setattr("grad_req", "null")'


def _cuts(program: Program, found: UnusedGradient) -> list[tree.Node]:
    """The expressions to detach: the run itself, or the arguments that get its result."""
    passes, run = backward_passes(program), found.run
    own = {each.node for runs in passes.values() for each in runs if each.receiver is found.net}
    if found.why == "untrained" and len(own) > 1:
        return []
    for each in filter(is_net_run, program.events_at(run.node)):
        # A later iteration may feed the net what a trained one gave in the iteration before.
        scope = recording(each)
        is_recurrent = scope is not None and each.frame.loops != scope.loops
        if is_recurrent or passes_gradient_on(program, each):
            return []

    def serves_only_this_pass(node: tree.Node) -> bool:
        runs = {each for each in program.events_at(node) if is_net_run(each)}
        users = (backward for backward, behind in passes.items() if runs.intersection(behind))
        is_one_net = len({each.receiver for each in runs}) == 1
        return is_one_net and all(each.node is found.backward.node for each in users)

    if isinstance(run.result, Array) and serves_only_this_pass(run.node):
        return [run.node]
    return [
        argument.value
        for later in passes[found.backward]
        if isinstance(later.node, tree.Call) and serves_only_this_pass(later.node)
        for argument in later.node.args
        if all(isinstance(each, Array) for each in program.values_of(argument.value))
        if runs_behind(program.values_of(argument.value)) == [run]
    ]


def _freeze_the_rest(plan: Plan, program: Program, net: Block) -> None:
    trainers = trainers_of(program, net)
    made = trainers[-1].trainer.origin
    statement = syntax.statement_of(made.node)
    name = name_at(program, net, statement, statement.end)
    if name is None:
        plan.refuse(made.node, "the whole net has no name here")
    paths = [path_to(program, net, each) for each in untrained_parts(program, net) or ()]
    is_zoo_head = all(each.block is net.attributes.get("output") for each in trainers)
    if net.api.startswith("mxnet.gluon.model_zoo.vision.") and is_zoo_head:
        paths = [".features"]
    if 0 < len(paths) <= _MOST_NAMED_PARTS and None not in paths:
        plan.insert_after(statement, [freezing(program, f"{name}{each}") for each in paths])
        return
    given = syntax.argument(made.node, 0, "params")
    is_alone = len({each.trainer for each in trainers}) == 1
    values = program.values_of(given.value) if given else []
    is_list = all(isinstance(each, Items) for each in values)
    if not given or not is_alone or not values:
        plan.refuse(made.node, "the trained parameters are not in one collection")
    plan.require(_can_be_repeated(program, given.value), given, "this may differ the second time")
    names, step = Names(statement), edits.indent_step(statement.module)
    trained, param = names.new("trained", "trained_params"), names.new("param", "parameter")
    listed = given.value.text if is_list else f"{edits.as_operand(given.value)}.values()"
    lines = [
        f"{trained} = set({listed})",
        f"for {param} in {name}.collect_params().values():",
        f"{step}if {param} not in {trained}:",
        f'{step}{step}{param}.grad_req = "null"',
    ]
    plan.insert_after(statement, lines)


def _can_be_repeated(program: Program, parameters: tree.Node) -> bool:
    calls = (each for each in syntax.walk([parameters]) if isinstance(each, tree.Call))
    return not any(program.calls_at(each) for each in calls)


@planner("bind without gradients for the inputs")
def skip_input_gradients(plan: Plan, program: Program, call: Event) -> None:
    given = syntax.argument(call.node, 3, "inputs_need_grad")
    if not given or not isinstance(given.value, tree.Constant):
        plan.refuse(call.node, "the option is set elsewhere")
    plan.heed(input_gradient_users(program, call))
    plan.replace(given.value, "False")


@planner("freeze the parameters without computing their gradients")
def freeze_properly(plan: Plan, program: Program, setting: Event) -> None:
    node = setting.node
    if setting.name == "set_lr_mult" or setting.name.startswith("mxnet.sym."):
        _fix_in_module(plan, program, setting)
        return
    owners = owners_of(setting.receiver) or []
    plan.heed(freezing_hazards(program, setting, owners))
    plan.assume_until_run(node, _SAME_GRADIENTS)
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
    is_zero = arrays.literal(program, value) == 0 and not is_option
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
