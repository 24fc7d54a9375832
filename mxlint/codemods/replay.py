"""Split statements in two: the arrays and numbers to set aside now, and the arithmetic for later.

The arithmetic stays the author's own, on the same NumPy scalars and in the same order, so a total
keeps its type and every bit of its value, whatever the arrays' dtypes and devices.
"""

from __future__ import annotations

import re

from mxlint import knowledge
from mxlint.analysis import lookups, syntax
from mxlint.analysis.events import Event
from mxlint.analysis.in_place import changed_in, container_of, overwritten
from mxlint.analysis.values import Array
from mxlint.codemods import edits
from mxlint.codemods.deferral import Deferral
from mxlint.codemods.plan import NoFixError
from mxlint.source import tree

_READS = knowledge.words("asscalar asnumpy item tolist float int")
_PURE_BUILTINS = knowledge.words("sum len float int abs max min round list tuple zip pow")
_IMPURE = re.compile(r"numpy\.(random\..*|save\w*|copyto|put\w*|place)")
_BUFFER = re.compile(r"\[|(np|numpy)\.")
_PURE_METHODS = knowledge.words("""
    mean sum max min std item tolist astype flatten ravel reshape squeeze argmax argmin transpose
    copy append extend
""")
_NEW_ARRAYS = knowledge.words("""
    mean sum max min norm prod abs square sqrt log exp argmax argmin softmax astype copy
""")
_ARITHMETIC = (
    tree.BinOp | tree.UnaryOp | tree.Compare | tree.Collection | tree.Subscript | tree.Slice
)
_Change = tuple[int, int, str]


