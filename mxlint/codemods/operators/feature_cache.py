"""Run frozen layers over the data once, and train the rest of the net on their outputs."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.flow import arrays, bindings, paths
from mxlint.analysis.operators.frozen_features import FrozenFeatures
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array
from mxlint.codemods import edits
from mxlint.codemods.operators.places import name_at
from mxlint.codemods.operators.writing import Names, operand, substituted
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree

_COMMENT = "# The frozen layers give the same features in every epoch, so compute them once."
_BATCH = 64
_SAMPLING = ("batch_size", "shuffle", "sampler", "last_batch", "batch_sampler")
"""A loader's options that choose its batches, in the order of their positions."""


@planner("compute the frozen layers' features once")
def keep_features(plan: Plan, program: Program, found: FrozenFeatures) -> None:
    epochs, call = found.epochs.node, found.call
    plan.assume(
        call, "the samples are the same in every epoch, and all their features fit in memory"
    )
    is_here = syntax.contains(epochs, call) and isinstance(epochs, tree.For | tree.While)
    plan.require(is_here, epochs, "the epochs are counted in another function")
    net = name_at(program, found.net, epochs, epochs.start)
    if net is None:
        plan.refuse(call, "the net has no name before the first epoch")
    names, lines = Names(epochs), [_COMMENT]

    def chained(parts: list[str], wanted: str, code: str) -> str:
        for part in parts:
            block = net + part
            if part.endswith("]"):
                lines.append(f"{(block := names.new(wanted))} = {net}{part}")
            code = f"{block}({code})"
        return code

    extract = chained(found.split.frozen, "frozen_layers", "{}")
    rest = chained(found.split.rest, "later_layers", "{}")
    source = found.steps[-1]
    if isinstance(source, tree.Subscript):
        features = _from_table(plan, found, source, extract, names, lines)
    else:
        features = _from_loader(plan, program, found, extract, names, lines)
    plan.insert_before(epochs, lines)
    plan.replace(call, rest.replace("{}", features))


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
    definitions = paths.definitions_reaching(read) if isinstance(read, tree.Name) else ()
    is_late = any(syntax.contains(found.epochs.node, each) for each in definitions)
    plan.require(not is_late, read, "this has no value before the first epoch")


def _from_table(
    plan: Plan,
    found: FrozenFeatures,
    rows: tree.Subscript,
    extract: str,
    names: Names,
    lines: list[str],
) -> str:
    start, parts, features = names.new("start", "first"), names.new("parts"), names.new("features")
    table, step = rows.value.text, edits.indent_step(rows.module)
    given = _input(plan, found, f"{table}[{start}:{start} + {_BATCH}]")
    is_numpy = any(each.style == "np" for each in found.run.result.each(Array))
    space = plan.spell(rows, "mxnet.np" if is_numpy else "mxnet.nd")
    joined = f"concatenate({parts})" if is_numpy else f"concat(*{parts}, dim=0)"
    lines += [
        f"{parts} = []",
        f"for {start} in range(0, len({table}), {_BATCH}):",
        f"{step}{parts}.append({extract.replace('{}', given)})",
        f"{features} = {space}.{joined}",
    ]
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


def _from_loader(
    plan: Plan,
    program: Program,
    found: FrozenFeatures,
    extract: str,
    names: Names,
    lines: list[str],
) -> str:
    loop, source = found.batches.node, found.steps[-1]
    sample = next(iter(paths.definitions_reaching(source)))
    group = bindings.parent_of(sample)
    is_sample = isinstance(group, tree.Collection) and all(
        type(e) is tree.Name for e in group.items
    )
    mentions = (
        (e for e in syntax.walk([loop.iter]) if found.loader in program.values_of(e))
        if isinstance(loop, tree.For)
        else iter(())
    )
    loader = next(mentions, None)
    if not group or not is_sample or not loader or not bindings.variable_of(loader):
        plan.refuse(loop, "the loop does not take a named loader's batches apart")
    _require_ready(plan, found, loader)
    result = _keep_only_moves(plan, program, found, sample)
    dataset, plain, sampling = _loader_options(plan, found, loader)
    fields = [each.text for each in group.children()]
    columns = [f"{each}.asnumpy()" for each in fields]
    given = _input(plan, found, sample.text)
    columns[fields.index(sample.text)] = f"{extract.replace('{}', given)}.asnumpy()"
    features, batches = names.new("features", "feature_set"), names.new("feature_loader")
    make = plan.spell(loop, knowledge.DATA_LOADER)
    lines += [
        f"{features} = []",
        f"for {', '.join(fields)} in {make}({', '.join([dataset, *plain])}):",
        f"{edits.indent_step(loop.module)}{features}.extend(zip({', '.join(columns)}))",
        f"{batches} = {make}({', '.join([features, *sampling])})",
    ]
    plan.replace(loader, batches)
    return result


def _keep_only_moves(plan: Plan, program: Program, found: FrozenFeatures, sample: tree.Node) -> str:
    """The variable now holds features, which are moved as the data were but not prepared again."""
    code, inner, definitions = sample.text, found.steps[-1], [sample]
    for step in reversed(found.steps[:-1]):
        operation = arrays.operation_at(program, step)
        if statement := found.iteration.assignment_behind(step):
            definitions.append(statement.targets[0])
            if code == step.text:
                plan.delete(statement)
            elif code != statement.value.text:
                plan.replace(statement.value, code)
            code = step.text
        elif operation and operation.name in knowledge.MOVES:
            code = substituted(step, {inner: code})
        inner = step
    for read in (each for one in definitions for each in paths.references_reached(one)):
        plan.require(read in found.steps or _gives_length(read), read, "this needs the data itself")
    return code


def _gives_length(read: tree.Node) -> bool:
    outer = bindings.parent_of(read)
    match outer, outer and bindings.parent_of(outer):
        case tree.Attribute(attr="shape"), tree.Subscript(index=tree.Constant(value=0)):
            return True
        case tree.Argument(), tree.Call(func=func):
            return bindings.is_builtin(func, "len")
    return False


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
    """Whether the expression's names can be read again at a later place."""
    index, function = bindings.index_of(later.module), bindings.function_of(later)
    inner = next((e for e in syntax.walk([later]) if isinstance(e, tree.Name)), None)
    if expression.module is not later.module or inner is None or "\n" in expression.text:
        return False
    for read in (each for each in syntax.walk([expression]) if isinstance(each, tree.Name)):
        binding = bindings.binding_of(read)
        if index.look_up(read.id, index.scopes[inner]) is not binding:
            return False
        if binding and any(each.start > read.start for each in binding.definitions):
            return False
        if binding and binding.scope.node not in (None, function):
            return False
    return True
