from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.waiting.walked_arrays import walked_arrays
from mxlint.codemods.waiting.whole_arrays import use_whole_array
from mxlint.rule import Violation, rule


@rule("MX208", "array-walked-by-python", fixable=True)
def check(program: Program) -> Iterator[Violation]:
    """An MXNet array is given to NumPy, scikit-learn or the built-in `sum`, which take it apart.

    MXNet's arrays do not tell NumPy how to convert them. So `np.array(x)` indexes `x` down to its
    single elements, with an operator call for each, and returns an array of objects with 32 axes.
    scikit-learn and pandas convert their input that way. The built-in `sum` runs two operators for
    each row.

    ## Remedy

    Call `asnumpy()` first, and write `x.sum(axis=0)` for `sum(x)`. The fix is unsafe because the
    result changes: it holds numbers where it held arrays, or is added up in another order.

    ## When not to apply it

    When you do want an object array of MXNet arrays. Lists given to `sum`, and values that may be
    tuples, such as a loader's batch or a custom net's output, are not reported.
    """
    for walked in walked_arrays(program):
        array, is_sum = quoted(walked.arguments[0]), walked.call.name == "builtins.sum"
        yield Violation(
            walked.call,
            f"`{walked.call.short_name}` takes {array} apart, "
            f"with an operator call for each {'row' if is_sum else 'element'}",
            f"call `.sum(axis=0)` on {array}" if is_sum else "convert it with `asnumpy()` first",
            fix=use_whole_array(program, walked),
        )