class Replay:
    """`runs` are stretches of statements between which nothing changes.

    For each, `saved` maps the expressions to set aside to the names that `lines` know them by.
    """

    def __init__(self, deferral: Deferral, runs: list[list[tree.Node]]) -> None:
        self.runs = runs
        self.saved: list[dict[str, str]] = []
        self.lines: list[str] = []
        self._deferral = deferral
        self._loop = deferral.loop
        self._assigned = {
            target.text
            for each in syntax.statements([self._loop])
            for target in syntax.targets(each)
        }
        bodies = [each.body for each in deferral.called if isinstance(each, tree.FunctionDef)]
        self._buffers = {
            each.text
            for body in (self._loop.body, *bodies)
            for each in changed_in(body)
            if _is_buffer(each, self._loop)
        }
        self._reads = {e.node: e for e in deferral.events if e.kind == "sync" and e.name in _READS}
        self._reads.update(deferral.helpers)
        self._calls = {e.node: e for e in deferral.events if e.kind == "call"}
        for run in runs:
            self._shards: dict[str, str] = {}
            self.saved.append({})
            self.lines += map(self._line, run)

    @property
    def names(self) -> list[str]:
        return [name for saved in self.saved for name in saved.values()]

    def _line(self, statement: tree.Node) -> str:
        changes = [change for part in statement.children() for change in self._split(part)]
        text = _changed(statement, changes)
        if "\n" in text and re.search("#|'''|\"\"\"", text):
            raise NoFixError(statement, "this statement cannot be moved with its comments")
        text = re.sub(r"(?<=[(\[])\n\s*|\n\s*(?=[)\]])", "", text)
        return re.sub(r"\s*\\?\n\s*", " ", text)

    def _is_late(self, node: tree.Node) -> bool:
        parts = syntax.walk([node])
        return any(each in self._reads or self._deferral.is_result(each) for each in parts)

    def _split(self, node: tree.Node) -> list[_Change]:
        if self._deferral.is_result(node):
            return []
        if node in self._deferral.helpers:
            if any(map(self._is_late, node.children())):
                raise NoFixError(node, "this call takes a value that was read before")
            name = self._save(node, node.text, "result")
            return [(node.start, node.end, f"{name}.{self._reads[node].name}()")]
        if node in self._reads:
            array, start, end = self._array_of(node)
            return [
                (
                    start,
                    end,
                    self._save(array, self._kept(array, node), _label(array, self._assigned)),
                )
            ]
        if isinstance(node, tree.Argument | tree.Starred):
            return self._split(node.value)
        is_index = isinstance(node, tree.Collection) and ":" in node.text
        if not (self._is_late(node) or isinstance(node, tree.Slice) or is_index):
            return self._split_operand(node)
        if isinstance(node, tree.Comprehension):
            return self._split_comprehension(node)
        if isinstance(node, tree.Call):
            parts: list[tree.Node] = [*self._receiver_of(node), *node.args]
        elif isinstance(node, _ARITHMETIC | tree.Attribute):
            parts = list(node.children())
        else:
            raise NoFixError(node, "this expression decides at once what to compute")
        return [change for part in parts for change in self._split(part)]

    def _receiver_of(self, call: tree.Call) -> list[tree.Node]:
        """The operand before the dot, if any. Only calls without side effects can wait."""
        func, event = call.func, self._calls.get(call)
        if isinstance(func, tree.Attribute) and self._is_late(func.value):
            if func.attr in _PURE_METHODS:
                return [func.value]
        elif event and not _IMPURE.fullmatch(event.name):
            library = event.name.partition(".")[0]
            is_builtin = library == "builtins" and event.short_name in _PURE_BUILTINS
            if is_builtin or library in ("numpy", "math"):
                return []
        raise NoFixError(call, f"{syntax.quoted(func)} needs the value at once")

    def _split_operand(self, node: tree.Node) -> list[_Change]:
        if container_of(node).text in self._buffers:
            raise NoFixError(node, f"{syntax.quoted(node)} is overwritten in each round")
        if self._is_invariant(node):
            return []
        match node:
            case tree.BinOp(right=tree.Constant()):
                return self._split_operand(node.left)
            case tree.Call(func=tree.Name(id="len"), args=[only]) if only.text in self._shards:
                return [(only.start, only.end, self._shards[only.text])]
        is_size = bool(re.search(r"\blen\(|\.(shape|size)\b", node.text))
        label = "size" if is_size else _label(node, self._assigned)
        return [(node.start, node.end, self._save(node, node.text, label))]

    def _is_invariant(self, node: tree.Node) -> bool:
        if isinstance(node, tree.BinOp | tree.UnaryOp):
            return all(map(self._is_invariant, node.children()))
        if isinstance(node, tree.Attribute):
            stored = (each.name for each in self._deferral.events if each.kind == "store")
            is_setting = node.value.text in ("args", "opt", "np", "numpy")
            return is_setting and node.attr not in stored and self._is_invariant(node.value)
        if isinstance(node, tree.Name):
            hidden_write = rf"\b(global|nonlocal) .*\b{node.id}\b|\b{node.id} *:="
            is_changed = node.id in self._assigned or node.id in self._buffers
            return not is_changed and not re.search(
                hidden_write, lookups.hidden_writes(node.module)
            )
        return isinstance(node, tree.Constant)

    def _split_comprehension(self, node: tree.Comprehension) -> list[_Change]:
        """`[l.mean().asscalar() for l in losses]` sets `[l.mean() for l in losses]` aside."""
        reads = [each for each in syntax.walk([node.element]) if each in self._reads]
        clause = node.generators[0]
        is_plain = len(node.generators) == 1 and node.kind in ("list", "generator")
        is_plain = is_plain and not any(each in self._deferral.helpers for each in reads)
        if len(reads) != 1 or not is_plain or self._is_late(clause):
            raise NoFixError(node, "this comprehension cannot be split")
        array, start, end = self._array_of(reads[0])
        own = [each.id for each in syntax.walk([clause.target]) if isinstance(each, tree.Name)]
        rest = [each for each in syntax.walk([node.element]) if not syntax.contains(array, each)]
        if not own or any(isinstance(each, tree.Name) and each.id in own for each in rest):
            raise NoFixError(node, "this comprehension cannot be split")
        clause_end = node.end - (node.text[-1] in ")]" and clause.end < node.end)
        clause_text = node.module.text[clause.start : clause_end].rstrip()
        arrays = f"[{self._kept(array, reads[0])} {clause_text}]"
        if arrays == f"[{clause.target.text} for {clause.target.text} in {clause.iter.text}]":
            arrays = f"list({clause.iter.text})"
        name = self._save(array, arrays, _label(clause.iter, self._assigned))
        if not clause.ifs:
            self._shards[clause.iter.text] = name
        before = dict(self.saved[-1])
        self.saved[-1] = {}
        if any(change[:2] != (start, end) for change in self._split(node.element)):
            raise NoFixError(node, "this comprehension cannot be split")
        self.saved[-1] = before
        return [(start, end, own[0]), (clause.start, clause_end, f"for {own[0]} in {name}")]

    def _array_of(self, read: tree.Node) -> tuple[tree.Node, int, int]:
        """The array that a sync reads, and its span with any parentheses."""
        match read:
            case tree.Call(func=tree.Attribute(value=array) as func, args=[]):
                span = func.start, func.module.text.rindex(".", array.end, func.end)
            case tree.Call(func=tree.Name(), args=[tree.Argument(value=array) as argument]):
                span = argument.start, argument.end
            case _:
                raise NoFixError(read, "this read cannot be moved")
        if self._is_late(array):
            raise NoFixError(read, "this array is computed from a value that was read before")
        return array, *span

    def _kept(self, array: tree.Node, read: tree.Node) -> str:
        """The array in a form that keeps its value, and no recorded graph, until it is read."""
        sync = self._reads[read]
        calls = ".detach()" if sync.frame.within(knowledge.RECORD) else ""
        calls += "" if self._is_left_alone(array, sync) else ".copy()"
        return edits.as_operand(array) + calls if calls else array.text

    def _is_left_alone(self, array: tree.Node, sync: Event) -> bool:
        """Whether the array is made anew in each round, and nothing writes into it."""
        if makes_new_array(array):
            return True
        made, events = sync.receiver.origin, self._deferral.events
        if made is None or made not in events or not isinstance(sync.receiver, Array):
            return False
        is_block_output = made.kind == "run" and getattr(made.receiver, "kind", "") == "block"
        is_new = is_block_output or made.kind == "operator" or made.short_name in _NEW_ARRAYS
        is_written_to = not {"copy", "out"}.isdisjoint(made.args.keywords)
        later = [each for each in events if each.index > sync.index]
        has_output = any("out" in each.args.keywords for each in later)
        return is_new and not (is_written_to or has_output or made in overwritten(later))

    def _save(self, node: tree.Node, expression: str, label: str) -> str:
        saved = self.saved[-1]
        calls = (each for each in syntax.walk([node]) if isinstance(each, tree.Call))
        if expression in saved and not all(map(is_pure, calls)):
            raise NoFixError(node, f"{syntax.quoted(node)} may differ each time it is evaluated")
        if expression not in saved:
            prefix = "inner" if self._deferral.is_inner else "step"
            stem = f"{prefix}_{label.lstrip('_').removeprefix('step_')}"
            saved[expression] = edits.fresh_name(self._loop.module, stem, self.names)
        return saved[expression]


