"""What a loader's new workers may change, beyond the obstacles that the program is seen to have."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis.footprints import Footprint
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.input import batches
from mxlint.analysis.input.changed_data import later_changes
from mxlint.analysis.input.datasets import has_known_data, option_of, sample_functions
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Object


def worker_doubts(program: Program, loader: Object) -> Iterator[Hazard]:
    call = loader.origin.node
    fetch = Footprint(program, sample_functions(program, loader))
    effects = (*fetch.doing("writes files", "output", "unknown"), *fetch.rebound)
    for site in (*effects, *(site for site, _ in fetch.changes)):
        yield hazard(site, "unseen", "may run in another process")
    if not has_known_data(loader) or any(later_changes(program, loader, "")):
        yield Hazard(call, "unseen", "the data set does not change once the loader is built")
    if option_of(loader, "batchify_fn"):
        yield Hazard(call, "unseen", "`batchify_fn` may run in another process")
    if any(batches.reading_ahead(program, loader)):
        yield Hazard(call, "doubt", "it does not matter how far the workers read ahead")
    if _may_keep_batches(program, loader):
        yield Hazard(call, "doubt", "few batches are kept: each holds a file descriptor open")


def _may_keep_batches(program: Program, loader: Object) -> bool:
    held = (use for use in batches.batch_uses(program, loader) if use.is_held)
    if not all(batches.updates_metric(program, each) for each in held):
        return True
    appends = program.find("method", "append", "extend", "add", "put")
    kept = (e for each in appends for value in each.args.all() for e in value.contents())
    return any(isinstance(each, Array) and _is_batch(each, loader) for each in kept)


def _is_batch(array: Array, loader: Object) -> bool:
    is_unmoved = array.device is not None and loader in array.device.options()
    return is_unmoved and (array.origin is None or array.origin.kind in ("index", "unpack"))
