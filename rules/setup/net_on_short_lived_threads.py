from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.setup.threads import short_lived_runs
from mxlint.rule import Violation, note, rule


@rule("MX505", "net-on-short-lived-threads")
def check(program: Program) -> Iterator[Violation]:
    """A net runs on a new thread for each request or iteration, and memory grows with each.

    MXNet keeps buffers and compiled kernels for each thread that runs operators, and does not free
    them when the thread ends. Flask's own server starts a thread for every request, and so do
    `ThreadingHTTPServer` and a thread or a pool that is made in a loop. The process grows until it
    is killed.

    ## Remedy

    Run the net on one thread that stays. Pass `threaded=False` to Flask's `run`, use a server with
    a fixed set of workers, or make one `ThreadPoolExecutor(max_workers=1)` at start-up and submit
    each call to it. That also keeps two requests from running the net at once, which is not safe.

    ## When not to apply it

    When `app.run()` is only for development, and another server runs the application in production.
    """
    for found in short_lived_runs(program):
        if found.node is found.event.node and found.event.kind == "call":
            message = "the net runs on a new thread each time, and each thread leaks memory"
            remedy = "make one `ThreadPoolExecutor` at start-up, and submit the work to it"
            notes = [
                note(found.maker, "a thread is made each time"),
                note(found.run, "the net runs here"),
            ]
        else:
            message = "the net runs on a new thread for each request, and each thread leaks memory"
            remedy = (
                "serve from one thread (`threaded=False`), or submit the call to one that stays"
            )
            notes = [note(found.maker, "this server starts a thread for each request")]
        yield Violation(found.event, message, remedy, notes, node=found.node)
