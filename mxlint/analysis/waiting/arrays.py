"""What the code shows about an array: that it is one, its interface and its device."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow.aliases import rows_of
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Object, Unknown, Value, constant
from mxlint.source import tree

SCALAR_READS = knowledge.words("asscalar item float int bool") | {"truth test"}
_NUMPY_STYLE_ONLY = knowledge.NUMPY_STYLE_SYNCS | {"float", "int"}


def is_real(program: Program, sync: Event) -> bool:
    """Whether an MXNet array is read here, and not something that was only taken for one."""
    if sync.frame.in_data:
        return False
    if sync.name in knowledge.EXPLICIT_SYNCS:
        return True
    # An `mx.nd` array raises on these, so in a working program the value is something else.
    is_impossible = sync.name in _NUMPY_STYLE_ONLY and not is_numpy_style(program, sync.receiver)
    return not is_impossible and not is_guessed(sync.receiver)


def is_guessed(value: Value) -> bool:
    """Whether it is only taken for an array because a forward or a metric is given it."""
    while (made := value.origin) and made.kind in ("index", "unpack", "operator"):
        value = _first_array(made)
    is_computed = any(isinstance(each, Event) and each.kind == "run" for each in value.sources)
    return isinstance(value, Array) and not (value.origin or value.device or is_computed)


def _first_array(made: Event) -> Value:
    given = (made.receiver, *made.args.all())
    return next((each for value in given for each in value.each(Array)), Unknown())


def is_numpy_style(program: Program, value: Value) -> bool:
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
    """Whether the expression computes a new array, which no name leads to."""
    if isinstance(expression, tree.BinOp | tree.Compare):
        return not program.calls_at(expression)
    if not isinstance(expression, tree.Call) or syntax.argument(expression, None, "out", "copy"):
        return False
    rows = rows_of(program, expression)
    return bool(rows) and not any(row.aliases_input for row in rows)


@once_per_program
def runs_on_cpu(program: Program) -> bool:
    """Whether this is a script in which every device that is named is the CPU."""
    if program.uses_gpu or not program.is_script:
        return False
    if any(isinstance(run.receiver, Unknown) for run in program.find("run")):
        return False
    for event in (*program.find("call"), *program.find("method")):
        row = knowledge.function(event.name) if event.kind == "call" else None
        named = row.parameters.index("ctx") if row and "ctx" in row.parameters else None
        position = _DEVICE_POSITIONS.get(event.short_name, named)
        is_written = position is not None and position < len(event.args.positional)
        given = [event.args.positional[position or 0]] if is_written else []
        given += filter(None, map(event.args.keywords.get, _DEVICE_KEYWORDS))
        if not all(_is_cpu(each) for value in given for each in value.contents()):
            return False
    return True


_DEVICE_KEYWORDS = ("ctx", "ctx_list", "context", "device")
_DEVICE_POSITIONS = {
    **dict.fromkeys(knowledge.words("as_in_context as_in_ctx to_device reset_ctx"), 0),
    **dict.fromkeys(knowledge.words("set_default_context Context simple_bind"), 0),
    **dict.fromkeys(knowledge.words("split_and_load initialize load_parameters"), 1),
}


def _is_cpu(device: Value) -> bool:
    if isinstance(device, Object):
        return device.kind == "loader" or device.api in ("mxnet.cpu", "mxnet.current_context")
    return constant(device) in (None, "cpu")
