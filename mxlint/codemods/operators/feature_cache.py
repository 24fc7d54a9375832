"""Run frozen layers over the data once, and train the rest of the net on their outputs."""

from __future__ import annotations

from itertools import islice

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.flow import arrays, bindings, paths
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.operators.frozen_features import FrozenFeatures, is_batch_data
from mxlint.analysis.operators.iterations import without_docstring
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array
from mxlint.codemods import edits
from mxlint.codemods.operators.places import name_at
from mxlint.codemods.operators.writing import (
    Names,
    indented,
    operand,
    substituted,
    symbolic_namespace,
    with_comments,
)
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree

_COMMENT = "# The frozen layers give the same features in every epoch, so compute them once."
_BATCH = 64
_SAMPLING = ("batch_size", "shuffle", "sampler", "last_batch", "batch_sampler")
"""A loader's options that choose its batches, in the order of their positions."""


class _Setup:
    """The statements to run before the first epoch."""

    def __init__(self, plan: Plan, program: Program, found: FrozenFeatures) -> None:
        self.names = Names(found.epochs.node)
        self.lines = [_COMMENT]
        self.step = edits.indent_step(found.epochs.node.module)
        epochs, split = found.epochs.node, found.split
        self._net = name_at(program, found.net, epochs, epochs.start) or plan.refuse(
            found.call, "the net has no name before the first epoch"
        )
        rest = list(split.rest)
        if split.cut:
            rest[0] += "." + _add_method_for_features(plan, split.cut)
        self.frozen = self._chain(split.frozen, "frozen_layers")
        if found.iteration.holds(found.call):
            self.rest = self._chain(rest, "later_layers")
        else:
            self.rest = [edits.as_operand(found.call.func) + each for each in rest]

    def _chain(self, parts: list[str], wanted: str) -> list[str]:
        """A slice of a Sequential is a new block, so it is made once."""
        return [
            self.assign(self._net + each, wanted) if each.endswith("]") else self._net + each
            for each in parts
        ]

    def assign(self, code: str, *wanted: str) -> str:
        self.lines.append(f"{(name := self.names.new(*wanted))} = {code}")
        return name


def _through(blocks: list[str], code: str) -> str:
    for block in blocks:
        code = f"{block}({code})"
    return code


@planner("compute the frozen layers' features once")
def keep_features(plan: Plan, program: Program, found: FrozenFeatures) -> None:
    epochs, call, source = found.epochs.node, found.call, found.steps[-1]
    plan.assume(call, "the samples are the same in every epoch, and their features fit in memory")
    plan.require(isinstance(epochs, tree.For | tree.While), epochs, "this is no plain loop")
    setup, is_here = _Setup(plan, program, found), syntax.contains(epochs, found.batches.node)
    if is_batch_data(found.iteration, source):
        features = _from_iterator(plan, program, found, setup)
    elif isinstance(source, tree.Subscript):
        is_together = is_here and found.iteration.holds(call)
        plan.require(is_together, epochs, "the epochs are counted in another function")
        features = _from_table(plan, found, source, setup)
    else:
        features = _from_loader(plan, program, found, setup)
    if is_here:
        plan.replace(call, _through(setup.rest, features))
    else:
        # The function for one epoch stays as it is, and is given the rest of the net.
        is_moved = all(_is_move(program, each) for each in found.steps[:-1])
        plan.require(is_moved, call, "the function for one epoch also prepares the data")
        whole = setup.rest[0] if len(setup.rest) == 1 else f"lambda x: {_through(setup.rest, 'x')}"
        plan.replace(_argument_behind(plan, program, found, call.func), whole)
    plan.insert_before(epochs, setup.lines)


def _is_move(program: Program, step: tree.Node) -> bool:
    operation = arrays.operation_at(program, step)
    return isinstance(step, tree.Name) or bool(operation and operation.name in knowledge.MOVES)


def _argument_behind(
    plan: Plan, program: Program, found: FrozenFeatures, read: tree.Node
) -> tree.Node:
    """What the loop over epochs passes for a parameter that has no other use but `len`."""
    definitions = paths.definitions_reaching(read) if isinstance(read, tree.Name) else []
    others = (e for each in definitions for e in paths.references_reached(each) if e is not read)
    is_sole = all(
        isinstance(call := next(islice(bindings.enclosing(each), 1, None), None), tree.Call)
        and bindings.is_builtin(call.func, "len")
        for each in others
    )
    call = found.batches.activation.node
    if is_sole and isinstance(call, tree.Call) and syntax.contains(found.epochs.node, call):
        for argument in call.args:
            if parameters_for(argument, call, program.calls_at(call)[0]) == definitions:
                return argument.value
    plan.refuse(read, "the loop over epochs does not pass this to the function for one epoch")


