"""Find "tables": expressions in a hot function or loop that compute an array from sizes alone."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Frame
from mxlint.analysis.flow import paths
from mxlint.analysis.flow.bindings import Binding, binding_of, is_target, parent_of
from mxlint.analysis.loops.variation import inputs_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array
from mxlint.knowledge.arrays import CONSTANT_ARRAYS, RESHAPES
from mxlint.source import tree

from .builders import FEWEST_CALLS, is_fixed_setting, is_local_work, is_size
from .detect import is_only_read, is_traced

_EXPRESSIONS = (tree.Call, tree.Argument, tree.Attribute, tree.BinOp, tree.UnaryOp, tree.Subscript)

_NOT_MOVABLE = (tree.Return, tree.Simple, tree.Yield, tree.Lambda, tree.FunctionDef)


class InlineTable(NamedTuple):
    event: Event
    expression: tree.Node
    statements: list[tree.Node]
    """The earlier statements of the same block that serve only to compute the expression."""
    sizes: list[tree.Node]
    """The sizes that this code reads, which may differ between calls."""
    cause: Frame


def inline_tables(program: Program) -> list[InlineTable]:
    found: dict[tree.Node, InlineTable] = {}
    for event in program.find("call", *CONSTANT_ARRAYS):
        cause = program.hot(event)
        if cause is None or is_traced(event.frame):
            continue
        table = _largest_table(program, event, cause)
        if table and _is_costly(table) and is_only_read(program, table.expression):
            found.setdefault(table.expression, table)
    parts = [each for table in found.values() for each in table.statements]
    return [table for table in found.values() if not syntax.is_within(parts, table.expression)]


def _largest_table(program: Program, event: Event, cause: Frame) -> InlineTable | None:
    """The largest expression that is computed from this new array and from sizes alone.

    The search goes outwards, and from an assignment to the variable's last use. So from the
    `arange` in `pos = nd.arange(n); y = x + nd.sin(pos)` it reaches `nd.sin(pos)`.
    """
    best, node = None, event.node
    block = syntax.placements(node)[0][1]
    while True:
        is_called = isinstance(parent_of(node), tree.Call)
        if program.gives_only(node, lambda e: isinstance(e, Array)) and not is_called:
            table = _table_at(program, event, node, block, cause)
            # Go on past a list item: `sin(a)` and `cos(a)` share `a`, so only move together.
            if table is None and not isinstance(parent_of(node), tree.Collection):
                return best
            best = table or best
        outer = parent_of(node)
        binding = binding_of(outer.targets[0]) if isinstance(outer, tree.Assign) else None
        later = [e for e in binding.references if e.start > node.end] if binding else []
        if later and syntax.placements(later[-1])[0][1] is block:
            outer = parent_of(later[-1])
        if not isinstance(outer, (*_EXPRESSIONS, tree.Collection)):
            return best
        node = outer


def _table_at(
    program: Program, event: Event, expression: tree.Node, block: list[tree.Node], cause: Frame
) -> InlineTable | None:
    """The expression with the statements that feed it; None if they need more than sizes."""
    earlier = block[: syntax.position_in(block, expression)]
    parts, sizes, own = [expression], [], set[Binding]()
    for part in parts:
        if not _is_plain_code(program, part):
            return None
        for node in _widened_inputs(program, part, cause):
            binding = next(filter(None, map(binding_of, syntax.walk([node]))))
            if binding in own:
                continue
            is_inner = any(syntax.contains(part, each) for each in binding.definitions)
            if binding.is_global and not is_inner and is_fixed_setting(program, node, cause):
                continue
            if not is_inner and is_size(program, node, cause):
                sizes.append(node)
                continue
            if is_inner and _is_private(binding, part):
                continue
            # The variable is an intermediate result: all code that mentions it must move too.
            own.add(binding)
            mentions = [*binding.definitions, *binding.references]
            holders = [e for e in earlier if any(syntax.contains(e, each) for each in mentions)]
            parts += [each for each in holders if each not in parts]
            if not all(syntax.is_within(parts, mention) for mention in mentions):
                return None
    start = attrgetter("start")
    statements = sorted(parts[1:], key=start)
    return InlineTable(event, expression, statements, sorted(sizes, key=start), cause)


def _is_private(binding: Binding, part: tree.Node) -> bool:
    """Whether no value of the variable enters or leaves the part, as with its loop's counter."""
    reads = [each for each in binding.references if syntax.contains(part, each)]
    writes = [each for each in binding.definitions if syntax.contains(part, each)]
    linked = [each for read in reads for each in paths.definitions_reaching(read)]
    linked += [each for write in writes for each in paths.references_reached(write)]
    return all(syntax.contains(part, each) for each in linked)


def _widened_inputs(program: Program, part: tree.Node, cause: Frame) -> Iterator[tree.Node]:
    """The variables that the code reads, with `len(x)` or `x.shape[0]` for a read of a size."""
    for node in inputs_of(part):
        outer = parent_of(node)
        call = parent_of(outer) if isinstance(outer, tree.Argument) else None
        wider = outer if isinstance(outer, tree.Subscript) else call or node
        gives_size = wider is not node and not is_target(wider) and is_size(program, wider, cause)
        yield wider if gives_size and len(inputs_of(wider)) == 1 else node


def _is_plain_code(program: Program, part: tree.Node) -> bool:
    """Whether the part only computes, with library functions, and was seen to run."""
    for node in syntax.walk([part]):
        if isinstance(node, _NOT_MOVABLE):
            return False
        events = program.events_at(node)
        if program.calls_at(node) or not all(map(is_local_work, events)):
            return False
        if isinstance(node, tree.Call) and not events:
            return False
        if isinstance(node, tree.Attribute) and is_target(node):
            return False
    return True


def _is_costly(table: InlineTable) -> bool:
    nodes = list(syntax.walk([*table.statements, table.expression]))
    has_loop = any(isinstance(each, tree.For | tree.Comprehension) for each in nodes)
    callees = [node.func for node in nodes if isinstance(node, tree.Call)]
    reshapes = [e for e in callees if isinstance(e, tree.Attribute) and e.attr in RESHAPES]
    return has_loop or len(callees) - len(reshapes) >= FEWEST_CALLS
