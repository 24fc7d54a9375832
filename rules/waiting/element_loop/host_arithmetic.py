"""How NumPy is made to compute with an array's elements exactly as MXNet does.

MXNet first converts a Python number to the array's dtype, where NumPy would widen the element.
A comparison or an `argmax` of `mx.nd` also has the dtype of its input.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays import reads as arrays
from mxlint.analysis.arrays.dtypes import is_floating
from mxlint.analysis.arrays.operations import operation_at
from mxlint.analysis.flow import bindings
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.values import Const, Unknown
from mxlint.knowledge.arrays import POSITIONS, ROUNDED_OTHERWISE, SKIP_NAN_BEFORE_1_9
from mxlint.source import tree

from .._shared.integers import is_integer
from .host_forms import HostForm, is_index

_LARGEST_FLOAT16 = 65504
_IN_INT8_AND_UINT8 = range(128)
_ROUNDING = "may be rounded as NumPy does"


class Cast(NamedTuple):
    node: tree.Node
    like: tree.Node
    """The array or the variable whose dtype the node is converted to."""
    may_meet_integers: bool
    """Whether the node may be a float while the array holds integers."""


class HostArithmetic:
    """Finds the `casts` that make NumPy give MXNet's values, and `hazards` where no cast can."""

    def __init__(self, program: Program, forms: list[HostForm]) -> None:
        self._program = program
        self._starts = {each.start for each in forms}
        self._hosts = dict.fromkeys(node for each in forms for node in each.nodes)
        values = (value for each in self._starts for value in program.values_of(each))
        self.is_numpy = any(arrays.is_numpy_style(program, each) for each in values)
        self._are_floats = all(is_floating(program, each) for each in self._starts)
        self.casts: list[Cast] = []
        self.hazards: list[Hazard] = []
        self.skip_nan: list[tree.Call] = []
        """Calls of `argmax` and `argmin` that pass over NaN, where NumPy's stop at it."""
        self._numbers = [e for each in forms for e in each.definitions if e not in self._hosts]
        """Python numbers that a variable or a `max` may give in place of an element."""
        self._computes = False
        for node in self._hosts:
            self._judge(node)
        for number in self._numbers:
            if self._computes or self.casts or not self._is_exact(number):
                self.hazards.append(hazard(number, "doubt", "may meet elements in float64"))

    def _judge(self, node: tree.Node) -> None:
        outer = bindings.parent_of(node)
        if isinstance(outer, tree.AugAssign) and node is outer.target:
            if isinstance(node, tree.Name):
                self.hazards.append(hazard(outer, "doubt", _ROUNDING))
            elif not (self._is_exact(outer.value) and outer.op in ("+", "-", "*")):
                self._judge_arithmetic(outer, outer.op, [node, outer.value])
        elif node in self._starts:
            pass
        elif isinstance(node, tree.BinOp):
            self._judge_arithmetic(node, node.op, [node.left, node.right])
        elif isinstance(node, tree.Compare):
            self._judge_comparison(node)
        elif isinstance(node, tree.Call) and not self._program.calls_at(node):
            self._judge_call(node)

    def _judge_arithmetic(self, node: tree.Node, operator: str, sides: list[tree.Node]) -> None:
        self._computes = True
        is_square = operator == "**" and getattr(sides[1], "value", None) == 2
        is_exact = operator in ("+", "-", "*") or (operator == "/" and self._are_floats)
        # `mx.np` combines unequal dtypes by rules of its own.
        may_promote = self.is_numpy and len(self._starts) > 1 and not self._are_floats
        if may_promote or not (is_exact or is_square):
            self.hazards.append(hazard(node, "doubt", _ROUNDING))
        for side in sides:
            if side not in self._hosts:
                self._cast_number(side, node)

    def _judge_comparison(self, node: tree.Compare) -> None:
        sides = list(node.children())
        is_position = any(self._name_of(each) in POSITIONS for each in sides)
        for side in sides:
            if side not in self._hosts and not is_position and not self._is_exact(side):
                self._cast_number(side, node)
        self._keep_dtype(node)

    def _judge_call(self, call: tree.Call) -> None:
        name = self._name_of(call)
        if bindings.is_builtin(call.func, "max", "min"):
            self._numbers += (each.value for each in call.args if each.value not in self._hosts)
        elif name in ROUNDED_OTHERWISE or (name == "sqrt" and not self._are_floats):
            self.hazards.append(hazard(call, "doubt", _ROUNDING))
        elif name in ("maximum", "minimum"):
            self._judge_arithmetic(call, "+", [each.value for each in call.args])
        elif name in SKIP_NAN_BEFORE_1_9 and self._program.version < (1, 9):
            self.hazards.append(hazard(call, "doubt", "meets no NaN, which NumPy would not skip"))
        elif name in POSITIONS and self._program.version >= (2, 0):
            self.skip_nan.append(call)
        if name in POSITIONS:
            self._keep_dtype(call)

    def _name_of(self, node: tree.Node) -> str:
        operation = operation_at(self._program, node)
        if operation:
            return operation.name
        return syntax.last_name(node) if isinstance(node, tree.Call) else ""

    def _cast_number(self, number: tree.Node, operation: tree.Node) -> None:
        """Convert a Python operand to the array's dtype, as MXNet does before it computes."""
        is_whole = is_integer(self._program, number)
        values = [] if is_whole else self._program.values_of(number)
        is_unknown = any(isinstance(each, Unknown) and not each.library for each in values)
        is_item = isinstance(number, tree.Subscript) and not isinstance(number.index, tree.Constant)
        if is_unknown and is_item:
            # The operand may be an element of another MXNet array, which NumPy cannot convert.
            self.hazards.append(hazard(operation, "doubt", _ROUNDING))
            return
        if is_unknown:
            self.hazards.append(hazard(number, "untried", "is a number"))
        may_meet_integers = not (self._are_floats or is_whole)
        keeps_fraction = may_meet_integers and self._program.version >= (2, 0)
        if keeps_fraction and not isinstance(operation, tree.Compare):
            self.hazards.append(hazard(operation, "doubt", _ROUNDING))
        self._cast(number, operation, may_meet_integers=may_meet_integers)

    def _keep_dtype(self, result: tree.Node) -> None:
        if not self.is_numpy and not _ignores_dtype(result):
            self._cast(result, result)

    def _cast(
        self, node: tree.Node, operation: tree.Node, *, may_meet_integers: bool = False
    ) -> None:
        parts = (each for each in syntax.walk([operation]) if each in self._hosts)
        operands = [e for e in parts if e in self._starts or isinstance(e, tree.Name)]
        if operands:
            self.casts.append(Cast(node, operands[0], may_meet_integers))
        else:
            self.hazards.append(hazard(operation, "doubt", _ROUNDING))

    def _is_exact(self, node: tree.Node) -> bool:
        """Whether the node is a literal that no dtype of the array would round."""
        values = self._program.values_of(node)
        literals = [e.value for e in values if isinstance(e, Const) and not e.is_default]
        is_written = isinstance(node, tree.Constant) or bindings.is_target(node)
        is_fixed = is_written and bool(values) and len(literals) == len(values)
        return is_fixed and all(_fits_every_dtype(each, self._are_floats) for each in literals)


def _fits_every_dtype(number: object, are_floats: bool) -> bool:
    if not isinstance(number, int | float) or abs(number) > _LARGEST_FLOAT16:
        return False
    if are_floats:
        return struct.unpack("e", struct.pack("e", number)) == (number,)
    return number in _IN_INT8_AND_UINT8


def _ignores_dtype(node: tree.Node) -> bool:
    """Whether the value is only tested, compared, made a Python number, or used as an index."""
    outer = bindings.parent_of(node)
    match outer:
        case tree.Attribute(attr="asscalar" | "asnumpy") if read := bindings.parent_of(outer):
            return not is_index(read) and _ignores_dtype(read)
        case tree.Argument():
            return bindings.is_passed_to(node, "int", "float", "bool")
        case tree.BoolOp():
            return _ignores_dtype(outer)
        case tree.Compare():
            return _ignores_dtype(outer) or not isinstance(node, tree.Compare)
        case tree.UnaryOp(op="not") | tree.Generator():
            return True
        case tree.Comprehension():
            return bindings.is_passed_to(outer, "any", "all")
    return node is getattr(outer, "test", None) or is_index(node)
