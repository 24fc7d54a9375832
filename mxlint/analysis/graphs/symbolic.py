"""What MXNet 1.x's Symbols, which stand in for arrays while it traces, do differently."""

from __future__ import annotations

import re

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.hazards import Effect, Hazard, hazard
from mxlint.analysis.values import Array, Block, Const, Items, Unknown, Value, constant, named
from mxlint.source import tree

ARRAY_ONLY = knowledge.ARRAY_PROPERTIES | knowledge.words("""
    T grad attach_grad copyto tostype writable slice_assign slice_assign_scalar asnumpy asscalar
    as_in_context as_in_ctx to_device backward copy detach wait_to_read
""")
BROADCASTS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "%": "mod",
    "**": "power",
    "==": "equal",
    "!=": "not_equal",
    ">": "greater",
    ">=": "greater_equal",
    "<": "lesser",
    "<=": "lesser_equal",
}
_BROADCASTING_FUNCTIONS = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "modulo": "mod",
    **{
        name: name
        for name in knowledge.words("""
            add power maximum minimum equal not_equal greater greater_equal lesser lesser_equal
            logical_and logical_or logical_xor
        """)
    },
}
_ALSO_SYMBOLIC = knowledge.words("power maximum minimum")
_NOT_SYMBOLIC = knowledge.words("""
    array empty concatenate moveaxis onehot_encode imdecode from_numpy from_dlpack load save
    load_frombuffer NDArray contrib.isnan contrib.isinf contrib.isfinite
""")
_CHANGES_EXTENT = knowledge.words(
    "sum mean max min prod norm nansum nanprod argmax argmin expand_dims"
)
_ELEMENTWISE = knowledge.words("""
    relu sigmoid tanh exp log sqrt rsqrt square abs sign clip softmax log_softmax softsign erf sin
    cos negative Activation LeakyReLU Dropout zeros_like ones_like normal_like uniform_like astype
    cast stop_gradient BlockGrad
""")
_SEVERAL_OUTPUTS = knowledge.words("""
    topk RNN Custom moments foreach while_loop cond sample_multinomial multinomial meshgrid
    bipartite_matching box_encode MultiBoxTarget gelqf syevd slogdet histogram
""")
_VIEWS = knowledge.words(
    "reshape reshape_like flatten expand_dims squeeze detach astype as_in_context"
)


def hazard_of(event: Event, is_numpy: bool, is_new: bool) -> Hazard | None:
    """`is_new` says that the code was not written with Symbols in mind."""
    on_array = isinstance(event.receiver, Array)
    if (event.kind in ("index", "unpack") or event.name == "builtins.len") and _expects_list(event):
        return hazard(event, "unseen", "is reached only with a list")
    match event.kind:
        case "attribute" if on_array:
            return _property(event, is_numpy)
        case "method" if on_array:
            return _method(event, is_numpy)
        case "call" if event.name.startswith(("mxnet.nd.", "mxnet.np.", "mxnet.npx.")):
            return _function(event, is_new)
        case "call" if event.name == "builtins.len" and is_one_array(event.args.get(0)):
            return hazard(event, "silent", "is always 1 while the net is traced")
        case "call" if event.name == "builtins.sum" and isinstance(event.result, Array):
            return None if is_numpy else _total(event)
        case "operator" if not is_numpy and not isinstance(event.node, tree.AugAssign):
            return _operator(event, is_new)
        case "augment" if isinstance(event.result, Array):
            return _in_place(event, is_numpy)
        case "index" | "unpack":
            return _index(event, is_numpy)
    return None


def _expects_list(event: Event) -> bool:
    """Whether the function asks if this very name holds a list or a tuple."""
    function = event.frame.activation.function
    name = re.fullmatch(r"(?:len\()?(\w+)(?:\)|\[-?\w+\])?", event.node.text)
    if function is None or name is None:
        return False
    return bool(re.search(rf"(isinstance|type)\({name[1]}\b.*\b(list|tuple)\b", function.node.text))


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
    return made.short_name not in _SEVERAL_OUTPUTS and made.name not in ("unroll", "begin_state")


