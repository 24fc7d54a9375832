from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.input.datasets import is_only_peeked
from mxlint.analysis.input.plain_data import batchable_transform, has_mxnet_rows
from mxlint.analysis.program import Program
from mxlint.rule import Violation, note, rule


@rule("MX304", "per-sample-work")
def check(program: Program) -> Iterator[Violation]:
    """A loader does for each sample what one operator could do for the whole batch.

    An operator call costs tens of microseconds however small its array. A transform that only
    casts, scales or transposes pays that several times for each sample, and a `DataLoader` over
    MXNet arrays pays it to cut out each row before it stacks them again. For a small net this is
    most of the step.

    ## Remedy

    Apply the transform to the batch in the loop, or once to the whole data set. For arrays in
    memory, index them with a batch of indices, use `mx.io.NDArrayIter`, or at least give the
    `ArrayDataset` NumPy arrays.

    ## When not to apply it

    When the net takes so long for each sample that loading does not matter. Transforms that
    decode, resize, branch or draw random numbers are not reported, nor are data sets whose samples
    may differ in shape.
    """
    for loader in program.of_kind("loader"):
        if loader.api != knowledge.DATA_LOADER or loader.cls:
            continue
        transform = batchable_transform(program, loader)
        if not (transform or has_mxnet_rows(loader)) or is_only_peeked(program, loader):
            continue
        if transform:
            yield Violation(
                transform,
                "this transform runs its operators for each sample, where once a batch would do",
                "apply it to the batch in the loop, or once to the whole data set",
                [note(loader.origin, "this loader calls it")],
            )
        else:
            yield Violation(
                loader.origin,
                "this loader cuts each sample out of an MXNet array, one operator call at a time",
                "index the arrays with a batch of indices, or use `mx.io.NDArrayIter`",
            )
