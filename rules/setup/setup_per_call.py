from collections.abc import Iterator

from mxlint.analysis.events import Loop
from mxlint.analysis.program import Program
from mxlint.analysis.setup.setups import repeated_setups
from mxlint.rule import Violation, note, rule, why_hot


@rule("MX501", "setup-per-call")
def check(program: Program) -> Iterator[Violation]:
    """A net is built, loaded or bound again for every input or request.

    Creating the layers, reading the weights and planning the graph usually take far longer than
    one forward pass. Done in a loop over inputs, or in a request handler (Flask, FastAPI, Lambda,
    SageMaker, a model server), they make every call as slow as the first.

    ## Remedy

    Set the net up once: before the loop, when the server starts, or in `model_fn`. For a new
    input shape, `reshape` a Module or an executor instead of binding another. There is no automatic
    fix, because one net or executor must not run in several threads at once: a threaded server
    needs a lock, or a net for each thread.

    ## When not to apply it

    When the weights change between calls. Not reported: sweeps over checkpoints or sizes, folds
    and other loops that train, and setup that is cached or guarded.
    """
    for setup in repeated_setups(program):
        each = "input" if isinstance(setup.cause, Loop) else "request"
        yield Violation(
            setup.event,
            f"the net is {setup.verb} again for every {each}, which usually costs more than "
            "running it",
            f"set the net up once, and reuse it for every {each}",
            [why_hot(setup.cause), note(setup.run, "the net runs here")],
            node=setup.node,
        )
