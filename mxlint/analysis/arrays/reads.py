"""Reads of arrays: whether a value is really an array, and of which interface."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event, is_from_run
from mxlint.analysis.flow.aliases import rows_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Unknown, Value
from mxlint.knowledge.waiting import NUMPY_STYLE_READS
from mxlint.source import tree


def is_real(program: Program, sync: Event) -> bool:
    """Whether the sync reads a real MXNet array, not a guessed one, and not in data loading."""
    if sync.frame.in_data:
        return False
    if sync.name in knowledge.EXPLICIT_SYNCS:
        return True
    # An `mx.nd` array raises on these, so in a working program it must be another type.
    is_impossible = sync.name in NUMPY_STYLE_READS and not is_numpy_style(program, sync.receiver)
    return not is_impossible and not is_guessed(sync.receiver)


def is_guessed(value: Value) -> bool:
    """Whether the value counts as an array only because a `forward` or a metric receives it."""
    while (origin := value.origin) and origin.kind in ("index", "unpack", "operator"):
        value = _first_array(origin)
    return isinstance(value, Array) and not (value.origin or value.device or is_from_run(value))


def _first_array(origin: Event) -> Value:
    inputs = (origin.receiver, *origin.args.all())
    return next((each for value in inputs for each in value.each(Array)), Unknown())


def is_numpy_style(program: Program, value: Value) -> bool:
    """Whether the value is an `mx.np` array, not an `mx.nd` one."""
    if program.version >= (2, 0) or program.opts_into_numpy:
        return True
    if isinstance(value, Array):
        return value.style == "np"
    runs = (each for each in value.sources if isinstance(each, Event) and each.kind == "run")
    return any(getattr(_first_array(each), "style", "") == "np" for each in runs)


def array_read_by(read: tree.Node) -> tree.Node | None:
    """The `x` of `x.asscalar()` or `float(x)`."""
    match read:
        case tree.Call(func=tree.Attribute(value=array), args=[]):
            return array
        case tree.Call(args=[tree.Argument(value=array, keyword=None, star="")]):
            return array
    return None


def is_temporary(program: Program, expression: tree.Node) -> bool:
    """Whether the expression computes a new array, which no other code can refer to."""
    if isinstance(expression, tree.BinOp | tree.Compare):
        return not program.calls_at(expression)
    if not isinstance(expression, tree.Call) or syntax.argument(expression, None, "out", "copy"):
        return False
    rows = rows_of(program, expression)
    return bool(rows) and not any(row.aliases_input for row in rows)


def is_always_array(program: Program, expression: tree.Node) -> bool:
    """Whether every value seen for the expression is an MXNet array. True if none was seen."""
    return all(isinstance(value, Array) for value in program.values_of(expression))
