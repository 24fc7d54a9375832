"""Keep a loop's totals in MXNet arrays, and read them only where a number is needed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays.devices import runs_on_cpu
from mxlint.analysis.arrays.dtypes import is_floating
from mxlint.analysis.arrays.reads import array_read_by, is_always_array, is_numpy_style
from mxlint.analysis.arrays.shapes import rank_of
from mxlint.analysis.events import Event, Within
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_helper
from mxlint.codemods.plan import Plan
from mxlint.codemods.splicing import shows_its_code, spliced
from mxlint.knowledge.python import RANGES
from mxlint.knowledge.training import NEVER_RECORD
from mxlint.knowledge.waiting import ELEMENT_READS
from mxlint.source import tree

from .._shared.integers import is_integer
from .totals import Totals, Update, has_one_axis

_ROUNDING = "a total may differ in its last digits"
_AS_NUMBER = '''\
def {name}(total):
    """A total is an array once the loop has added to it."""
    return {read} if hasattr(total, "asnumpy") else total'''


class _ArrayCode(NamedTuple):
    """New code for an expression, which now gives an array in place of a number."""

    text: str
    was_float64: bool
    """Whether the old value was a float64. If not, it had the dtype of the array that was read."""


class DeviceTotals:
    """Rewrites a loop's totals when constructed.

    `reads` maps each read, or call of a helper that now returns an array, to its sync.
    """

    def __init__(
        self,
        plan: Plan,
        program: Program,
        loop: tree.For | tree.While,
        reads: Mapping[tree.Node, Event],
    ) -> None:
        self._plan, self._program, self._loop, self._reads = plan, program, loop, reads
        self._totals = Totals(program, loop, map(syntax.statement_of, reads))
        plan.account_for(self._totals.hazards)
        styles = {self._is_numpy_style(each) for each in reads.values()}
        plan.require(len(styles) == 1, loop, "the loop mixes `mx.nd` and `mx.np` arrays")
        self._is_numpy = styles.pop()
        self._is_recorded = any(may_record(program, each) for each in reads.values())
        self._arrays = [array_read_by(each.node) for each in reads.values()]
        self._read_types: set[str] = set()
        """What the old reads gave: "numpy" (a NumPy scalar), "float" or "array"."""
        self.readers = self._totals.readers
        values = {each: self._new_value(each) for each in self._totals.updates.values()}
        for statement, value in values.items():
            self._write_update(statement, value)
        if self._read_types >= {"numpy", "float"}:
            plan.assume(loop, "a total may be NumPy's float64 in place of a `float`")
        for reader in self.readers:
            self._write_reader(reader)

    def _is_numpy_style(self, sync: Event) -> bool:
        if sync.name == "asnumpy":
            return is_numpy_style(self._program, sync.receiver)
        return sync.name != "asscalar"

    def _new_value(self, statement: Update) -> str:
        if isinstance(statement, tree.Assign):
            term = self._as_array(statement.value)
            if term is None:
                self._plan.refuse(statement, "this gives the total a number in every iteration")
            return term.text
        self._plan.require(statement.op in "+-*/", statement, "this is no sum or product")
        return self._operands(statement.target, statement.value)[1]

    def _write_update(self, statement: Update, value: str) -> None:
        if isinstance(statement, tree.AugAssign) and not self._can_update_in_place():
            name = statement.target.text
            needs_brackets = isinstance(statement.value, tree.IfExp) or (
                isinstance(statement.value, tree.BinOp)
                and (statement.op in "*/" or statement.value.op in "+-")
            )
            is_bracketed = needs_brackets or "\n" in value
            value = f"{name} {statement.op} {f'({value})' if is_bracketed else value}"
        elif not self._is_recorded:
            self._plan.replace(statement.value, value)
            return
        # Without `detach`, the total would keep every iteration's graph alive.
        if self._is_recorded:
            is_array = any(map(self._is_surely_array, syntax.walk([statement.value])))
            self._plan.require(is_array, statement, "this total may still be a number here")
            is_call = isinstance(statement, tree.Assign) and isinstance(statement.value, tree.Call)
            value = f"{value}.detach()" if is_call else f"({value}).detach()"
        self._plan.replace(statement, f"{syntax.targets(statement)[0].text} = {value}")

    def _is_surely_array(self, node: tree.Node) -> bool:
        is_new = node in self._totals.operands and not any(
            each in self._totals.starts for each in paths.definitions_reaching(node)
        )
        is_optional = any(isinstance(each, tree.IfExp) for each in bindings.enclosing(node))
        return (node in self._reads or is_new) and not is_optional

    def _can_update_in_place(self) -> bool:
        """Whether `+=` can stay. It fails under autograd, changes aliases and cannot broadcast."""
        values = [e.value for e in self._totals.updates.values() if isinstance(e, tree.Assign)]
        has_alias = any(isinstance(value, tree.Name | tree.IfExp) for value in values)
        is_scalar = all(array and rank_of(self._program, array) == 0 for array in self._arrays)
        return is_scalar and not (self._is_recorded or has_alias)

    def _as_array(self, node: tree.Node) -> _ArrayCode | None:
        """The expression's code without its reads. None if it involves no read and no total."""
        if not any(e in self._reads or e in self._totals.operands for e in syntax.walk([node])):
            return None
        if read := self._without_read(node):
            return read
        match node:
            case tree.Name():
                return _ArrayCode(node.text, self._totals.is_sum(node) or self._is_numpy)
            case tree.BinOp(op="+" | "-" | "*" | "/"):
                left, right = self._operands(node.left, node.right)
                return _ArrayCode(spliced(node, {node.left: left, node.right: right}), True)
            case tree.UnaryOp(op="-", operand=operand) if inner := self._as_array(operand):
                return inner._replace(text=spliced(node, {operand: inner.text}))
            case tree.IfExp() if not self._as_array(node.test):
                body, orelse = self._as_array(node.body), self._as_array(node.orelse)
                if body and orelse:
                    parts = {node.body: body.text, node.orelse: orelse.text}
                    return _ArrayCode(spliced(node, parts), False)
            case tree.Call(
                func=func, args=[tree.Argument(value=tree.Comprehension() as terms)]
            ) if bindings.is_builtin(func, "sum") and terms.kind in ("list", "generator"):
                if "*" in bindings.index_of(node.module).imports:
                    self._plan.assume(func, "no `import *` replaces the built-in `sum`")
                for clause in filter(self._as_array, terms.generators):
                    self._plan.refuse(clause, "this needs the value at once")
                if inner := self._as_array(terms.element):
                    return _ArrayCode(spliced(node, {terms.element: inner.text}), True)
        self._plan.refuse(node, f"{quoted(node)} needs the value at once")

    def _operands(self, left: tree.Node, right: tree.Node) -> tuple[str, str]:
        terms = self._as_array(left), self._as_array(right)
        for node, term in zip((left, right), terms, strict=True):
            if term is None and not is_integer(self._program, node):
                is_array = any(isinstance(each, Array) for each in self._program.values_of(node))
                self._plan.require(not is_array, node, "the value goes into another array")
                self._plan.assume(node, f"{quoted(node)} is a number, and {_ROUNDING}")
        if all(term and not term.was_float64 for term in terms):
            self._plan.assume(left, _ROUNDING)
        return terms[0].text if terms[0] else left.text, terms[1].text if terms[1] else right.text

    def _without_read(self, node: tree.Node) -> _ArrayCode | None:
        """Code for the array behind a read like `float(x.asnumpy())`. None for other code."""
        inner, reduction, read_type = self._unwrapped(node)
        sync = self._reads.get(inner)
        if sync is None:
            return None
        func = getattr(sync.node, "func", sync.node)
        is_number = sync.name in ELEMENT_READS or bindings.is_builtin(func, "float")
        self._plan.require(is_number or sync.name == "asnumpy", inner, "this read cannot be moved")
        self._plan.require(not (is_number and reduction), node, "this needs the value at once")
        if sync.name == "asnumpy" and read_type != "float":
            read_type = read_type if reduction else "array"
            self._plan.assume(node, f"{quoted(node)} is a single number, and {_ROUNDING}")
        array = array_read_by(sync.node) or inner
        if sync.name != "asscalar" and not is_always_array(self._program, array):
            self._assume_of(array, "is an MXNet array")
        if sync.name == "asscalar" and not has_one_axis(self._program, array):
            self._assume_of(array, "has one axis")
        self._read_types.add("float" if sync.name in ("item", "float") else read_type)
        is_nested = any(self._as_array(each) for each in inner.children())
        self._plan.require(not is_nested, inner, "this array is computed from another read")
        text = (edits.as_operand(array) if inner is sync.node else inner.text) + reduction
        if not runs_on_cpu(self._program):
            move = "as_in_ctx" if self._is_numpy else "as_in_context"
            text += f".{move}({self._plan.spell(node, 'mxnet.cpu')}())"
        was_float64 = read_type == "float" or sync.name != "asscalar"
        return _ArrayCode(f'{text}.astype("float64")', was_float64)

    def _unwrapped(self, node: tree.Node) -> tuple[tree.Node, str, str]:
        """Split `x.asnumpy().sum()` into `x.asnumpy()`, ".sum()" and a type: "numpy" or "float"."""
        match node:
            case tree.Call(func=tree.Attribute(value=read, attr="item"), args=[]) if (
                read in self._reads
            ):
                return read, "", "float"
            case tree.Subscript(value=read, index=tree.Constant(value=0)):
                return read, "[0]", "numpy"
            case tree.Call(func=tree.Attribute(value=read, attr="sum" | "mean" as name), args=[]):
                return read, f".{name}()", "numpy"
            case tree.Call(args=[tree.Argument(value=read)]) if read in self._reads:
                if bindings.is_builtin(node.func, "float"):
                    return read, "", "float"
                for event in reversed(self._program.events_at(node)):
                    if event.name in ("numpy.sum", "numpy.mean"):
                        return read, f".{event.short_name}()", "numpy"
        return node, "", "numpy"

    def _assume_of(self, array: tree.Node, claim: str) -> None:
        makers = origins_of(self._program, array)
        self._plan.assume_until_run(array, f"{quoted(array)} {claim}", *makers)

    def _write_reader(self, reader: tree.Name) -> None:
        """Wrap a use of a total in a helper that turns the array back into a number."""
        name, outer = reader.id, bindings.parent_of(reader)
        if "array" in self._read_types:
            helper, read = "as_numpy", "total.asnumpy()"
        elif self._is_numpy:
            helper, read = "as_float", "total.item()"
        elif self._read_types == {"float"}:
            helper, read = "as_python_float", "float(total.asscalar())"
        else:
            helper, read = "as_number", "total.asscalar()"
        helper = define_helper(self._plan, reader, helper, _AS_NUMBER.replace("{read}", read))
        text = f"{helper}({name})"
        self._check_type(reader)
        if isinstance(outer, tree.AugAssign) and outer.target is reader:
            operand = outer.value
            is_atom = isinstance(operand, tree.Constant)
            value = operand.text if is_atom else edits.as_operand(operand)
            is_plain = not any(each in self.readers for each in syntax.walk([operand]))
            self._plan.require(is_plain, outer, "this statement cannot be rewritten")
            self._plan.replace(outer, f"{name} = {text} {outer.op} {value}")
        else:
            self._plan.replace(reader, text)

    def _check_type(self, reader: tree.Name) -> None:
        """Add an assumption if this use of a total, now a float64, may have had another type."""
        around = list(bindings.enclosing(reader))
        for field in (each for each in around if isinstance(each, tree.Formatted)):
            self._plan.require(not shows_its_code(field), field, "this prints its own code")
        own = bindings.binding_of(reader)
        starts = [n for each, n in self._totals.starts.items() if bindings.binding_of(each) is own]
        adds_floats = all(array and is_floating(self._program, array) for array in self._arrays)
        is_float = adds_floats or all(isinstance(each, float) for each in starts)
        is_divided = getattr(around[0], "op", "") == "/" and not reader.module.is_python2
        if not self._totals.is_sum(reader) or not (is_float or is_divided):
            counts = any(map(_needs_integer, around[:2]))
            self._plan.require(not counts, reader, "this needs an integer")
            self._plan.assume(reader, f"`{reader.id}` may be a float64 here")


def _needs_integer(outer: tree.Node) -> bool:
    is_range = isinstance(outer, tree.Call) and bindings.is_builtin(outer.func, *RANGES)
    return is_range or isinstance(outer, tree.Subscript | tree.Slice)


def may_record(program: Program, sync: Event) -> bool:
    """Whether autograd may be recording at any of the times that this code runs."""
    if program.find("call", "mxnet.autograd.set_recording") or sync.frame.forward:
        return True
    frames = (frame for event in program.events_at(sync.node) for frame in event.frame.chain())
    managers = (frame.managers for frame in frames if isinstance(frame, Within))
    # Any `with` block may record, unless all its context managers are known not to.
    return not all(names and all(e.startswith(NEVER_RECORD) for e in names) for names in managers)
