"""What MXNet 1.x's Symbols, which stand in for arrays while it traces, do differently."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.flow.bindings import binding_of, enclosing, is_builtin, parent_of, variable_of
from mxlint.analysis.hazards import Effect, Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.tracing.rebinding import has_one_name
from mxlint.analysis.values import Array, Block, Const, Items, Unknown, Value, constant, named
from mxlint.knowledge.arrays import ARRAY_MODULES
from mxlint.knowledge.python import NUMBER_LIBRARIES
from mxlint.knowledge.tracing import (
    ALSO_SYMBOLIC,
    ARRAY_ONLY,
    BROADCASTING_FUNCTIONS,
    BROADCASTS,
    SEVERAL_OUTPUTS,
    WITHOUT_SYMBOL,
)
from mxlint.source import tree


def hazard_of(program: Program, event: Event) -> Hazard | None:
    on_array, is_numpy = isinstance(event.receiver, Array), program.opts_into_numpy
    if (event.kind in ("index", "unpack") or event.name == "builtins.len") and _expects_list(event):
        return hazard(event, "unseen", "is reached only with a list")
    match event.kind:
        case "attribute" if on_array:
            return _property(event, is_numpy)
        case "method" if on_array:
            return _method(event, is_numpy)
        case "call" if event.name.startswith(ARRAY_MODULES):
            return _function(event)
        case "call" if event.name == "builtins.len" and is_one_array(event.args.get(0)):
            return hazard(event, "silent", "is always 1 while the net is traced")
        case "call" if event.name == "builtins.sum" and isinstance(event.result, Array):
            return None if is_numpy else _total(event)
        case "operator" if not is_numpy and not isinstance(event.node, tree.AugAssign):
            return _operator(event)
        case "augment" if isinstance(event.result, Array):
            return in_place(program, event, is_numpy)
        case "index" | "unpack":
            return _index(event, is_numpy)
    return None


def _expects_list(event: Event) -> bool:
    """Whether the function asks what type this very variable has."""
    match event.node:
        case tree.Subscript(value=subject) | tree.Call(args=[tree.Argument(value=subject)]):
            binding = binding_of(subject)
        case other:
            binding = binding_of(other)
    calls = (list(enclosing(each))[1:2] for each in (binding.references if binding else ()))
    return any(
        isinstance(call, tree.Call) and is_builtin(call.func, "isinstance", "type")
        for around in calls
        for call in around
    )


def is_one_array(value: Value | None) -> bool:
    """Whether this is surely not the list of outputs that an unseen net or caller may give."""
    made = value.origin if isinstance(value, Array) else None
    if made is None or made.kind == "unpack":
        return False
    if made.kind == "run":
        layer = made.receiver
        is_layer = isinstance(layer, Block) and layer.api.startswith("mxnet.gluon.nn.")
        return is_layer and isinstance(layer, Block) and "Lambda" not in layer.name
    if made.kind == "index":
        return is_one_array(made.receiver)
    options = knowledge.MORE_OUTPUTS.intersection(made.args.keywords)
    if any(constant(made.args.keywords[e]) not in (False, "value", "indices") for e in options):
        return False
    is_split = "split" in made.short_name  # the run gives a list for a split with several outputs
    has_several = any(row.outputs == "several" for row in rows_for(made))
    has_several &= not (is_split and made.result is value)
    return not has_several and made.short_name not in SEVERAL_OUTPUTS


def _property(event: Event, is_numpy: bool) -> Hazard | None:
    if event.name == "T":
        return None if is_numpy else hazard(event, "breaks", "needs an array", "transpose")
    if event.name not in ARRAY_ONLY:
        return None
    return hazard(event, "breaks", "is not known while the net is traced")


def reshape_parts(call: tree.Node) -> tuple[tree.Node, list[tree.Node]] | None:
    """The array and the sizes of a reshape whose sizes are written out."""
    if not (isinstance(call, tree.Call) and isinstance(call.func, tree.Attribute)):
        return None
    if call.func.attr.lower() != "reshape" or not call.args:
        return None
    if any(each.star or each.keyword not in (None, "shape", "data") for each in call.args):
        return None
    given = [each.value for each in call.args]
    shape = given[-1]
    if not isinstance(shape, tree.Collection):
        return None if _is_namespace(call.func.value) else (call.func.value, given)
    return (given[0] if given[1:] else call.func.value), shape.items


def _is_namespace(node: tree.Node) -> bool:
    """Whether this names a module, or the namespace that `hybrid_forward` is given."""
    variable = variable_of(node)
    first = variable.binding.definitions[0] if variable else None
    return isinstance(first, tree.Alias) or is_namespace_parameter(first)


def is_namespace_parameter(node: tree.Node | None) -> bool:
    function = parent_of(node) if isinstance(node, tree.Parameter) else None
    is_traced = isinstance(function, tree.FunctionDef) and function.name == "hybrid_forward"
    return is_traced and isinstance(function, tree.FunctionDef) and function.params[1:2] == [node]


def _method(event: Event, is_numpy: bool) -> Hazard | None:
    call = event.node
    if event.name == "detach" and not is_numpy:
        return hazard(event, "breaks", "needs an array", "detach", "stop_gradient")
    if event.name in ARRAY_ONLY:
        return hazard(event, "breaks", "needs an array, and tracing passes symbols")
    if is_numpy or not isinstance(call, tree.Call):
        return None
    if event.name == "broadcast_to":
        return hazard(event, "doubt", "adds no axis, which only an array's method can")
    if event.name == "astype" and "copy" in event.args.keywords:
        return hazard(event, "breaks", "needs an array", "cast")
    if event.name == "reshape" and sum(not each.keyword for each in call.args) > 1:
        is_misread = integer_of(call.args[1].value) in (0, 1) and len(call.args) == 2
        text = "takes its second size as `reverse` while the net is traced"
        cure = reshape_parts(call) is not None
        return hazard(event, "silent" if is_misread else "breaks", text, "reshape" if cure else "")
    if event.name == "reshape" and any(each.star == "*" for each in call.args):
        return hazard(event, "breaks", "needs its sizes as one tuple while the net is traced")
    return None


def _function(event: Event) -> Hazard | None:
    name = event.name.removeprefix("mxnet.").removeprefix("nd.")
    is_on_f = event.receiver is named(knowledge.F)
    operands = event.args.positional
    if name in BROADCASTING_FUNCTIONS and len(operands) == 2 and _are_arrays(operands):
        operator = f"broadcast_{BROADCASTING_FUNCTIONS[name]}"
        is_symbolic = is_on_f and name in ALSO_SYMBOLIC and not _differ_in_shape(operands)
        effect: Effect = "doubt" if is_symbolic else "breaks"
        return hazard(event, effect, "does not broadcast symbols", "namespace", operator)
    row = knowledge.function(event.name)
    is_missing = row is not None and row.symbolic_parameters is None
    is_missing |= name.startswith(WITHOUT_SYMBOL)
    if is_missing or (name in BROADCASTING_FUNCTIONS and name not in ALSO_SYMBOLIC):
        return hazard(event, "breaks", "has no symbolic form")
    if not {"ctx", "stype"}.isdisjoint(event.args.keywords) and not is_on_f:
        return hazard(event, "breaks", "places an array, which a graph cannot do")
    if row and not _fits_symbolic_form(row, event):
        return hazard(event, "breaks", "passes arguments that the symbolic form takes differently")
    if is_on_f:
        return None
    return hazard(event, "breaks", "needs arrays, and tracing passes symbols", "namespace", name)


def _fits_symbolic_form(row: knowledge.Row, call: Event) -> bool:
    """Whether the Symbol form gives each argument the meaning that the array form does."""
    symbolic, count = row.symbolic_parameters, len(call.args.positional)
    if symbolic is None:
        return False
    for position, (own, other) in enumerate(zip(row.parameters[:count], symbolic, strict=False)):
        if own.startswith("*") and other.startswith("*"):
            break
        if own != other and not (position < 2 and call.short_name in ALSO_SYMBOLIC):
            return False
    else:
        if count > len(symbolic):
            return False
    return set(row.parameters).difference(symbolic, ("ctx",)).isdisjoint(call.args.keywords)


def _are_arrays(values: list[Value]) -> bool:
    """Whether these are arrays, perhaps after starting as None or as a total of 0."""
    return all(
        value.each(Array)
        and all(isinstance(each, Array) or constant(each) is None for each in options)
        for value in values
        if (options := value.options())
    )


def _shape_source(value: Value) -> object:
    """What gave the array its shape, looking through elementwise operations."""
    made = value.origin
    while made and (made.kind == "operator" or any(row.keeps_shape for row in rows_for(made))):
        arrays = [each for each in (made.receiver, *made.args.all()) if isinstance(each, Array)]
        if len(arrays) != 1:
            break
        value = arrays[0]
        made = value.origin
    return made if made and made.frame.forward and made.kind != "unpack" else value


def _differ_in_shape(operands: list[Value]) -> bool:
    def kind(value: Value) -> bool:
        made = _shape_source(value)
        if not isinstance(made, Event):
            return False
        layer = made.receiver.name if isinstance(made.receiver, Block) else ""
        sizes = (reshape_parts(made.node) or (None, []))[1]
        return (
            made.kind == "index"
            or any(row.rank in ("reduces", "+1") for row in rows_for(made))
            or "Global" in layer
            or 1 in map(integer_of, sizes)
        )

    return kind(operands[0]) != kind(operands[1])


def _operator(event: Event) -> Hazard | None:
    operands = event.args.positional
    if not any(each.each(Array) for each in operands):
        return None
    if not _are_arrays(operands):
        has_number = any(map(is_number, operands))
        return None if has_number else hazard(event, "doubt", "needs no broadcasting")
    if event.name not in BROADCASTS:
        return hazard(event, "breaks", "has no symbolic form")
    if _shape_source(operands[0]) is _shape_source(operands[1]):
        return None
    operator = f"broadcast_{BROADCASTS[event.name]}"
    if _differ_in_shape(operands) or evidently_broadcasts(event):
        return hazard(event, "breaks", "does not broadcast symbols", "broadcast", operator)
    # One run cannot show that the shapes always agree: another option may make an axis 1 long.
    return hazard(event, "doubt", "needs no broadcasting", "broadcast", operator)


def evidently_broadcasts(operator: Event) -> bool:
    """As in `x / x.sum()`: one operand is the other one, reduced."""
    left, right = operator.args.positional
    for whole, part in ((left, right), (right, left)):
        made = part.origin
        reduces = made is not None and any(row.rank == "reduces" for row in rows_for(made))
        if made and reduces and whole in (made.receiver, *made.args.positional[:1]):
            return True
    return False


def _total(event: Event) -> Hazard:
    terms = [each for items in event.args.positional[0].each(Items) for each in items.items]
    if any(_differ_in_shape([terms[0], each]) for each in terms[1:]):
        return hazard(event, "breaks", "does not broadcast symbols")
    return hazard(event, "doubt", "adds arrays of one shape")


def is_number(value: Value) -> bool:
    return all(
        isinstance(each, Const) or (isinstance(each, Unknown) and each.library in NUMBER_LIBRARIES)
        for each in value.options()
    )


def in_place(program: Program, event: Event, is_numpy: bool) -> Hazard:
    statement = event.node
    text = "changes an array in place, which a graph cannot do"
    if not (isinstance(statement, tree.AugAssign) and isinstance(statement.target, tree.Name)):
        return hazard(event, "breaks", text)
    if not has_one_name(program, event, statement.target):
        return hazard(event, "breaks", text)
    operator = None if is_numpy else _operator(event)
    if operator and operator.cure:
        return hazard(event, "breaks", text, "broadcast", operator.operator)
    if operator and operator.is_obstacle:
        return operator
    return hazard(event, "breaks", text, "rebind")


def index_parts(node: tree.Subscript) -> list[tree.Node]:
    index = node.index
    return index.items if isinstance(index, tree.Collection) and index.kind == "tuple" else [index]


def _index(event: Event, is_numpy: bool) -> Hazard | None:
    node = event.node
    parts = index_parts(node) if isinstance(node, tree.Subscript) and event.args.all() else []
    if is_numpy and parts:
        is_plain = all(isinstance(each, tree.Slice) or _is_integer(each) for each in parts)
        return None if is_plain else hazard(event, "unseen", "works on a symbol")
    if len(parts) < 2 and not is_one_array(event.receiver):
        effect: Effect = "untried" if event.kind == "unpack" else "unseen"
        return hazard(event, effect, "takes apart a list of outputs, not an array")
    if not parts:
        if event.kind == "unpack":
            return hazard(event, "breaks", "unpacks rows, which a graph cannot do")
        return hazard(event, "silent", "yields the whole array, not rows, while the net is traced")
    is_basic = all(isinstance(each, tree.Slice) or _is_integer(each) for each in parts)
    if _is_first_row(parts):
        text = "is the whole array, not its first row, while the net is traced"
        return hazard(event, "silent", text, "slice")
    return hazard(event, "breaks", "needs an array", "slice" if is_basic else "")


def _is_first_row(parts: list[tree.Node]) -> bool:
    match parts:
        case [tree.Slice(lower=None | tree.Constant(value=0), upper=tree.Constant(value=1))]:
            return True
    return len(parts) == 1 and integer_of(parts[0]) == 0


def _is_integer(node: tree.Node) -> bool:
    return integer_of(node) is not None


def integer_of(node: tree.Node) -> int | None:
    """The value of an integer that is written out."""
    match node:
        case tree.Constant(value=int(value)):
            return value
        case tree.UnaryOp(op="-", operand=tree.Constant(value=int(value))):
            return -value
    return None
