"""Read an expression as one array operation, however it is spelt."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Const, Items, Value, constant
from mxlint.source import tree

_T = TypeVar("_T")


class Operation(NamedTuple):
    """A library's call on an array, whether it is written `x.op(a)` or `nd.op(x, a)`."""

    call: tree.Call
    event: Event
    operand: tree.Node | None
    row: knowledge.Row | None

    @property
    def name(self) -> str:
        return self.event.short_name

    @property
    def options(self) -> list[tree.Argument]:
        """The arguments other than the array that is operated on."""
        return [each for each in self.call.args if each.value is not self.operand]

    def option(self, name: str, position: int | None = None) -> tree.Argument | None:
        """The argument `name`, if given. `position` is a fallback, and 0 is after the operand."""
        offset = 1 if self.event.kind == "call" else 0
        if self.row and name in self.row.parameters:
            return syntax.argument(self.call, self.row.parameters.index(name), name)
        return syntax.argument(self.call, None if position is None else position + offset, name)


def operation_at(program: Program, node: tree.Node) -> Operation | None:
    events = [e for e in program.events_at(node) if e.kind in ("call", "method", "sync")]
    if not isinstance(node, tree.Call) or not events or program.calls_at(node):
        return None
    event = events[0]
    if event.kind == "call":
        operand = node.args[0].value if node.args and not node.args[0].star else None
    else:
        operand = node.func.value if isinstance(node.func, tree.Attribute) else None
    rows = rows_for(event)
    if isinstance(event.receiver, Array) and event.receiver.style == "np":
        rows.reverse()  # The row for `mx.np` is listed after that for `mx.nd`.
    return Operation(node, event, operand, rows[0] if rows else None) if event.name else None


def literal(program: Program, node: tree.Node | None) -> object:
    """The one constant that an expression or an argument gives; `...` if there is none."""
    node = node.value if isinstance(node, tree.Argument) else node
    return agreed((constant(each) for each in program.values_of(node)) if node else (), ...)


def flag(program: Program, operation: Operation, name: str) -> bool | None:
    """The value of a boolean option that is off by default. None if it is unknown."""
    given = operation.option(name)
    value = literal(program, given) if given else False
    return None if value is ... else bool(value)


def integers(program: Program, arguments: list[tree.Argument]) -> list[int | None] | None:
    """The numbers in `f(2, n)` or `f((2, n))`: [2, None]. None if even their count is unknown."""
    if not arguments or any(argument.star for argument in arguments):
        return None
    if len(arguments) > 1:
        numbers = [literal(program, argument) for argument in arguments]
        return [number if type(number) is int else None for number in numbers]
    candidates = [_integers_in(value) for value in program.values_of(arguments[0].value)]
    known = [each for each in candidates if each is not None]
    if known != candidates or len(set(map(len, known))) != 1:
        return None
    return [agreed(column, None) for column in zip(*known, strict=True)]


def _integers_in(value: Value) -> list[int | None] | None:
    if isinstance(value, Items) and value.is_exact:
        return [size if type(size := constant(item)) is int else None for item in value.items]
    if isinstance(value, Const):
        return [value.value if type(value.value) is int else None]
    return None


def agreed(answers: Iterable[_T], otherwise: _T) -> _T:
    """The one value that all the answers have; `otherwise` if they differ or there are none."""
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else otherwise
