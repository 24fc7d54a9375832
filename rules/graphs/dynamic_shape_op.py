from collections.abc import Iterator

from mxlint.analysis.graphs.graph_costs import dynamic_shapes
from mxlint.analysis.program import Program
from mxlint.rule import Violation, note, rule


@rule("MX107", "dynamic-shape-op")
def check(program: Program) -> Iterator[Violation]:
    """A hybridized graph holds an operator whose output shape depends on the data.

    `boolean_mask`, indexing by a mask, `unique`, `nonzero`, `cond` and `while_loop` have no shape
    until they have run. With one of them anywhere in the graph, MXNet 1.x turns `static_alloc`
    off without a word and runs the whole graph one operator at a time, waiting for each shape.
    MXNet 2 cuts the graph in pieces around it.

    ## Remedy

    Keep the shape fixed: multiply by the mask or use `where`, and divide by the mask's sum for a
    mean. `where` also replaces a `cond` with cheap branches, and `foreach` a loop of known length.
    Or do the selection after the net's call, outside the graph.

    ## When not to apply it

    When the selection drops most rows ahead of costly layers, or a loop usually ends early: the
    work saved may outweigh the loss.
    """
    for event, call in dynamic_shapes(program):
        name = f"`{event.short_name}`" if event.kind == "call" else "indexing by a mask"
        effect = (
            "the whole graph loses static allocation and runs one operator at a time"
            if program.version < (2, 0)
            else "the graph is cut in pieces and waits here"
        )
        yield Violation(
            event,
            f"{name} has no shape until it has run, so {effect}",
            "keep the shape fixed with `where` or a product with the mask, "
            "or move this step out of the hybridized block",
            [note(call, "the net is hybridized here")],
        )
