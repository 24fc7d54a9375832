from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.findings import Severity
from mxlint.knowledge.gluon import HYBRIDIZE_OPTIONS
from mxlint.rule import Violation, rule
from mxlint.source import tree

from .detect import Mistake, mistakes, unsound_static_shape
from .fix import mend


@rule("MX108", "invalid-hybridize-option", fixable=True, severity=Severity.WRONG)
def check(program: Program) -> Iterator[Violation]:
    """`hybridize` gets an option that crashes it or is silently ignored.

    `static_shape` without `static_alloc` fails at the net's first call, far from its cause. A
    misspelt option is swallowed by MXNet 1.9 as an option for a backend, so the net stays slow;
    1.5 and 2.0 fail on it. An option that the target version lacks fails too, and so does
    `hybridize(True, True)` on 1.x, where the second position is not `static_alloc`.

    ## Remedy

    Pass options by name, spelt right, and `static_alloc=True` with every `static_shape=True`.
    Both need MXNet 1.3. Where `static_shape` may not suit the net (see MX104), pass only
    `static_alloc`.

    ## When not to apply it

    With `backend=`, other keywords are options for that backend and are not reported. Options
    are held against a version only when the settings or the project's requirements name one.
    """
    for call in program.find("method", "hybridize"):
        if isinstance(call.node, tree.Call):
            for mistake in mistakes(program, call):
                message, advice = _describe(mistake, program.version)
                if unsound_static_shape(program, call, mistake):
                    advice = "pass `static_alloc=True`, by name and without `static_shape`"
                fix = mend(program, call, mistake)
                yield Violation(call, message, advice, fix=fix, node=mistake.argument)


def _describe(mistake: Mistake, version: tuple[int, int]) -> tuple[str, str]:
    name = mistake.argument.keyword or ""
    match mistake.kind:
        case "shape alone":
            return (
                "`static_shape` without `static_alloc` makes the net's first call fail",
                "pass `static_alloc=True` as well",
            )
        case "positional":
            return (
                "on MXNet 1.x the second argument is not `static_alloc`, so this fails",
                "pass `static_alloc` and `static_shape` by name",
            )
        case "unknown":
            effect = "is silently ignored" if (1, 9) <= version < (2, 0) else "fails"
            advice = f"spell it `{mistake.meant}`" if mistake.meant else "remove it"
            return f"`hybridize` has no option `{name}`, so this {effect}", advice
    first, gone = (".".join(map(str, each)) for each in HYBRIDIZE_OPTIONS[name])
    target = ".".join(map(str, version))
    if mistake.kind == "too new":
        return f"`{name}` needs MXNet {first}, and the target is {target}", "remove it, or upgrade"
    return f"`{name}` was removed in MXNet {gone}, so this fails", "use `optimize_for`"
