from collections.abc import Iterator

from mxlint.analysis.operators.gradients import dense_embeddings
from mxlint.analysis.program import Program
from mxlint.rule import Violation, note, rule


@rule("MX405", "dense-embedding-grad")
def check(program: Program) -> Iterator[Violation]:
    """A large Embedding is trained with a dense gradient.

    A batch looks up a few hundred rows, yet each step clears a gradient the size of the whole
    table, and the optimiser then updates every row. With 100,000 rows or more, that is most of
    the step.

    ## Remedy

    Pass `sparse_grad=True`. SGD, Adam, AdaGrad and FTRL then update only the rows that the batch
    used. With Module, also give the weight `stype="row_sparse"`.

    ## When not to apply it

    With momentum, weight decay or Adam, rows outside the batch no longer move, so results
    change; plain SGD gives the same. Code that clips or reads gradients must cope with sparse
    ones. Frozen and tied embeddings, `grad_req="add"` and MXNet 2, whose layer lacks the option,
    are not reported.
    """
    for made, rows, training in dense_embeddings(program):
        if (1, 2) <= program.version < (2, 0):
            yield Violation(
                made,
                f"every step writes and applies a gradient for all {rows:,} rows, "
                "though a batch uses few of them",
                "pass `sparse_grad=True`; with momentum or Adam, results then change a little",
                [note(training, "it is trained here")],
            )
