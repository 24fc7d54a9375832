"""The list of what is known to trace. Whatever else a forward method does is an assumption."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Event
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.flow.writes import is_immutable
from mxlint.analysis.graphs.feeding import feeding_order, steps_of
from mxlint.analysis.graphs.symbolic import (
    BROADCASTS,
    fits_symbolic_form,
    index_parts,
    integer_of,
    is_number,
)
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.values import (
    Api,
    Array,
    Block,
    Bound,
    Const,
    Function,
    Items,
    Member,
    Object,
    Table,
    Value,
)
from mxlint.source import tree

_TRACED = "gives the same in a graph"
_PLAIN_STATEMENTS = (tree.Assign, tree.AugAssign, tree.Return, tree.If, tree.For, tree.Expr)
_LIST_FUNCTIONS = frozenset(
    f"builtins.{name}" for name in ("enumerate", "zip", "len", "list", "tuple", "reversed", "sum")
)
_LIST_METHODS = ("append", "extend", "insert", "pop", "reverse")


def doubt_about(program: Program, event: Event) -> Hazard | None:
    """For an event of a forward method that has no known hazard."""
    return None if _traces(program, event) else hazard(event, "doubt", _TRACED)


def _traces(program: Program, event: Event) -> bool:
    receiver, major = event.receiver, program.version[0]
    is_numpy = major == 2 or program.opts_into_numpy
    match event.kind:
        case "run":
            owner = event.frame.forward.receiver if event.frame.forward else None
            is_child = isinstance(owner, Block) and _whole(receiver) in owner.family()
            return is_child and not event.args.keywords
        case "call" if isinstance(receiver, Function):
            return True
        case "call" if event.name.startswith("mxnet."):
            return operator_traces(program, event)
        case "call":
            return _is_plain_python(event)
        case "method" if isinstance(receiver, Array):
            row = knowledge.method("np" if is_numpy else "nd", event.name)
            return row is not None and _row_traces(program, row, event)
        case "method" if isinstance(receiver, Items):
            return event.name in _LIST_METHODS and not _is_split(receiver)
        case "method" if isinstance(receiver, Object):
            return receiver.kind == "parameter" and event.name == "data" and major == 2
        case "method":
            return _is_plain_python(event)
        case "operator":
            operands = event.args.positional
            if not any(each.each(Array) for each in operands):
                return True
            is_reflected_power = event.name == "**" and not operands[0].each(Array) and major == 1
            is_known = event.name in BROADCASTS or (major == 2 and event.name == "@")
            return is_known and not is_reflected_power and all(map(_is_operand, operands))
        case "index":
            return is_numpy and _index_traces(event)
        case "attribute":
            return not isinstance(receiver, Array) or (is_numpy and event.name == "T")
        case "set-item":
            return isinstance(receiver, Items | Table) and not _is_split(receiver)
    return event.kind == "bind"


def _whole(block: Value) -> Value:
    return _whole(block.part_of) if isinstance(block, Block) and block.part_of else block


def _is_split(items: Value) -> bool:
    """A Symbol with several outputs is no list."""
    held = items.items if isinstance(items, Items) else []
    return any(e.origin and "split" in e.origin.short_name for e in held) and not getattr(
        items, "is_exact", True
    )


def operator_traces(program: Program, call: Event) -> bool:
    row = knowledge.function(call.name)
    return row is not None and _row_traces(program, row, call)


def _row_traces(program: Program, row: knowledge.Row, call: Event) -> bool:
    major, given = program.version[0], call.args.all()
    is_placed = not {"ctx", "device", "stype"}.isdisjoint(call.args.keywords)
    is_open = call.args.is_open and not any(each.startswith("*") for each in row.parameters)
    if major not in row.traces or is_open or is_placed or not all(map(_is_argument, given)):
        return False
    arrays = [each for each in given if each.each(Array)]
    if major in row.needs_equal_shapes and len(arrays) > 1:
        return False
    return major == 2 or fits_symbolic_form(row, call)


def _is_operand(value: Value) -> bool:
    return all(isinstance(each, Array) or is_number(each) for each in value.options())


def _is_argument(value: Value) -> bool:
    return all(
        isinstance(each, Array | Const | Api) or is_number(each) for each in value.contents()
    )


def _is_plain_python(call: Event) -> bool:
    if call.name == "builtins.super":
        return True
    given = [each for value in call.args.all() for each in value.options()]
    if call.name in _LIST_FUNCTIONS and not any(isinstance(each, Array) for each in given):
        return call.name != "builtins.len" or not any(map(_is_split, given))
    held = [each for value in given for each in value.contents()]
    rows = rows_for(call)
    kinds = Array if call.name == "builtins.isinstance" else Array | Object
    is_plain = not any(isinstance(each, kinds) for each in held)
    return bool(rows) and all(row.is_pure for row in rows) and is_plain


def _index_traces(event: Event) -> bool:
    """A slice of the first axis keeps the first call's batch size, and so does a negative index."""
    if not isinstance(event.node, tree.Subscript) or event.name == "iteration":
        return False
    first, *rest = index_parts(event.node)
    is_whole = isinstance(first, tree.Slice) and not any(first.children())
    is_row = (integer_of(first) or 0) >= 0 and integer_of(first) is not None
    bounds = (
        e for part in rest for e in (part.children() if isinstance(part, tree.Slice) else [part])
    )
    return (is_whole or is_row) and all(integer_of(each) is not None for each in bounds)


