from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import order
from mxlint.analysis.loaders.datasets import option_of, passes_over, workers_of, written_option
from mxlint.analysis.loaders.draws import draws_of
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Function, Object
from mxlint.codemods.definitions import define_helper
from mxlint.codemods.plan import Plan, planner
from mxlint.findings import Assumption, Tunable
from mxlint.source import tree

from .._shared import batches
from .._shared.rebuilt_loaders import epoch_loop_around
from .._shared.sharing import shared_file, uses_threads
from .._shared.worker_seeds import seed_each_worker
from .._shared.workers import set_workers
from .batch_moves import move_batches
from .hazards import fork_obstacles, worker_doubts

_WORKERS = Tunable(
    "workers",
    4,
    "load with {new} workers",
    Assumption("the program has {new} cores wherever it runs"),
)
_USABLE_WORKERS = '''\
def {name}(wanted):
    """No workers where they are not forked, or have too little shared memory for batches."""
    start_method = getattr({multiprocessing}, "get_start_method", lambda: "fork")
    if not {os}.path.isdir("/dev/shm") or start_method() != "fork":
        return 0
    memory = {os}.statvfs("/dev/shm")
    return wanted if memory.f_bavail * memory.f_frsize >= 2 ** 30 else 0'''
_NEEDS = {"multiprocessing": "multiprocessing", "os": "os"}


@planner(f"Load with {_WORKERS.value} workers")
def add_workers(plan: Plan, program: Program, loader: Object, starved: list[Object]) -> None:
    """`starved` is all loaders that need workers. Those that share one `0` change together."""
    call, written = loader.origin.node, written_option(loader, "num_workers")
    is_local = isinstance(written.value, tree.Constant) if written else workers_of(loader) is None
    is_certain = draws_of(program, loader) == "none" and not any(worker_doubts(program, loader))
    workers = plan.tunable(_WORKERS)
    if is_local and is_certain:
        usable = define_helper(plan, call, "usable_workers", _USABLE_WORKERS, **_NEEDS)
        plan.guard(call, "workers are forked, and have 1 GiB of shared memory")
        plan.assume_until_run(call, "the workers give the same batches")
        count = f"{usable}({workers})"
        if written:
            plan.replace(written.value, count)
        _prepare(plan, program, loader, count)
        return
    for each in set_workers(plan, program, loader, workers, starved):
        _prepare(plan, program, each, workers)
        _assume_machine(plan, program, each.origin.node)


def _prepare(plan: Plan, program: Program, loader: Object, count: str) -> None:
    """Check that the loader can have workers, and add the seeds, moves and arguments they need."""
    call = loader.origin.node
    if not isinstance(call, tree.Call):
        plan.refuse(call, "the loader is not built by a plain call")
    plan.account_for(fork_obstacles(program, loader))
    if uses_threads(loader) is not False and (file := shared_file(program, loader, threads=True)):
        plan.refuse(file.node, "the threads would share this open file, and its position")
    if loop := program.hot(loader.origin) or epoch_loop_around(program, loader):
        plan.refuse(loop.node, "each iteration would start new workers; build the loader once")
    plan.account_for(worker_doubts(program, loader))
    uses = batches.batch_uses(program, loader)
    plan.affects(use.site for use in uses)
    draws = draws_of(program, loader)
    if draws == "repeated":
        seed_each_worker(plan, program, loader)
    elif draws == "reseeded":
        plan.changes_draws = True
        plan.assume(call, "the random augmentation need not repeat from run to run")
    stays_on_cpu = move_batches(plan, program, loader)
    unseen = [use.site for use in uses if use.kind == "unknown"]
    if unseen or not passes_over(program, loader):
        text = "code that gives these batches to a net moves them to its device first"
        plan.assume(unseen[0] if unseen else call, text)
    if arguments := _new_arguments(program, loader, count, stays_on_cpu):
        plan.add_arguments(call, arguments)


def _assume_machine(plan: Plan, program: Program, call: tree.Node) -> None:
    has_lambda = any(isinstance(each, tree.Lambda) for each in syntax.walk([call]))
    if has_lambda or not _has_main_guard(program):
        plan.assume(None, "workers are forked, as on Linux up to Python 3.13")
    plan.assume(call, "the workers' batches fit in shared memory wherever the program runs")


@once_per_program
def _has_main_guard(program: Program) -> bool:
    return any(map(order.is_main_guard, program.entry.body))


def _new_arguments(program: Program, loader: Object, count: str, stays_on_cpu: bool) -> list[str]:
    arguments = [f"num_workers={count}"] if workers_of(loader) is None else []
    can_pin = program.version >= (1, 3) and option_of(loader, "pin_memory") is None
    # Pinning rebuilds a batch as a plain list, which may lose the type that `batchify_fn` gave it.
    batchify = option_of(loader, "batchify_fn")
    has_own_batchify = batchify and batchify.each(Function)
    if can_pin and program.uses_gpu and not (stays_on_cpu or has_own_batchify):
        arguments.append("pin_memory=True")
    # 2.0 would first try its C++ loader, which turns int64 labels into float32.
    if program.version >= (2, 0) and loader.origin.args.get(None, "try_nopython") is None:
        arguments.append("try_nopython=False")
    return arguments
