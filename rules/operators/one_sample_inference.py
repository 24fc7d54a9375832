from collections.abc import Iterator

from mxlint.analysis.operators.single_samples import single_sample_runs
from mxlint.analysis.program import Program
from mxlint.rule import Violation, note, rule


@rule("MX407", "one-sample-inference")
def check(program: Program) -> Iterator[Violation]:
    """A collection that is all at hand goes through the net one sample at a time.

    Each call pays for Python, for starting every operator and for reading every weight, whether
    it carries one sample or a hundred. With one, the device is mostly idle.

    ## Remedy

    Stack the samples into batches of a few dozen and run the net once for each batch. Bind a
    Module to that batch size, or give `predict` an `NDArrayIter`.

    ## When not to apply it

    When samples arrive one by one, differ in shape, or depend on the result before them, and
    when each result is shown or timed on its own. Those loops are not reported.
    """
    for run, call, loop in single_sample_runs(program):
        notes = [note(loop, "this loop takes one sample in each round")]
        if call is not run.node:
            notes.append(note(run, "the net runs here"))
        yield Violation(
            run,
            "the net runs once for each sample, so every one pays the whole cost of a call",
            "stack the samples into batches, and run the net once for each batch",
            notes,
            node=call,
        )
