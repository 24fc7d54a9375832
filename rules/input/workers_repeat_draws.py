from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.loaders.datasets import has_workers, sample_events, stock_loaders
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Object
from mxlint.codemods.plan import Plan, planner
from mxlint.findings import Severity
from mxlint.knowledge import data
from mxlint.knowledge.arrays import OWN_GENERATOR_MODULES
from mxlint.rule import Violation, note, rule

from ._shared.sharing import is_usual, uses_threads
from ._shared.worker_seeds import seed_each_worker


@rule("MX307", "workers-repeat-draws", fixable=True, severity=Severity.WRONG)
def check(program: Program) -> Iterator[Violation]:
    """A loader's workers all draw the same random numbers.

    Workers are forked from the training process, and Gluon does not seed them. Each starts with the
    same state of NumPy's and MXNet's generators, so the crops, noise or negative samples of one
    worker's batch come again in the next worker's. Training goes on without an error, on less
    varied data than was meant.

    ## Remedy

    Seed each worker when it fetches its first sample. The fix wraps the data set in a small class
    that does so. It is unsafe, because the draws change and no longer repeat from run to run.
    Python's own `random` module needs nothing: each worker reseeds it.

    ## When not to apply it

    When workers are spawned and not forked, as on Windows and macOS, and the script sets no seed on
    import. Not reported: one worker, threads, code that seeds for each sample, and the draws inside
    a library's transforms and image operators.
    """
    for loader in stock_loaders(program):
        if draw := _repeated_draw(program, loader):
            yield Violation(
                loader.origin,
                "all workers of this loader start from one random state, and repeat each other's "
                "draws",
                "seed NumPy and MXNet in each worker, or draw from Python's `random`",
                [note(draw, f"{quoted(draw.node)} draws for each sample")],
                _reseed_workers(program, loader, draw),
            )


def _repeated_draw(program: Program, loader: Object) -> Event | None:
    """A random draw in the code for one sample that gives the same numbers in every worker."""
    if not has_workers(loader, 2) or uses_threads(loader) is not False:
        return None
    events = sample_events(program, loader)
    if any(each.short_name == "seed" for each in events):
        return None
    return next((e for e in events if _is_inherited_draw(e) and is_usual(program, loader, e)), None)


def _is_inherited_draw(event: Event) -> bool:
    """Whether the event draws from a generator whose state a forked worker inherits."""
    if event.kind == "method":
        made = event.receiver.origin
        return made is not None and made.name in data.GENERATORS and not made.frame.in_data
    # Image operators are left out: the same flip or jitter of different images loses little.
    if event.kind != "call" or event.name in data.GENERATORS or ".image." in event.name:
        return False
    is_function = event.short_name.islower() and event.name.startswith(OWN_GENERATOR_MODULES)
    return is_function and knowledge.is_random(event.name)


@planner("give each worker its own random seed")
def _reseed_workers(plan: Plan, program: Program, loader: Object, draw: Event) -> None:
    reason = "this generator is the data set's own; make it in the worker, from a new seed"
    plan.require(draw.kind == "call", draw.node, reason)
    seed_each_worker(plan, program, loader)