def _property(event: Event, is_numpy: bool) -> Hazard | None:
    if event.name == "T":
        return None if is_numpy else hazard(event, "breaks", "needs an array", "transpose")
    if event.name not in ARRAY_ONLY:
        return None
    if event.name == "shape" and not is_numpy:
        for call in syntax.ancestors(event.node)[:4]:
            if any(syntax.contains(each, event.node) for each in copied_sizes(call)):
                return hazard(call, "breaks", "reads a shape", "reshape")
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
        is_function = call.func.value.text.rpartition(".")[2] in ("F", "nd", "ndarray")
        return None if is_function else (call.func.value, given)
    return (given[0] if given[1:] else call.func.value), shape.items


def copied_sizes(call: tree.Node) -> list[tree.Node]:
    """The sizes of a reshape that copy the input's own at that position, which 0 also does."""
    array, sizes = reshape_parts(call) or (call, [])
    if not isinstance(array, tree.Name) or any(
        isinstance(size, tree.Starred) or size.text in ("-2", "-3", "-4") for size in sizes
    ):
        return []
    return [size for axis, size in enumerate(sizes) if size.text == f"{array.id}.shape[{axis}]"]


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
        is_misread = call.args[1].text in ("0", "1") and len(call.args) == 2
        text = "takes its second size as `reverse` while the net is traced"
        cure = reshape_parts(call) is not None
        return hazard(event, "silent" if is_misread else "breaks", text, "reshape" if cure else "")
    if event.name == "reshape" and any(each.star == "*" for each in call.args):
        return hazard(event, "breaks", "needs its sizes as one tuple while the net is traced")
    return None


def _function(event: Event, is_new: bool) -> Hazard | None:
    name = event.name.removeprefix("mxnet.").removeprefix("nd.")
    is_on_f = event.receiver is named(knowledge.F)
    operands = event.args.positional
    if name in _BROADCASTING_FUNCTIONS and len(operands) == 2 and _are_arrays(operands):
        operator = f"broadcast_{_BROADCASTING_FUNCTIONS[name]}"
        if is_new or not is_on_f or name not in _ALSO_SYMBOLIC or _differ_in_shape(operands):
            return hazard(event, "breaks", "does not broadcast symbols", "namespace", operator)
        return hazard(event, "doubt", "is given arrays of one shape")
    is_missing = name in _NOT_SYMBOLIC or name.startswith(("sparse.", "np.array", "np.asarray"))
    if is_missing or (name in _BROADCASTING_FUNCTIONS and name not in _ALSO_SYMBOLIC):
        return hazard(event, "breaks", "has no symbolic form")
    if not {"ctx", "stype"}.isdisjoint(event.args.keywords) and not is_on_f:
        return hazard(event, "breaks", "places an array, which a graph cannot do")
    if is_on_f:
        return None
    return hazard(event, "breaks", "needs arrays, and tracing passes symbols", "namespace", name)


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
    while made and (made.kind == "operator" or made.short_name in _ELEMENTWISE):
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
        has_unit_axis = made.name == "reshape" and re.search(r"[(,] ?1 ?[,)]", made.node.text)
        return (
            made.kind == "index"
            or made.short_name in _CHANGES_EXTENT
            or "Global" in layer
            or bool(has_unit_axis)
        )

    return kind(operands[0]) != kind(operands[1])


def _operator(event: Event, is_new: bool) -> Hazard | None:
    operands = event.args.positional
    if not any(each.each(Array) for each in operands):
        return None
    if not _are_arrays(operands):
        is_number = any(_is_number(each) for each in operands)
        return None if is_number else hazard(event, "doubt", "needs no broadcasting")
    if event.name not in BROADCASTS:
        return hazard(event, "breaks", "has no symbolic form")
    if _shape_source(operands[0]) is _shape_source(operands[1]) and _has_one_input(event.node):
        return None
    operator = f"broadcast_{BROADCASTS[event.name]}"
    if _differ_in_shape(operands):
        return hazard(event, "breaks", "does not broadcast symbols", "broadcast", operator)
    return hazard(event, "doubt", "needs no broadcasting", "broadcast" if is_new else "", operator)


