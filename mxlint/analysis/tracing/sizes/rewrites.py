"""The new text for each piece of a function that depends on a shape."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.arrays.reads import is_always_array
from mxlint.analysis.flow import paths
from mxlint.analysis.flow.bindings import is_builtin, parent_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.tracing.sizes.algebra import Equations
from mxlint.analysis.tracing.sizes.codes import Wanted, codes_for
from mxlint.analysis.tracing.sizes.following import Fact, Follower
from mxlint.analysis.tracing.symbolic import reshape_parts
from mxlint.analysis.values import Array, constant
from mxlint.knowledge.shapes import INFER, RESHAPE_CODES
from mxlint.source import tree

_MOST_AXES = 6
_NOT_FOLLOWED = (tree.FunctionDef, tree.ClassDef, tree.Lambda, tree.NamedExpr, tree.Yield)


def size_rewrites(program: Program, function: tree.Node) -> list[Hazard]:
    """The rewrites that remove reads of shapes from a function, and what they assume."""
    is_supported = program.version[0] == 2 or not program.opts_into_numpy
    if not isinstance(function, tree.FunctionDef) or not is_supported:
        return []
    nodes = list(syntax.walk(function.body))
    if not any(map(_reads_shape, nodes)) or any(isinstance(node, _NOT_FOLLOWED) for node in nodes):
        return []
    return list(_Rewrites(program, function.body, nodes).hazards())


def _reads_shape(node: tree.Node) -> bool:
    return (isinstance(node, tree.Attribute) and node.attr == "shape") or is_builtin(node, "len")


class _Rewrites:
    def __init__(self, program: Program, body: list[tree.Node], nodes: list[tree.Node]) -> None:
        self._follower = Follower(program, body[0])
        self._follower.run(body)
        self._seen = self._follower.seen
        self._program = program
        self._major = program.version[0]
        self._texts: dict[tree.Node, str] = {}
        self._with_codes: list[tree.Node] = []
        for node in nodes:
            self._replace_reshape_sizes(node)
        for node in nodes:
            if isinstance(node, tree.Subscript | tree.Call) and not self._is_replaced(node):
                self._replace_fixed_size(node)
        # Go backwards: deleting a statement may leave an earlier assignment without readers.
        for node in reversed(nodes):
            if isinstance(node, tree.Assign) and self._is_measured(node.value):
                self._replace_assignment(node)

    def hazards(self) -> Iterator[Hazard]:
        for node, text in self._texts.items():
            yield hazard(node, "doubt", "reads a shape", "size", text)
        for call in self._with_codes if self._major == 2 else ():
            yield hazard(call, "doubt", "reads a shape", "reshape", "mxnet.npx.reshape")
        if first := min(self._texts, key=lambda each: each.start, default=None):
            yield Hazard(first, "untried", "each array keeps its shape without `.shape`")

    def _is_measured(self, node: tree.Node) -> bool:
        return bool(self._seen[node]) and all(fact.is_measured for fact, _ in self._seen[node])

    def _is_replaced(self, node: tree.Node) -> bool:
        return syntax.is_within(self._texts, node)

    def _code(self, node: tree.Node) -> str | None:
        """Code without `.shape` for a number that is computed from a shape, or None."""
        seen = self._seen[node]
        codes = {known.solved(fact.size).code if fact.is_number else None for fact, known in seen}
        return codes.pop() if len(codes) == 1 else None

    def _replace_reshape_sizes(self, call: tree.Node) -> None:
        array, sizes = reshape_parts(call) or (call, [])
        if not any(map(self._is_measured, sizes)) or not self._takes_codes(array, sizes):
            return
        runs = zip(self._seen[array], self._seen[call], strict=True)
        found = [self._sizes(given, sizes, *result) for (given, _), result in runs]
        texts = found[0]
        if texts and all(each == texts for each in found):
            changed = {e: text for e, text in zip(sizes, texts, strict=True) if text != e.text}
            self._texts |= changed
            if any(text.startswith("-") and text != INFER for text in changed.values()):
                self._with_codes.append(call)

    def _takes_codes(self, array: tree.Node, sizes: list[tree.Node]) -> bool:
        """Whether this reshape accepts special codes, and no variable among its sizes is one."""
        named = [each for each in sizes if syntax.integer_of(each) is None]
        numbers = [constant(value) for each in named for value in self._program.values_of(each)]
        styles = {each.style for each in self._program.values_of(array) if isinstance(each, Array)}
        other_style = "np" if self._major == 1 else "nd"
        is_right_kind = is_always_array(self._program, array) and other_style not in styles
        return is_right_kind and not any(type(each) is int and each <= 0 for each in numbers)

    def _sizes(
        self, given: Fact, written: list[tree.Node], result: Fact, known: Equations
    ) -> list[str] | None:
        sizes = known.axes(result.shape)
        facts = [fact for each in written for fact, _ in self._seen[each]]
        if sizes is None or any(each.axes or each.items for each in facts):
            return None
        wanted = [
            Wanted(size, None if self._needs_new_text(node) else node.text)
            for size, node in zip(sizes, written, strict=True)
        ]
        axes = known.axes(given.shape) or [known.axis(given.shape, e) for e in range(_MOST_AXES)]
        return codes_for(axes, wanted, RESHAPE_CODES[self._major])

    def _needs_new_text(self, size: tree.Node) -> bool:
        """Whether the size reads a shape, or is a 0, which a merge or split would shift."""
        return self._is_measured(size) or syntax.integer_of(size) == 0

    def _replace_assignment(self, statement: tree.Assign) -> None:
        targets = syntax.targets(statement)
        if not all(self._seen[each] and isinstance(each, tree.Name) for each in targets):
            return
        reads = {target: paths.references_reached(target) for target in targets}
        needed = [target for target in targets if not all(map(self._is_replaced, reads[target]))]
        codes = [code for each in needed if (code := self._code(each))]
        if len(codes) == len(needed):
            names = ", ".join(each.text for each in needed)
            self._texts[statement] = f"{names} = {', '.join(codes)}" if needed else ""

    def _replace_fixed_size(self, node: tree.Node) -> None:
        if code := self._code(node):
            is_operand = isinstance(parent_of(node), tree.BinOp | tree.UnaryOp | tree.Attribute)
            self._texts[node] = f"({code})" if is_operand and " " in code else code
