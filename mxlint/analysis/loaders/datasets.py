"""A loader's options, its data sets, the loops over it, and the code that it runs per sample."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.closure import reachable
from mxlint.analysis.events import Activation, Event, Loop
from mxlint.analysis.flow.bindings import FunctionNode
from mxlint.analysis.loops.heat import feeders
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Array, Items, Object, Unknown, Value, constant
from mxlint.knowledge import data
from mxlint.knowledge.python import TABLE_LIBRARIES
from mxlint.source import tree


def batch_target(
    program: Program, loop: tree.For | tree.Generator, loader: Object
) -> tree.Node | None:
    """The part of a loop's target that gets the loader's batches."""
    target, source = loop.target, loop.iter
    while loader not in program.values_of(source):
        names = {each.name for each in program.events_at(source) if each.kind == "call"}
        if not isinstance(source, tree.Call) or not source.args:
            return None
        if names == {"builtins.enumerate"} and isinstance(target, tree.Collection):
            target = target.items[-1]
        elif not names or not names <= data.ELEMENTWISE_WRAPPERS | {"builtins.iter"}:
            return None
        source = source.args[0].value
    return target


def chain(datasets: Value | None) -> list[Object]:
    """The data sets that the value may be, then those that they wrap, at any depth."""
    outermost = datasets.each(Object) if datasets else []
    return reachable(outermost, lambda dataset: dataset.wraps.each(Object) if dataset.wraps else [])


def has_known_data(loader: Object) -> bool:
    """Whether each data set is the project's own, a wrapper, or known to give fixed samples."""
    datasets = chain(loader.wraps)
    sources = (wrapper.wraps for wrapper in (loader, *datasets) if wrapper.wraps)
    if not all(isinstance(option, Object) for source in sources for option in source.options()):
        return False
    return all(e.cls or e.wraps or data.FIXED_DATASETS.fullmatch(e.api) for e in datasets)


def fetch_of(program: Program, feeder: Object) -> Activation | None:
    """The frame in which the run fetched one sample from this loader or iterator."""
    return _fetches(program).get(feeder)


@once_per_program
def _fetches(program: Program) -> dict[Value, Activation]:
    return {each.receiver: each for each in reversed(program.activations) if each.role == "data"}


def sample_events(program: Program, feeder: Object) -> list[Event]:
    """What the project's own code does when a loader or an iterator fetches."""
    fetch = fetch_of(program, feeder)
    return program.inside(fetch) if fetch else []


def sample_functions(program: Program, feeder: Object) -> list[FunctionNode]:
    fetch = fetch_of(program, feeder)
    called = program.frames_in(fetch, Activation) if fetch else []
    return list(dict.fromkeys(each.function.node for each in called if each.function))


def workers_of(loader: Object) -> Value | None:
    return option_of(loader, "num_workers")


def option_of(loader: Object, name: str) -> Value | None:
    """A loader's argument; None when it is left out, or given as None."""
    given = loader.origin.args.get(data.LOADER_PARAMETERS.index(name), name)
    return None if constant(given) is None else given


def written_option(loader: Object, name: str) -> tree.Argument | None:
    return syntax.argument(loader.origin.node, data.LOADER_PARAMETERS.index(name), name)


def stock_loaders(program: Program) -> list[Object]:
    loaders = program.of_kind("loader")
    return [each for each in loaders if each.api == knowledge.DATA_LOADER and not each.cls]


def passes_over(program: Program, feeder: Object) -> list[Loop]:
    """The loops that draw batches from a loader or an iterator."""
    return passes(program).get(feeder, [])


@once_per_program
def passes(program: Program) -> dict[Object, list[Loop]]:
    return grouped((each, loop) for loop in program.loops for each in set(feeders(loop)))


def has_workers(loader: Object, fewest: int = 1) -> bool:
    """Whether `num_workers`, or its default, is known to be at least `fewest`."""
    workers = workers_of(loader)
    count = constant(workers)
    is_per_core = workers and workers.origin and workers.origin.short_name == "cpu_count"
    return bool(is_per_core) or (type(count) is int and count >= fewest)


def is_plain_arrays(loader: Object) -> bool:
    """Whether the loader only picks rows from arrays, and stacks them in the usual way."""
    dataset = loader.wraps
    if not isinstance(dataset, Object) or dataset.api != data.ARRAY_DATASET or dataset.cls:
        return False
    columns = dataset.origin.args.positional
    is_in_memory = all(isinstance(each, Items) or is_array(each) for each in columns)
    return option_of(loader, "batchify_fn") is None and bool(columns) and is_in_memory


def is_array(column: Value) -> bool:
    """Whether it is an array in memory, of MXNet or of NumPy."""
    if isinstance(column, Unknown):
        made = column.origin
        is_mapped = made and (made.short_name == "memmap" or "mmap_mode" in made.args.keywords)
        return column.library in TABLE_LIBRARIES and not is_mapped
    return isinstance(column, Array)


def written_batch_size(feeder: Object) -> tree.Argument | None:
    return syntax.argument(feeder.origin.node, 1 if feeder.kind == "loader" else 2, "batch_size")
