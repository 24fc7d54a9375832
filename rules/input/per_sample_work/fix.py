from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.flow.bindings import FunctionNode
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.interpreter.gluon import transform_of
from mxlint.analysis.loaders.changed_data import later_changes
from mxlint.analysis.loaders.datasets import (
    chain,
    is_array,
    sample_events,
    sample_functions,
    stock_loaders,
    workers_of,
)
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array, Const, Function, Items, Object, Unknown
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_helper
from mxlint.codemods.plan import Plan, planner
from mxlint.findings import Fix, Note
from mxlint.knowledge import data
from mxlint.source import tree

from .._shared import batches
from .batch_transforms import add_batch_axis, rearrangements
from .detect import StackedRows, per_sample_work, row_reads
from .hazards import integer_overflows

# The sampler stays, so that the order, the last batch and the length are as before. Nothing is
# kept between batches, so that later changes to the data or to the transform still show.
_LOADER = '''\
def {name}(dataset, *args, **kwargs):
    """A DataLoader that takes each batch out of the data set, and transforms it, in one call."""
    def take(data, indices):
        if isinstance(data, {array_class}):
            return data.take({array}(indices, dtype="int64").{move}, axis=0)
        if type(data).__name__ == "ArrayDataset":
            parts = tuple(take(each, indices) for each in data._data)
            return parts if len(parts) > 1 else parts[0]
        if type(data).__name__ == "_LazyTransformDataset":
            batch = take(data._data, indices)
            return data._fn(*batch) if isinstance(batch, tuple) else data._fn(batch)
        return data[{indices}(indices)]

    def as_array(part):
        return part if isinstance(part, {array_class}) else {array}(part, dtype=part.dtype)

    def fetch(indices):
        batch = take(dataset, indices)
        return [as_array(each) for each in batch] if isinstance(batch, tuple) else as_array(batch)

    return {loader}(range(len(dataset)), *args, batchify_fn=fetch, **kwargs)'''
_SAME_FOR_BATCH = "the data set and its transform give the same for a whole batch"
_MISSED = "a copy of the data would miss this change"


@planner("take the rows in one call")
def take_rows(plan: Plan, program: Program, rows: StackedRows) -> None:
    call, array = rows.event.node, rows.array.text
    values = program.values_of(rows.indices)
    is_numpy = bool(values) and all(isinstance(e, Unknown) and e.library == "numpy" for e in values)
    is_mxnet = any(isinstance(each, Array) for each in values)
    if rows.event.name == "mxnet.nd.stack":
        rank = arrays.rank_of(program, rows.array)
        has_axis = is_mxnet or rank == 1
        plan.require(not has_axis, call, "`mx.nd` gives each of these rows an axis of length 1")
        if rank is None:
            plan.assume(call, f"{quoted(rows.array)} has two or more axes, whatever the data")
    # Unlike `take`, an index counts a negative row from the end, and fails on one out of range.
    indices = rows.indices.text if is_numpy or is_mxnet else f"list({rows.indices.text})"
    plan.replace(call, f"{array}[{indices}]")
    claim = f"one index into {quoted(rows.array)} gives the shape that the stacked rows had"
    plan.assume_until_run(call, claim)


def work_on_batches(program: Program, loader: Object) -> Fix | Note:
    fix = _load_whole(program, loader)
    fallback = _transform_eagerly(program, loader) if isinstance(fix, Note) else fix
    return fallback if isinstance(fallback, Fix) else fix


@planner("take and transform whole batches")
def _load_whole(plan: Plan, program: Program, reported: Object) -> None:
    plan.require(program.version >= (1, 5), None, "transforms take batches from MXNet 1.5 on")
    for loader in _loaders_to_change(plan, program, reported):
        _require_slicing(plan, program, loader)
        if _may_have_workers(loader):
            plan.account_for(batches.worker_removal_hazards(program, loader))
        for call in rearrangements(program, loader):
            add_batch_axis(plan, call)
        _replace_loader(plan, program, loader)
        steps = (event.node for event in sample_events(program, loader))
        plan.assume_until_run(loader.origin.node, _SAME_FOR_BATCH, *steps)
        plan.account_for(integer_overflows(program, loader))
        plan.affects(use.site for use in uses_of(program, loader.origin.node))
        plan.account_for(batches.dataset_reads(program, loader))


def _may_have_workers(loader: Object) -> bool:
    workers = workers_of(loader) or Const(0)
    return not isinstance(workers, Const) or workers.value != 0 or workers.is_default


def _loaders_to_change(plan: Plan, program: Program, loader: Object) -> list[Object]:
    """The loader and, if its transform gets a batch axis, all others that use that transform."""
    if not rearrangements(program, loader):
        return [loader]
    functions = set(sample_functions(program, loader))
    loaders = stock_loaders(program)
    group = [e for e in loaders if not functions.isdisjoint(sample_functions(program, e))]
    datasets = [dataset for each in group for dataset in chain(each.wraps)]
    makers = {each.origin.node for each in (*group, *datasets)}
    for each in group:
        plan.require(per_sample_work(program, each), each.origin.node, "this loader shares it")
    for call in (call for function in functions for call in program.calls_of(function)):
        plan.require(call.frame.in_data or call.is_made_up, call.node, "this gives it one sample")
    for other in program.of_kind("dataset"):
        is_alike = other.cls and any(other.cls is each.cls for each in datasets)
        transforms = (transform_of(other) or Const(None)).each(Function)
        if is_alike or any(transform.node in functions for transform in transforms):
            plan.require(other in datasets, other.origin.node, "this data set has no such loader")
    for dataset in (each for each in datasets if transform_of(each) or each.cls):
        for use in uses_of(program, dataset.origin.node):
            plan.require(use.kind not in ("index", "iterate"), use.site, "this reads one sample")
            if use.site not in makers and use.name != "builtins.len":
                plan.assume(use.site, f"{quoted(use.site)} reads no single sample")
    return group


