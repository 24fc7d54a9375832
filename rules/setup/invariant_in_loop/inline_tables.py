"""Code inside a hot function or loop that computes an array from sizes alone."""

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

from .builders import is_fixed_setting, is_local_work, is_size
from .detect import is_only_read, is_traced

_FEWEST_CALLS = 3
_EXPRESSIONS = (tree.Call, tree.Argument, tree.Attribute, tree.BinOp, tree.UnaryOp, tree.Subscript)


class InlineTable(NamedTuple):
    event: Event
    expression: tree.Node
    statements: list[tree.Node]
    """Those before it in its block that serve only to compute it."""
    sizes: list[tree.Node]
    """The expressions in all of these that may differ between calls."""
    cause: Frame


def inline_tables(program: Program) -> list[InlineTable]:
    found: dict[tree.Node, InlineTable] = {}
    for event in program.find("call", *CONSTANT_ARRAYS):
        cause = program.hot(event)
        table = _largest(program, event, cause) if cause and not is_traced(event.frame) else None
        if table and _is_costly(table) and is_only_read(program, table.expression):
            found.setdefault(table.expression, table)
    parts = [each for table in found.values() for each in table.statements]
    return [e for e in found.values() if not any(syntax.contains(p, e.expression) for p in parts)]


def _largest(program: Program, event: Event, cause: Frame) -> InlineTable | None:
    """Grow outwards from a new array, and on through the variable that it is given to."""
    best, node = None, event.node
    block = syntax.placements(node)[0][1]
    while True:
        values = program.values_of(node)
        is_called = isinstance(parent_of(node), tree.Call)
        if values and all(isinstance(each, Array) for each in values) and not is_called:
            table = _table_at(program, event, node, block, cause)
            # `concat([sin(angle), cos(angle)])` is a table, although neither of its items is.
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
    earlier = block[: syntax.position_in(block, expression)]
    parts, sizes, own = [expression], [], set[Binding]()
    for part in parts:
        if not _is_plain_code(program, part):
            return None
        for node in _leaves(program, part, cause):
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
            own.add(binding)
            mentions = [*binding.definitions, *binding.references]
            holders = [e for e in earlier if any(syntax.contains(e, each) for each in mentions)]
            parts += [each for each in holders if each not in parts]
            if not all(any(syntax.contains(e, each) for e in parts) for each in mentions):
                return None
    start = attrgetter("start")
    statements = sorted(parts[1:], key=start)
    return InlineTable(event, expression, statements, sorted(sizes, key=start), cause)


def _is_private(binding: Binding, part: tree.Node) -> bool:
    """Whether the part keeps a variable's values to itself, like the counter of its own loop."""
    reads = [each for each in binding.references if syntax.contains(part, each)]
    writes = [each for each in binding.definitions if syntax.contains(part, each)]
    linked = [each for read in reads for each in paths.definitions_reaching(read)]
    linked += [each for write in writes for each in paths.references_reached(write)]
    return all(syntax.contains(part, each) for each in linked)


def _leaves(program: Program, part: tree.Node, cause: Frame) -> Iterator[tree.Node]:
    """The variables that it mentions, each with the `len(...)` or `.shape[0]` that is around it."""
    for node in inputs_of(part):
        outer = parent_of(node)
        call = parent_of(outer) if isinstance(outer, tree.Argument) else None
        wider = call or (outer if isinstance(outer, tree.Subscript) else None)
        is_wider = wider and not is_target(wider) and is_size(program, wider, cause)
        if is_wider and wider and len(inputs_of(wider)) == 1:
            yield wider
        else:
            yield node


def _is_plain_code(program: Program, part: tree.Node) -> bool:
    """Whether it only computes, with library functions, and was seen to run."""
    for node in syntax.walk([part]):
        if isinstance(
            node, tree.Return | tree.Simple | tree.Yield | tree.Lambda | tree.FunctionDef
        ):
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
    calls = (each for each in nodes if isinstance(each, tree.Call))
    return has_loop or sum(not _only_reshapes(each) for each in calls) >= _FEWEST_CALLS


def _only_reshapes(call: tree.Call) -> bool:
    return getattr(call.func, "attr", "") in RESHAPES