def _add_method_for_features(plan: Plan, cut: tree.Call) -> str:
    forward = bindings.function_of(cut)
    if not isinstance(forward, tree.FunctionDef) or not all(map(edits.has_own_lines, forward.body)):
        plan.refuse(cut, "this forward cannot be copied")
    name, features = "from_features", Names(forward).new("features", "frozen_features")
    is_free = name not in bindings.index_of(cut.module).attributes
    plan.require(is_free, forward, f"the name `{name}` is taken")
    statement, statements = bindings.parent_of(cut), without_docstring(forward.body)
    if statement is statements[0] and isinstance(statement, tree.Assign):
        target, *others = statement.targets
        if isinstance(target, tree.Name) and not others:
            features, statements = target.id, statements[1:]
    parameters = [forward.params[0].name, features]
    if space := symbolic_namespace(cut):
        parameters.append(f"{space}={plan.spell(forward, 'mxnet.nd')}")
    body = [f'"""The rest of `{forward.name}`, for what `{cut.func.text}` has given."""']
    body += [with_comments(each, {cut: features}) for each in statements]
    lines = [
        f"def {name}({', '.join(parameters)}):",
        *indented(body, edits.indent_step(cut.module)),
    ]
    code = "\n".join(indented(lines, edits.indent_of(forward)))
    plan.add(edits.insert(cut.module, edits.line_end(forward), f"\n\n{code}"))
    return name


def _input(plan: Plan, found: FrozenFeatures, source: str) -> str:
    """The net's argument, as one expression of this source."""
    code, inner = source, found.steps[-1]
    for step in reversed(found.steps[:-1]):
        if isinstance(step, tree.Name):
            code = operand(inner, code) if inner is not found.steps[-1] else code
        else:
            code = substituted(step, {inner: code})
            for read in syntax.walk([step]):
                if not syntax.contains(inner, read):
                    _require_ready(plan, found, read)
        inner = step
    return code


def _require_ready(plan: Plan, found: FrozenFeatures, read: tree.Node) -> None:
    epochs = found.epochs.node
    definitions = paths.definitions_reaching(read) if isinstance(read, tree.Name) else []
    is_late = any(syntax.contains(epochs, each) for each in definitions)
    is_hidden = definitions and not syntax.contains(epochs, read) and not _is_visible(read, epochs)
    plan.require(not is_late and not is_hidden, read, "this has no value before the first epoch")


def _from_table(plan: Plan, found: FrozenFeatures, rows: tree.Subscript, setup: _Setup) -> str:
    start, table = setup.names.new("start", "first"), rows.value.text
    given = _input(plan, found, f"{table}[{start}:{start} + {_BATCH}]")
    is_numpy = any(each.style == "np" for each in found.run.result.each(Array))
    space, parts = (
        plan.spell(rows, "mxnet.np" if is_numpy else "mxnet.nd"),
        setup.assign("[]", "parts"),
    )
    setup.lines += [
        f"for {start} in range(0, len({table}), {_BATCH}):",
        f"{setup.step}{parts}.append({_through(setup.frozen, given)})",
    ]
    joined = f"concatenate({parts})" if is_numpy else f"concat(*{parts}, dim=0)"
    features = setup.assign(f"{space}.{joined}", "features", "all_features")
    for name in (each for each in found.steps if isinstance(each, tree.Name)):
        statement = found.iteration.assignment_behind(name)
        if not statement or paths.references_reached(statement.targets[0]) != [name]:
            break
        plan.delete(statement)
    for read in syntax.walk([rows.index]):
        binding = bindings.binding_of(read)
        later = (e for e in (binding.definitions if binding else ()) if found.iteration.holds(e))
        plan.require(all(each.end < rows.start for each in later), read, "this changes in between")
    return f"{features}[{rows.index.text}]"


def _feeder(plan: Plan, program: Program, found: FrozenFeatures) -> tree.Node:
    """Where the code for an epoch names the loader or the iterator that the loop goes over."""
    over = syntax.walk([getattr(found.batches.node, "iter", found.batches.node)])
    named = next((each for each in over if found.loader in program.values_of(each)), None)
    if named and not syntax.contains(found.epochs.node, named):
        named = _argument_behind(plan, program, found, named)
    if not named or not bindings.variable_of(named):
        plan.refuse(found.batches.node, "the loop's source of batches has no name")
    _require_ready(plan, found, named)
    return named


