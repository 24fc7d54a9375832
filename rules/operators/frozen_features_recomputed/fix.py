from __future__ import annotations

from itertools import pairwise

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import operation_at
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.flow.uses import unseen_caller
from mxlint.analysis.loaders.datasets import batch_target
from mxlint.analysis.loops.variation import variation
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_helper
from mxlint.codemods.names import Names
from mxlint.codemods.plan import Plan, planner
from mxlint.codemods.splicing import indented, spliced, with_comments
from mxlint.source import tree

from .._shared.parameter_uses import uses_of_block
from .._shared.places import name_at, symbolic_namespace
from .detect import FrozenFeatures
from .hazards import changing_features, repeats_every_sample
from .templates import CACHE_BY_CONTENT, LOADER_BY_INDEX

_COMMENT = "# The frozen layers give the same features in every epoch, so compute them once."


class _Setup:
    """The statements to run before the first epoch."""

    def __init__(self, plan: Plan, program: Program, found: FrozenFeatures) -> None:
        self.names = Names.in_function(found.epochs.node)
        self.lines = [_COMMENT]
        epochs, split = found.epochs.node, found.split
        self._net = name_at(program, found.net, epochs, epochs.start) or plan.refuse(
            found.call, "the net has no name before the first epoch"
        )
        rest = list(split.rest)
        if split.cut:
            rest[0] += "." + _add_method_for_features(plan, split.cut)
        self.frozen = self._chain(split.frozen, "frozen_layers")
        self.rest = self._chain(rest, "later_layers")

    def _chain(self, parts: list[str], wanted: str) -> list[str]:
        """Code for these parts of the net. A slice builds a new block, so it gets a variable."""
        return [
            self.assign(self._net + each, wanted) if each.endswith("]") else self._net + each
            for each in parts
        ]

    def assign(self, code: str, *wanted: str) -> str:
        self.lines.append(f"{(name := self.names.new(*wanted))} = {code}")
        return name


def _nested_calls(blocks: list[str], code: str) -> str:
    for block in blocks:
        code = f"{block}({code})"
    return code


def _as_function(blocks: list[str], given: str = "x") -> str:
    """Code for a function that runs the blocks in turn: `a`, or `lambda x: b(a(<given>))`."""
    is_plain = len(blocks) == 1 and given == "x"
    return blocks[0] if is_plain else f"lambda x: {_nested_calls(blocks, given)}"


@planner("compute the frozen layers' features once")
def keep_features(plan: Plan, program: Program, found: FrozenFeatures) -> None:
    epochs, call = found.epochs.node, found.call
    plan.require(isinstance(epochs, tree.For | tree.While), epochs, "this is no plain loop")
    plan.require(isinstance(found.run.result, Array), call, "it gives more than one array")
    plan.account_for(changing_features(program, found))
    plan.guard(call, "the features fit in 1 GiB")
    plan.assume_until_run(call, "the net's two parts compute what the whole net does")
    plan.affects(each.site for each in uses_of_block(program, found.net))
    setup = _Setup(plan, program, found)
    blocks = setup.rest
    if not _replace_loader(plan, program, found, setup):
        plan.guard(call, "a sample is the same as in an earlier epoch")
        cache = f"{_define_cache(plan, program, epochs)}({_as_function(setup.frozen)})"
        blocks = [setup.assign(cache, "features_of", "cached_layers"), *blocks]
    function = None if syntax.contains(epochs, call) else bindings.function_of(call)
    if function and (caller := unseen_caller(program, function)):
        plan.assume(caller, f"only the loop over epochs calls {syntax.quoted(function)}")
    if syntax.contains(epochs, call) or _is_in_step_function(found):
        plan.account_for(variation(program, call.func, found.epochs, is_number=True))
        plan.replace(call, _nested_calls(blocks, call.args[0].value.text))
    else:
        # The net is a parameter of a function for one epoch or step, so change the argument.
        given = _argument_behind(plan, program, found, call.func, found.run.frame.activation.node)
        plan.account_for(variation(program, given, found.epochs, is_number=True))
        plan.replace(given, _as_function(blocks) if blocks else "lambda x: x")
    plan.insert_before(epochs, setup.lines)


def _is_in_step_function(found: FrozenFeatures) -> bool:
    """Whether a helper runs the net, by a variable that the loop over epochs can see too."""
    epochs, call = found.epochs.node, found.call
    net = bindings.variable_of(call.func)
    home = bindings.function_of(epochs)
    is_near = call.module is epochs.module and (home is None or syntax.contains(home, call))
    is_shared = net is not None and bindings.is_visible_at(net.binding, epochs)
    return is_near and is_shared and not found.iteration.holds(call)


def _define_cache(plan: Plan, program: Program, place: tree.Node) -> str:
    is_numpy = program.version >= (2, 0) or program.opts_into_numpy
    move = "as_in_ctx(x.ctx)" if is_numpy else "as_in_context(x.context)"
    template = CACHE_BY_CONTENT.replace("{move}", move)
    apis = {"sha1": "hashlib.sha1", "stack": "numpy.stack"}
    apis["array"] = "mxnet.np.array" if is_numpy else "mxnet.nd.array"
    apis["pause"] = "mxnet.autograd.pause"
    return define_helper(plan, place, "cache_features", template, **apis)


