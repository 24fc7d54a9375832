"""Give an embedding a gradient for only the rows that a batch looks up."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.operators.embeddings import DenseEmbedding, dense_embeddings
from mxlint.analysis.program import Program
from mxlint.analysis.training import gradient_reads
from mxlint.analysis.values import Block
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge import training
from mxlint.source import tree


@planner("give the embeddings sparse gradients")
def make_sparse(plan: Plan, program: Program, found: DenseEmbedding) -> None:
    """All long tables of one optimiser change at once: each alone would leave the others' cost."""
    optimiser = found.optimiser
    place, name = optimiser.made.node, optimiser.name
    is_sparse = not name or name in training.SPARSE_OPTIMISERS
    plan.require(is_sparse, place, f"`{name}` updates every row, also of a sparse gradient")
    is_refused = name == "adagrad" and optimiser.has("wd")
    plan.require(not is_refused, place, "AdaGrad has no sparse update with weight decay")
    moving = [each for each in ("momentum", "wd") if optimiser.has(each)]
    if optimiser.leaves_unused_rows:
        plan.assume(place, "all code that gets the gradients accepts `row_sparse` arrays")
    elif name:
        cause = f"`{moving[0] if moving else name}`"
        plan.assume(place, f"results may change: with {cause}, rows outside a batch stop moving")
    else:
        plan.assume(place, "the optimiser is SGD or AdaGrad, without momentum or weight decay")
    for each in dense_embeddings(program):
        if each.optimiser.made is optimiser.made:
            _make_sparse(plan, program, each)


def _make_sparse(plan: Plan, program: Program, found: DenseEmbedding) -> None:
    call, layer = found.made.node, found.made.result
    if not isinstance(call, tree.Call) or found.made.args.is_open:
        plan.refuse(call, "its arguments are not all written here")
    for read in gradient_reads(program, layer) if isinstance(layer, Block) else ():
        plan.assume(read.node, f"the code that uses {syntax.quoted(read.node)} copes with them")
    given = syntax.argument(call, 4 if isinstance(layer, Block) else 5, "sparse_grad")
    if given is None:
        plan.add_arguments(call, ["sparse_grad=True"])
    else:
        plan.require(isinstance(given.value, tree.Constant), given, "an option decides this")
        plan.replace(given.value, "True")