def _require_slicing(plan: Plan, program: Program, loader: Object) -> None:
    """Refuse the fix unless `dataset[indices]` would give the arrays of a whole batch."""
    rows: list[tree.Subscript] = []
    sources = [each.wraps for each in (loader, *chain(loader.wraps)) if each.wraps]
    options = (option for source in sources for option in source.options())
    is_known = all(isinstance(option, Object | Array | Const) for option in options)
    plan.require(is_known, loader.origin.node, "its data set may be of another kind")
    for dataset in chain(loader.wraps):
        made = dataset.origin
        if dataset.cls:
            rows += row_reads(program, dataset) or []
        elif dataset.wraps:
            plan.require(transform_of(dataset), made.node, "this data set cannot be sliced")
        elif dataset.api == data.ARRAY_DATASET:
            for column in (each for value in made.args.positional for each in value.options()):
                is_table = isinstance(column, Unknown) and column.library == "pandas"
                plan.require(not isinstance(column, Items | Object), made.node, "this is no array")
                if is_table or not is_array(column):
                    plan.assume_until_run(made.node, "the data set is made of arrays")
    for function in sample_functions(program, loader):
        for node in syntax.walk([function]):
            is_item = isinstance(node, tree.Subscript) and node not in rows
            plan.require(not is_item, node, "on a whole batch, this would pick a sample")
            is_mixed = isinstance(node, tree.BinOp) and _mixes_fields(node, function)
            plan.require(not is_mixed, node, "two fields of a batch need not broadcast like this")
        for call in program.calls_of(function):
            for result in call.activation.returned if call.activation else ():
                is_list = isinstance(result, Items) and not result.is_tuple
                has_number = any(isinstance(each, Const) for each in result.contents())
                plan.require(not is_list and not has_number, function, "this gives no arrays")


def _mixes_fields(operation: tree.BinOp, function: FunctionNode) -> bool:
    """Whether the two sides read different parameters, as in `image * label`."""
    fields = {each.name for each in function.params} - {"self"}
    left, right = (
        fields & {each.id for each in syntax.walk([side]) if isinstance(each, tree.Name)}
        for side in (operation.left, operation.right)
    )
    return bool(left and right and left != right)


def _replace_loader(plan: Plan, program: Program, loader: Object) -> None:
    call = loader.origin.node
    if not isinstance(call, tree.Call) or any(each.star for each in call.args):
        plan.refuse(call, "the loader's arguments are not written in the call")
    is_short = len(loader.origin.args.positional) <= data.LOADER_PARAMETERS.index("batchify_fn")
    plan.require(is_short, call, "the loader's options are not given by keyword")
    helper = _define_loader(plan, program, loader)
    plan.replace(call.func, helper)
    text = call.module.text
    dataset = call.args[0]
    column = dataset.start - edits.line_start(dataset)
    wrapped = [argument for argument in call.args if edits.line_start(argument) > call.start]
    is_aligned = dataset not in wrapped and any(len(edits.indent_of(e)) == column for e in wrapped)
    kept = ""
    for before, each in zip(call.args, call.args[1:], strict=False):
        if each.keyword not in (*data.WORKER_OPTIONS, "batchify_fn"):
            kept += text[before.end : each.end]
    if is_aligned:
        kept = edits.shift(kept, len(helper) - len(call.func.text))
    plan.require(dataset.keyword in (None, "dataset"), call, "the data set does not come first")
    # The edit spans the end of the call, so that no other fix can add workers at the same time.
    plan.replace_span(call, dataset.end, call.end, kept + text[call.args[-1].end : call.end])


def _define_loader(plan: Plan, program: Program, loader: Object) -> str:
    columns = [value for dataset in chain(loader.wraps) for value in dataset.origin.args.all()]
    styles = [value.style for value in (loader.wraps, *columns) if isinstance(value, Array)]
    is_numpy = styles[0] == "np" if styles else program.version >= (2, 0) or program.opts_into_numpy
    needs = {
        "array_class": "mxnet.np.ndarray" if is_numpy else "mxnet.nd.NDArray",
        "array": "mxnet.np.array" if is_numpy else "mxnet.nd.array",
        "indices": "numpy.array",
        "loader": loader.api,
    }
    move = "as_in_ctx(data.ctx)" if is_numpy else "as_in_context(data.context)"
    template = _LOADER.replace("{move}", move)
    return define_helper(plan, loader.origin.node, "in_memory_loader", template, **needs)


@planner("transform each sample once")
def _transform_eagerly(plan: Plan, program: Program, loader: Object) -> None:
    made = next((each.origin for each in chain(loader.wraps) if transform_of(each)), None)
    call = made.node if made and made.kind == "method" else None
    if not isinstance(call, tree.Call) or len(call.args) > 1:
        plan.refuse(call, "the transform is not added by `transform` or `transform_first`")
    plan.account_for(each for each in later_changes(program, loader, _MISSED) if each.is_obstacle)
    plan.assume(call, "the data does not change later, and its transformed copy fits in memory")
    plan.add_arguments(call, ["lazy=False"])
