"""Why a NumPy copy that is made before a loop may not stand in for the array."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.arrays.reads import is_always_array
from mxlint.analysis.arrays.shapes import rank_of
from mxlint.analysis.events import Loop
from mxlint.analysis.flow import bindings, order, paths
from mxlint.analysis.flow.aliases import alias_uses, is_library_buffer, rows_of
from mxlint.analysis.flow.assignments import assignments_to, possible_values
from mxlint.analysis.flow.handlers import handler_around
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.reach import code_run_by, is_opaque
from mxlint.analysis.flow.writes import (
    writes_during,
    writes_to,
    written_operands,
)
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Const, Items, Table, Unknown
from mxlint.source import tree

from .host_forms import HostForm, indexed_by


class Region:
    """The loop or comprehension that is to work on NumPy copies."""

    def __init__(self, program: Program, node: tree.Node, loop: Loop) -> None:
        self._program, self.node, self.loop = program, node, loop
        self.code = dict.fromkeys(code_run_by(program, [node]))
        self._runs_unseen_code = any(is_opaque(program, each) for each in self.code)

    def hazards(self, forms: list[HostForm], hosts: set[tree.Node]) -> Iterator[Hazard]:
        """The hazards of copying one array, whose mentions are `forms`. `hosts` become NumPy."""
        array = forms[0].start
        yield from self._writes_to_original(array, hosts)
        yield from self._early_copy(forms)
        if any(each.writes for each in forms):
            yield from self._stale_reads(forms)
            yield from self._shared_rows(forms)
        elif later := self._later_use(forms):
            for write in writes_to(self._program, array):
                if not write.is_obstacle or write.node.start > self.node.end:
                    yield hazard(later, "doubt", f"need not show later changes of {quoted(array)}")

    def _writes_to_original(self, array: tree.Node, hosts: set[tree.Node]) -> Iterator[Hazard]:
        """Where the loop may change the original array, which would leave the copy stale."""
        program = self._program
        may_write = self._runs_unseen_code or any(
            _may_write_array(program, each) for each in self.code if each not in hosts
        )
        is_buffer = any(map(is_library_buffer, program.values_of(array)))
        for found in writes_during(program, array, self.loop):
            is_own = found.node in hosts or getattr(found.node, "target", None) in hosts
            is_unseen = found.is_assumption or (is_buffer and found.node is array)
            if (is_unseen and may_write) or not (is_unseen or is_own):
                yield found

    def _early_copy(self, forms: list[HostForm]) -> Iterator[Hazard]:
        """Why the copy may fail: it is made even when the loop would not have used the array."""
        program, array = self._program, forms[0].start
        values = [*program.values_of(array), *possible_values(program, array, self.loop)]
        options = [each for value in values for each in value.options()]
        if any(isinstance(each, Const | Items | Table) for each in options):
            yield hazard(array, "breaks", "is not always an array")
        elif not is_always_array(program, array):
            yield hazard(array, "doubt", "is always one MXNet array")
        statement = syntax.statement_of(self.node)
        named = array.value if isinstance(array, tree.Subscript) else array
        if isinstance(named, tree.Attribute):
            is_there = any(map(paths.is_unconditional, assignments_to(program, named)))
        else:
            binding = bindings.binding_of(named)
            is_there = not binding or paths.is_surely_assigned(binding, statement)
        is_always_read = any(paths.is_unconditional(e.start, self.node) for e in forms)
        if not is_there and not (is_always_read and paths.is_unconditional(self.node, statement)):
            yield hazard(array, "doubt", "exists even when the loop does not use it")

    def _stale_reads(self, forms: list[HostForm]) -> Iterator[Hazard]:
        """Where code may read the original array while the writes go to the copy."""
        array, own = forms[0].start, {node for each in forms for node in each.nodes}
        claim = f"no other code uses {quoted(array)} during the loop"
        for use in alias_uses(self._program, array):
            is_lost = use.kind == "unknown" or use.is_held
            if use.node in self.code and use.node not in own and not only_describes(use.node):
                yield Hazard(use.node, "doubt" if use.is_held else "silent", claim)
            elif is_lost and (self._runs_unseen_code or use.site is array):
                yield Hazard(array, "unseen", claim)
        if handler := handler_around(self.node, self.loop):
            made = origins_of(self._program, array)
            if not all(syntax.contains(handler, each) for each in made):
                yield Hazard(handler, "doubt", f"{quoted(array)} is not needed after an exception")

    def _shared_rows(self, forms: list[HostForm]) -> Iterator[Hazard]:
        """Where views differ: in MXNet, `x[i]` is always a view and `x[i, j]` may be a copy."""
        hosts = dict.fromkeys(node for each in forms for node in each.nodes)
        for node in hosts:
            outer = bindings.parent_of(node)
            is_chain = isinstance(outer, tree.Subscript | tree.Assign) and outer.value is node
            if isinstance(node, tree.Subscript) and is_chain and not _picks_row(node):
                yield hazard(node, "doubt", "is a view of the array, as it is in NumPy")
            if isinstance(node, tree.Name) and bindings.is_target(node):
                value = bindings.assigned_value(node)
                is_picked = value is None or isinstance(value, tree.Subscript | tree.Name)
                if is_picked and not self._is_row(node):
                    yield hazard(node, "doubt", "need not follow later writes to its element")

    def _is_row(self, definition: tree.Name) -> bool:
        is_indexed = any(map(indexed_by, paths.references_reached(definition)))
        return is_indexed or bool(rank_of(self._program, definition))

    def _later_use(self, forms: list[HostForm]) -> tree.Node | None:
        """A use after the loop of a row or a lazy generator, which now refers to the copy."""
        is_consumed = isinstance(bindings.parent_of(self.node), tree.Argument)
        if getattr(self.node, "kind", "") == "generator" and not is_consumed:
            return self.node
        for node in (node for form in forms for node in form.nodes if node not in self.code):
            is_read = isinstance(node, tree.Name) and not bindings.is_target(node)
            if is_read and not order.is_unreachable(self._program, node):
                return node
        return None


def _picks_row(node: tree.Subscript) -> bool:
    return len(syntax.indices_of(node)) == 1 and not isinstance(node.index, tree.Slice)


def only_describes(mention: tree.Node) -> bool:
    """Whether the mention reads no element, like `len(x)` or `x.shape`."""
    outer = bindings.parent_of(mention)
    is_property = isinstance(outer, tree.Attribute) and outer.attr in knowledge.ARRAY_PROPERTIES
    return is_property or bindings.is_passed_to(mention, "len")


def _may_write_array(program: Program, node: tree.Node) -> bool:
    written: list[tree.Node] = []
    if isinstance(node, tree.Call):
        rows = rows_of(program, node)
        if any(row.effect == "state" for row in rows):
            return True
        written += written_operands(node, rows)
    elif isinstance(node, tree.Subscript) and bindings.is_target(node):
        written.append(node.value)
    elif isinstance(bindings.parent_of(node), tree.AugAssign) and bindings.is_target(node):
        starts = (e for e in origins_of(program, node) if not bindings.is_target(e))
        return not all(isinstance(each, tree.Constant | tree.Collection) for each in starts)
    return not all(_is_host_data(program, each) for each in written)


def _is_host_data(program: Program, node: tree.Node) -> bool:
    values = program.values_of(node)
    return bool(values) and all(
        isinstance(each, Items | Table)
        or (isinstance(each, Unknown) and each.library in ("numpy", "collections"))
        for each in values
    )
