"""What must stay the same over the epochs for kept features, or kept samples, to be right."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.footprints import Footprint
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.interpreter.gluon import forward_of
from mxlint.analysis.loaders import datasets
from mxlint.analysis.loaders.changed_data import later_changes
from mxlint.analysis.loaders.draws import draws_of
from mxlint.analysis.nets.structure import relatives
from mxlint.analysis.nets.training import is_training
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object, constant, is_default
from mxlint.knowledge import data, samples, training
from mxlint.knowledge.python import READ_MODES
from mxlint.source import tree

from .._shared.early_work import ordering_hazards
from .._shared.gradients import chosen_by_options, passes_gradient_on, statistics_updates
from .._shared.parameter_uses import gradient_users, uses_of_block, weight_changes
from .._shared.separate_rows import keeps_rows_apart
from .detect import FrozenFeatures, model_name


def changing_features(program: Program, found: FrozenFeatures) -> Iterator[Hazard]:
    """What must hold for kept features to equal fresh ones, and an obstacle for any `export`."""
    yield from chosen_by_options(program)
    if passes_gradient_on(program, found.run):
        yield hazard(found.call, "doubt", "need not give its input a gradient")
    for block in found.split.blocks:
        yield from weight_changes(program, block, found.epochs)
        yield from gradient_users(program, block)
        yield from _training_mode_hazards(program, found.call, block)
        if not keeps_rows_apart(program, block):
            yield Hazard(found.call, "doubt", "the frozen layers treat each row by itself")
        forwards = [each.node for each in map(forward_of, block.family()) if each]
        yield from ordering_hazards(found.iteration, [*forwards], [found.epochs.node])
    for each in uses_of_block(program, found.net) if found.split.rest else ():
        if each.use.name == "export":
            yield hazard(each.site, "breaks", "needs a graph of the whole net, which would not run")


def _training_mode_hazards(program: Program, call: tree.Call, block: Block) -> Iterator[Hazard]:
    """What must hold for a frozen block's output to ignore training mode and running statistics."""
    whole = block.part_of or block
    model = whole.origin.args.get(0, "name") if whole.name == "get_model" else None
    switches = {each: each.origin.args.keywords.get("use_global_stats") for each in block.family()}
    if any(map(is_default, (model, *switches.values()))):
        yield hazard(whole.origin, "doubt", "always builds layers that ignore the training mode")
    is_trained = any(map(is_training, program.done_to_any(relatives(program, block))))
    if is_trained and training.random_tail(model_name(whole)) is None:
        unswitched = [layer for layer, switch in switches.items() if not switch]
        layers = whole.family() if block.part_of else unswitched
        yield from statistics_updates(program, call, layers)


def repeats_every_sample(program: Program, found: FrozenFeatures, loader: Object) -> bool:
    """Whether it is certain that an index gives the same sample, label and all, in every epoch."""
    is_stock = loader.api == knowledge.DATA_LOADER and not loader.cls
    if not is_stock or datasets.option_of(loader, "batchify_fn"):
        return False
    if program.version >= (2, 0) and datasets.workers_of(loader):
        return False  # With workers, it may be a loader in C++ that has its own sampler.
    uses = uses_of(program, loader.origin.node)
    if any(use.kind in ("attribute", "store", "unknown") for use in uses):
        return False
    fetch = Footprint(program, datasets.sample_functions(program, loader))
    is_random = draws_of(program, loader) != "none"
    if is_random or fetch.side_effects() or not datasets.has_known_data(loader):
        return False
    apis = [dataset.api for dataset in datasets.chain(loader.wraps)]
    reads_files = fetch.doing("reads files") or any(map(data.READS_FILES.fullmatch, apis))
    if reads_files and any(map(_may_write_samples, program.inside(found.epochs))):
        return False
    return not any(later_changes(program, loader, ""))


def _may_write_samples(event: Event) -> bool:
    if event.kind not in ("call", "method") or event.frame.in_data:
        return False
    if event.name in samples.WRITE_CHECKPOINTS or samples.OUTPUT_FUNCTIONS.fullmatch(event.name):
        return False
    if event.kind == "method":
        return event.name in samples.WRITE_FILES
    if rows := rows_for(event):
        return any(row.effect == "write" for row in rows)
    is_read = event.name == "builtins.open" and constant(event.args.get(1, "mode")) in READ_MODES
    return not is_read and event.name.partition(".")[0] not in (*knowledge.LIBRARIES, "tqdm")