def _from_iterator(plan: Plan, program: Program, found: FrozenFeatures, setup: _Setup) -> str:
    """The batches come in one order, so a list of them can take the iterator's place."""
    iterator, source = _feeder(plan, program, found), found.steps[-1]
    read = next(each for each in syntax.walk([source]) if isinstance(each, tree.Name))
    for other in paths.references_reached(paths.definitions_reaching(read)[0]):
        is_kept = other is read or getattr(bindings.parent_of(other), "attr", "") in (
            "label",
            "pad",
        )
        plan.require(is_kept, other, "this needs the data itself")
    features = _through(setup.frozen, _input(plan, found, source.text))
    make, batches = (
        plan.spell(iterator, "mxnet.io.DataBatch"),
        setup.assign("[]", "feature_batches"),
    )
    setup.lines += [
        f"{iterator.text}.reset()",
        f"for {read.id} in {iterator.text}:",
        f"{setup.step}{batches}.append({make}([{features}], {read.id}.label, {read.id}.pad))",
    ]
    plan.replace(iterator, batches)
    return _keep_only_moves(plan, program, found)


def _from_loader(plan: Plan, program: Program, found: FrozenFeatures, setup: _Setup) -> str:
    sample, loader = paths.definitions_reaching(found.steps[-1])[0], _feeder(plan, program, found)
    group = bindings.parent_of(sample)
    if not isinstance(group, tree.Collection) or any(type(e) is not tree.Name for e in group.items):
        plan.refuse(found.batches.node, "the loop does not take its batches apart")
    dataset, plain, sampling = _loader_options(plan, found, loader)
    fields = [each.text for each in group.items]
    given = _through(setup.frozen, _input(plan, found, sample.text))
    columns = ", ".join(f"{given if each == sample.text else each}.asnumpy()" for each in fields)
    make, features = (
        plan.spell(loader, knowledge.DATA_LOADER),
        setup.assign("[]", "features", "feature_set"),
    )
    setup.lines += [
        f"for {', '.join(fields)} in {make}({', '.join([dataset, *plain])}):",
        f"{setup.step}{features}.extend(zip({columns}))",
    ]
    plan.replace(
        loader, setup.assign(f"{make}({', '.join([features, *sampling])})", "feature_loader")
    )
    return _keep_only_moves(plan, program, found)


def _keep_only_moves(plan: Plan, program: Program, found: FrozenFeatures) -> str:
    """The batch now holds features, which are moved as the data were but not prepared again."""
    inner = found.steps[-1]
    code = inner.text
    for step in reversed(found.steps[:-1]):
        if isinstance(step, tree.Name):
            statement = found.iteration.assignment_behind(step)
            if statement and code == step.id:
                plan.delete(statement)
            elif not all(_is_move(program, e) for e in found.steps[found.steps.index(inner) : -1]):
                plan.replace(inner, code)
            code = step.id
        elif _is_move(program, step):
            code = substituted(step, {inner: code})
        inner = step
    return code


def _loader_options(
    plan: Plan, found: FrozenFeatures, loader: tree.Node
) -> tuple[str, list[str], list[str]]:
    """The data set, the options for one pass over it in order, and those for training."""
    made = found.loader.origin if found.loader else found.run
    args, call = made.args, made.node
    is_plain = not args.is_open and not args.get(6, "batchify_fn")
    plan.require(is_plain, call, "this loader may put its batches together in its own way")
    dataset = syntax.argument(call, 0, "dataset")
    given = {
        name: argument.value
        for position, name in enumerate(_SAMPLING, 1)
        if (argument := syntax.argument(call, position, name))
    }
    plain = [f"batch_size={_BATCH}"]
    if dataset and all(
        _means_the_same(e, found.epochs.node) for e in [dataset.value, *given.values()]
    ):
        plain = [f"batch_size={given['batch_size'].text}"] if "batch_size" in given else plain
        return dataset.value.text, plain, [f"{name}={each.text}" for name, each in given.items()]
    # A loader has no public way to give back what it was built from.
    return f"{loader.text}._dataset", plain, [f"batch_sampler={loader.text}._batch_sampler"]


def _means_the_same(expression: tree.Node, later: tree.Node) -> bool:
    """Whether the expression can be computed again at a later place, at no cost."""
    parts = list(syntax.walk([expression]))
    reads = [each for each in parts if isinstance(each, tree.Name)]
    definitions = (
        e for read in reads for e in getattr(bindings.binding_of(read), "definitions", ())
    )
    return (
        not any(isinstance(each, tree.Call) for each in parts)
        and all(_is_visible(each, later) for each in reads)
        and all(each.start < expression.start for each in definitions)
    )


def _is_visible(read: tree.Node, place: tree.Node) -> bool:
    """Whether the name means the same variable in the other statement."""
    index = bindings.index_of(place.module)
    inner = next((each for each in syntax.walk([place]) if isinstance(each, tree.Name)), None)
    if read.module is not place.module or inner is None:
        return False
    return index.look_up(read.text, index.scopes[inner]) is bindings.binding_of(read)