def _argument_behind(
    plan: Plan, program: Program, found: FrozenFeatures, read: tree.Node, call: tree.Node
) -> tree.Node:
    """The argument of `call` for the parameter `read`, which may otherwise only go to `len`."""
    definitions = paths.definitions_reaching(read)
    others = (e for each in definitions for e in paths.references_reached(each) if e is not read)
    is_sole = all(bindings.is_passed_to(other, "len") for other in others)
    if is_sole and isinstance(call, tree.Call) and syntax.contains(found.epochs.node, call):
        for argument in call.args:
            if parameters_for(argument, call, program.calls_at(call)[0]) == definitions:
                return argument.value
    plan.refuse(read, "the loop over epochs does not pass this to the function for one epoch")


def _add_method_for_features(plan: Plan, cut: tree.Call) -> str:
    """Copy a forward method into one that starts from the result of `cut`; return its name."""
    forward = bindings.function_of(cut)
    if not isinstance(forward, tree.FunctionDef) or not all(map(edits.has_own_lines, forward.body)):
        plan.refuse(cut, "this forward cannot be copied")
    name, features = "from_features", Names.in_function(forward).new("features", "frozen_features")
    is_free = name not in bindings.index_of(cut.module).attributes
    plan.require(is_free, forward, f"the name `{name}` is taken")
    match statements := syntax.without_docstring(forward.body):
        case [tree.Assign(targets=[tree.Name() as target], value=value), *rest] if value is cut:
            features, statements = target.id, rest
    parameters = [forward.params[0].name, features]
    if space := symbolic_namespace(cut):
        parameters.append(f"{space}={plan.spell(forward, 'mxnet.nd')}")
    body = [f'"""The rest of `{forward.name}`, for what `{cut.func.text}` has given."""']
    body += [with_comments(each, {cut: features}) for each in statements]
    header = f"def {name}({', '.join(parameters)}):"
    lines = [header, *indented(body, edits.indent_step(cut.module))]
    code = "\n".join(indented(lines, edits.indent_of(forward)))
    plan.add(edits.insert(cut.module, edits.line_end(forward), f"\n\n{code}"))
    return name


def _replace_loader(plan: Plan, program: Program, found: FrozenFeatures, setup: _Setup) -> bool:
    """Loop over a `FeatureLoader` if the samples cannot change. Returns whether that was done."""
    loop, loader, epochs = found.batches.node, found.loader, found.epochs.node
    if not loader or not isinstance(loop, tree.For | tree.Generator):
        return False
    target = batch_target(program, loop, loader)
    if not _is_first_field(found.steps[-1], target):
        return False
    moved = _moved_batch(program, found)
    if not moved or not repeats_every_sample(program, found, loader):
        return False
    named = next((e for e in syntax.walk([loop.iter]) if program.values_of(e) == [loader]), None)
    if named and not syntax.contains(epochs, named):
        named = _argument_behind(plan, program, found, named, found.batches.activation.node)
    if not named or not bindings.variable_of(named) or not _is_ready(named, epochs):
        return False
    if any(variation(program, named, found.epochs, is_number=True)):
        return False
    batchify = "mxnet.gluon.data.dataloader.default_batchify_fn"
    helper = define_helper(plan, epochs, "FeatureLoader", LOADER_BY_INDEX, batchify=batchify)
    code = f"{helper}({named.text}, {_as_function(setup.frozen, moved)})"
    plan.replace(named, setup.assign(code, "feature_loader"))
    return True


def _is_first_field(read: tree.Node, target: tree.Node | None) -> bool:
    """Whether the read is the `x` of a loop target such as `x, y`."""
    fields = target.items if isinstance(target, tree.Collection) else []
    are_names = all(isinstance(each, tree.Name) for each in (read, *fields))
    return len(fields) > 1 and are_names and paths.definitions_reaching(read)[:1] == fields[:1]


def _moved_batch(program: Program, found: FrozenFeatures) -> str | None:
    """Code for the net's argument, like `x.as_in_context(ctx)`; None if `x` is more than moved."""
    code = "x"
    for inner, step in pairwise(reversed(found.steps)):
        operation = operation_at(program, step)
        if operation and operation.name in knowledge.MOVES:
            if not all(_is_ready(argument, found.epochs.node) for argument in operation.call.args):
                return None
            code = spliced(step, {inner: code})
        elif not isinstance(step, tree.Name):
            return None
    return code


def _is_ready(expression: tree.Node, epochs: tree.Node) -> bool:
    """Whether the expression can move before the loop over epochs, into a `lambda x`."""
    for binding in filter(None, map(bindings.binding_of, syntax.names_in(expression))):
        is_reassigned = any(syntax.contains(epochs, each) for each in binding.definitions)
        if is_reassigned or binding.name == "x" or not bindings.is_visible_at(binding, epochs):
            return False
    return True
