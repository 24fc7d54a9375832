"""What may change an object in place."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Frame
from mxlint.analysis.flow import bindings, order
from mxlint.analysis.flow.aliases import alias_uses, is_library_buffer, rows_of, view_uses
from mxlint.analysis.flow.uses import Use
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.interpreter.scopes import Namespace
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import (
    UNKNOWN,
    Api,
    Block,
    Class,
    Const,
    Function,
    Items,
    Object,
    Unknown,
    Value,
    is_project_instance,
)
from mxlint.knowledge.calls import MAKE_SCALARS, READ_SCALAR
from mxlint.knowledge.names import may_be_state
from mxlint.source import tree


def is_immutable(value: Value) -> bool:
    """Whether it is a number, a text, a shape, a device, a definition or a tuple of those."""
    match value:
        case Const() | Api() | Function() | Class() | Namespace():
            return True
        case Items():
            held = (each for item in value.items for each in item.options())
            return value.is_tuple and all(map(is_immutable, held))
        case Object():
            return value.kind == "device"
        case Unknown(library="math"):
            return True
        case Unknown(origin=Event(kind=kind, name=name)):
            is_property = kind == "attribute" and name in knowledge.ARRAY_PROPERTIES
            return is_property or (kind == "sync" and name in READ_SCALAR) or name in MAKE_SCALARS
    return False


def is_library_state(value: Value) -> bool:
    """Whether the value is a library's global that may change, or is read through one."""
    return isinstance(value, Api) and may_be_state(value.name)


def is_fixed_value(value: Value) -> bool:
    """Whether the value is immutable, and holds no library global that may change."""
    return is_immutable(value) and not any(map(is_library_state, value.contents()))


def writes_to(program: Program, expression: tree.Node) -> list[Hazard]:
    """Where the expression's object, or one that shares memory with it, may change in place."""
    values = program.values_of(expression)
    if values and all(map(is_immutable, values)):
        return []
    name = quoted(expression)
    found = []
    if any(map(is_library_buffer, values)):
        found.append(hazard(expression, "silent", "is a buffer that MXNet writes again"))
    items = (item for value in values for item in value.contents())
    mutable = (item for item in items if item not in (*values, UNKNOWN) and not is_immutable(item))
    item_expressions = (node for item in mutable for node in program.expressions_of(item))
    for use in (*alias_uses(program, expression), *view_uses(program, item_expressions)):
        writes = is_write(program, use)
        if writes is False or order.is_unreachable(program, use.site):
            continue
        if writes:
            found.append(hazard(use.site, "silent", f"changes {name} in place"))
        elif use.site is expression:  # From here on, the text is what a fix must assume.
            found.append(Hazard(use.site, "unseen", f"no other code changes {name} in place"))
        else:
            found.append(hazard(use.site, "unseen", f"does not change {name}"))
    return found


def is_write(program: Program, use: Use) -> bool | None:
    """Whether a use changes the object in place; None if that is not known."""
    if use.kind in ("set-item", "store", "augment"):
        return True
    if use.kind in ("unknown", "child", "call"):
        return None
    if use.kind == "input" and _runs_unseen_code(program, use.site):
        return None
    if use.kind == "operand" and _is_overloaded(program, use.site):
        return None
    if use.kind not in ("method", "argument") or not isinstance(use.site, tree.Call):
        return False
    rows = rows_of(program, use.site)
    if use.kind == "method":
        return any("self" in row.writes for row in rows) if rows else None
    if any(use.node is each.value for row in rows for each in written_arguments(use.site, row)):
        return True
    output = syntax.argument(use.site, None, "out")
    if output and output.value is use.node:
        return True
    return False if rows and not _may_be_numpy_output(use, use.site, rows) else None


def _is_overloaded(program: Program, operation: tree.Node) -> bool:
    """Whether a class of the project defines the operator, and so may keep its operand."""
    operands = (each for part in operation.children() for each in program.values_of(part))
    return any(map(is_project_instance, operands))


def _may_be_numpy_output(use: Use, call: tree.Call, rows: list[knowledge.Row]) -> bool:
    """NumPy also takes `out` by position, as in `np.multiply(w, 2, w)`."""
    if not any(row.name.startswith("numpy") for row in rows) or len(call.args) < 2:
        return False
    is_last = use.node is call.args[-1].value and not call.args[-1].keyword
    return is_last and (len(call.args) > 2 or isinstance(bindings.parent_of(call), tree.Expr))


def _runs_unseen_code(program: Program, run: tree.Node) -> bool:
    """Whether a hook, or a function in a `Lambda` block, may get a net's input."""
    nets = (event.receiver for event in program.events_at(run) if isinstance(event.receiver, Block))
    has_lambda = any(block.api == "mxnet.gluon.nn.Lambda" for net in nets for block in net.family())
    hooks = program.find("method", "register_forward_hook", "register_forward_pre_hook")
    return has_lambda or bool(hooks)


def written_arguments(call: tree.Call, row: knowledge.Row) -> list[tree.Argument]:
    found: list[tree.Argument] = []
    for name in dict.fromkeys(("out", *row.writes)):
        position = row.parameters.index(name) if name in row.parameters else None
        if argument := syntax.argument(call, position, name):
            found.append(argument)
    return found


def writes_during(program: Program, expression: tree.Node, frame: Frame) -> Iterator[Hazard]:
    """The in-place changes to the expression's object that may happen inside a loop or a call."""
    for found in writes_to(program, expression):
        during = found.node is expression or order.runs_during(program, found.node, frame)
        # Unseen code that was handed the object earlier may have kept it.
        if during or found.is_assumption:
            yield found
        elif during is None:  # It cannot be told, so a fix must assume the following.
            yield hazard(found.node, "doubt", "does not run during the loop")


def written_operands(call: tree.Call, rows: list[knowledge.Row]) -> list[tree.Node]:
    """The arguments, and the owner of a method, that a library call may change in place."""
    found = [each.value for row in rows for each in written_arguments(call, row)]
    if isinstance(call.func, tree.Attribute) and any("self" in row.writes for row in rows):
        found.append(call.func.value)
    return found