def syntax_doubts(program: Program, definition: bindings.FunctionNode) -> Iterator[Hazard]:
    """What leaves no event: kinds of statement, truth tests, and code that was not reached."""
    is_partly_followed = any(call.activation is None for call in program.calls_of(definition))
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    pending = list(body)
    for node in pending:
        if isinstance(node, tree.Simple) and node.kind in ("raise", "pass", "break", "continue"):
            continue
        if isinstance(node, tree.Assert):
            yield from _test_doubts(program, node.test)
            continue
        if isinstance(node, _UNTRACED) or _is_unlisted_statement(node):
            yield hazard(node, "doubt", _TRACED)
            continue
        if is_partly_followed and _is_unreached(program, node):
            yield hazard(syntax.statement_of(node), "doubt", _TRACED)
        for test in _tests_of(node):
            yield from _test_doubts(program, test)
        if (
            isinstance(node, tree.UnaryOp)
            and node.op in "~+"
            and _may_be_array(program, node.operand)
        ):
            yield hazard(node, "doubt", _TRACED)
        pending += node.children()


_UNTRACED = (tree.Lambda, tree.Yield, tree.Await, tree.FunctionDef, tree.ClassDef, tree.Simple)


def _is_unlisted_statement(node: tree.Node) -> bool:
    return bool(syntax.blocks(node)) and not isinstance(node, _PLAIN_STATEMENTS)


def _is_unreached(program: Program, node: tree.Node) -> bool:
    if not isinstance(node, tree.Name) or program.evaluations_of(node):
        return False
    calls = (each for each in bindings.enclosing(node) if isinstance(each, tree.Call))
    return not any(bindings.is_builtin(each.func, "super") for each in calls)


def _tests_of(node: tree.Node) -> list[tree.Node]:
    match node:
        case tree.If() | tree.IfExp():
            return [node.test]
        case tree.BoolOp():
            return [node.left]
        case tree.UnaryOp(op="not"):
            return [node.operand]
        case tree.Compare(ops=ops) if ops[1:] or ops[0] in ("in", "not in"):
            return [node.left, *node.comparators]
        case tree.Formatted():
            return [node.value]
        case tree.Generator():
            return node.ifs
    return []


def _test_doubts(program: Program, test: tree.Node) -> Iterator[Hazard]:
    if _may_be_array(program, test):
        yield hazard(test, "doubt", "is never an array here")


def _may_be_array(program: Program, node: tree.Node) -> bool:
    return any(isinstance(each, Array) for each in program.values_of(node))


def read_doubts(program: Program, read: tree.Node) -> Iterator[Hazard]:
    """A value from outside the forward method must be seen not to be an array."""
    for value in program.values_of(read):
        for each in value.contents():
            is_known = isinstance(each, Object | Bound) or is_immutable(each) or is_number(each)
            is_method = isinstance(each, Member) and isinstance(bindings.parent_of(read), tree.Call)
            if not is_known and not is_method and not isinstance(each, Array):
                yield hazard(read, "doubt", "is a plain setting, not an array")


def result_doubts(program: Program, forward: Activation) -> Iterator[Hazard]:
    """A graph holds only what feeds its outputs, and its outputs are new arrays."""
    feeding = set(feeding_order(program, forward))
    for step in steps_of(program, forward):
        if step.kind == "run" and step not in feeding:
            yield hazard(step, "doubt", "may be left out of the graph, as its result is unused")
    returned = [each for value in forward.returned for each in value.contents()]
    is_outermost = forward.parent is not None and forward.parent.forward is None
    if is_outermost and any(
        isinstance(e, Array) and e in forward.args.positional for e in returned
    ):
        yield hazard(forward.node, "doubt", "may return a copy of its input")