def is_pure(call: tree.Call) -> bool:
    return makes_new_array(call) or call.func.text.rpartition(".")[2] in ("len", "reshape", "round")


def makes_new_array(node: tree.Node) -> bool:
    if isinstance(node, tree.Call) and node.func.text.rpartition(".")[2] in _NEW_ARRAYS:
        return syntax.argument(node, None, "copy", "out") is None
    return isinstance(node, tree.BinOp | tree.Compare | tree.UnaryOp)


def _is_buffer(changed: tree.Node, loop: tree.Node) -> bool:
    """`+=` makes a new number, but changes a list or a NumPy array in place."""
    statement = syntax.statement_of(changed)
    if not (isinstance(statement, tree.AugAssign) and statement.target is changed):
        return True
    starts = map(syntax.statement_of, lookups.code_around(loop).assignments(changed.text))
    return any(isinstance(each, tree.Assign) and _BUFFER.match(each.value.text) for each in starts)


def _label(node: tree.Node, varying: set[str]) -> str:
    """A word for an expression: the first of the loop's variables in it."""
    names = [each.id for each in syntax.walk([node]) if isinstance(each, tree.Name)]
    return next((name for name in names if name in varying), "value")


def _changed(node: tree.Node, changes: list[_Change]) -> str:
    text, position, pieces = node.module.text, node.start, []
    for start, end, replacement in sorted(changes):
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position : node.end]
