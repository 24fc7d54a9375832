"""The hazards of moving code before its loop. "doubt" and "unseen" texts say what must hold."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Loop
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.bindings import binding_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.source import tree


def hoisting_hazards(program: Program, node: tree.Node, loop: Loop) -> Iterator[Hazard]:
    """The hazards of moving an expression or a statement from a loop's body to before the loop.

    This does not check that the value stays the same: `variation` does that.
    """
    around = [each for each in bindings.enclosing(node) if syntax.contains(loop.node, each)]
    for outer in around[:-1]:
        if isinstance(outer, tree.Try):
            yield hazard(node, "breaks", "would leave its `try` block")
        elif isinstance(outer, tree.With) and not _only_sets_autograd(program, outer):
            yield hazard(
                node, "silent", "would leave its `with` block, which may choose its device"
            )
        elif isinstance(outer, tree.If | tree.IfExp | tree.BoolOp | tree.Match | tree.Lambda):
            yield hazard(node, "doubt", "can also run when the branch around it is never taken")
    if isinstance(loop.node, tree.For | tree.While):
        if any(jump.start < node.start for jump in paths.jumps_of(loop.node)):
            yield hazard(node, "doubt", "can also run when every iteration ends before it")
        header = [loop.node.iter] if isinstance(loop.node, tree.For) else []
        if any(map(_reads_variable, syntax.walk([node]))):
            for each in syntax.walk([*header, *loop.node.body]):
                is_early_call = each.start < loop.node.body[0].start and program.calls_at(each)
                if is_early_call or isinstance(each, tree.Yield | tree.Await):
                    yield hazard(each, "doubt", f"changes nothing that {quoted(node)} reads")
        for target in syntax.targets(node):
            yield from _hazards_of_assigning_early(target, loop.node)


def _reads_variable(node: tree.Node) -> bool:
    """Whether the node is a read of a variable that is not just an import."""
    binding = binding_of(node) if isinstance(node, tree.Name) else None
    if binding is None or bindings.is_target(node):
        return False
    return not all(isinstance(each, tree.Alias) for each in binding.definitions)


def _only_sets_autograd(program: Program, statement: tree.With) -> bool:
    events = [program.events_at(item.value) for item in statement.items]
    return all(each and each[0].name.startswith("mxnet.autograd.") for each in events)


def _hazards_of_assigning_early(target: tree.Node, loop: tree.For | tree.While) -> Iterator[Hazard]:
    binding = binding_of(target)
    if binding is None or binding.is_captured:
        yield hazard(target, "unseen", "is not used by other code before the loop assigns it")
    elif any(each is not target and syntax.contains(loop, each) for each in binding.definitions):
        yield hazard(target, "silent", "is also assigned elsewhere in the loop")
    elif any(syntax.contains(loop, e) and e.start < target.start for e in binding.references):
        yield hazard(target, "silent", "is read in the loop before it is assigned")
    elif len(binding.definitions) > 1 and paths.read_after(loop, binding):
        yield hazard(target, "doubt", "may be assigned even if the loop has no iterations")