def _total(event: Event) -> Hazard:
    terms = [each for items in event.args.positional[0].each(Items) for each in items.items]
    if any(_differ_in_shape([terms[0], each]) for each in terms[1:]):
        return hazard(event, "breaks", "does not broadcast symbols")
    return hazard(event, "doubt", "adds arrays of one shape")


def _has_one_input(node: tree.Node) -> bool:
    """As in `x * F.sigmoid(x)`. Two names may be one value here and not for the next caller."""
    inside = list(syntax.walk([node]))
    names = {each.id for each in inside if isinstance(each, tree.Name)} - {"F", "nd", "mx", "self"}
    return len(names) == 1 and not any(isinstance(each, tree.Subscript) for each in inside)


def _is_number(value: Value) -> bool:
    return all(
        isinstance(each, Const)
        or (isinstance(each, Unknown) and each.library in ("builtins", "math", "numpy"))
        for each in value.options()
    )


def _in_place(event: Event, is_numpy: bool) -> Hazard:
    statement, before = event.node, event.receiver
    text = "changes an array in place, which a graph cannot do"
    if not (isinstance(statement, tree.AugAssign) and isinstance(statement.target, tree.Name)):
        return hazard(event, "breaks", text)
    if any(_may_be_shared(array, statement.target, event) for array in before.each(Array)):
        return hazard(event, "breaks", text)
    operator = None if is_numpy else _operator(event, is_new=True)
    if operator and operator.cure:
        return hazard(event, "breaks", text, "broadcast", operator.operator)
    return hazard(event, "breaks", text, "rebind")


def _may_be_shared(array: Array, name: tree.Name, use: Event) -> bool:
    """Whether something else may see a change to this array."""
    made = array.origin
    if made is None or made.frame.activation is not use.frame.activation:
        is_from_child = made is not None and made.index > use.frame.activation.index
        if not is_from_child:
            return True
    if made and (made.kind in ("index", "unpack") or made.short_name in _VIEWS | {"data"}):
        return True
    start = min(
        (loop.node.end for loop in use.frame.loops if syntax.contains(loop.node, name)), default=0
    )
    for node in syntax.walk(syntax.scope_body(name)):
        kept = [_viewed(node.value)] if isinstance(node, tree.Assign | tree.Pair) else []
        if (
            isinstance(node, tree.Assign)
            and node.targets[1:]
            and name.id in [t.text for t in node.targets]
        ):
            return True
        if isinstance(node, tree.Collection):
            kept = node.items
        elif isinstance(node, tree.Call) and node.func.text.endswith(".append"):
            kept = [each.value for each in node.args]
        is_since = (
            made is None or made.node.end <= node.start or made.node.module is not node.module
        )
        if (start or (is_since and node.start < name.start)) and any(
            each.text == name.id for each in kept
        ):
            return True
    return False


def _viewed(node: tree.Node) -> tree.Node:
    """The array whose memory this expression may share."""
    match node:
        case tree.Subscript(value=array) | tree.Attribute(value=array, attr="T"):
            return _viewed(array)
        case tree.Call(func=tree.Attribute(value=array, attr=name)) if name in _VIEWS:
            return _viewed(array)
    return node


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
        effect: Effect = "doubt" if event.kind == "unpack" else "unseen"
        return hazard(event, effect, "takes apart a list of outputs, not an array")
    if not parts:
        if event.kind == "unpack":
            return hazard(event, "breaks", "unpacks rows, which a graph cannot do")
        return hazard(event, "silent", "yields the whole array, not rows, while the net is traced")
    is_basic = all(isinstance(each, tree.Slice) or _is_integer(each) for each in parts)
    if node.text.endswith(("[0]", "[0:1]", "[:1]")):
        text = "is the whole array, not its first row, while the net is traced"
        return hazard(event, "silent", text, "slice")
    return hazard(event, "breaks", "needs an array", "slice" if is_basic else "")


def _is_integer(node: tree.Node) -> bool:
    return bool(re.fullmatch(r"-?\d+", node.text))
