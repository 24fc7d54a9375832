"""What some code reads and changes, and its side effects, through the functions that it calls."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeAlias

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import operation_at
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.aliases import rows_for, shares_memory_with
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.writes import written_operands
from mxlint.analysis.nets.training import recording
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Const, Object, constant
from mxlint.knowledge import data, samples, training
from mxlint.knowledge.python import READ_MODES
from mxlint.source import tree

Action: TypeAlias = Literal["reads files", "writes files", "output", "draws", "unknown"]
_PLAIN_KINDS = ("str", "numpy", "nd", "np", "list", "dict", "set")
_EFFECTS: dict[str, Action] = {"read": "reads files", "write": "writes files"}


class Footprint:
    def __init__(self, program: Program, code: Iterable[tree.Node]) -> None:
        """If `code` holds a function definition, its body counts as code that runs."""
        self._program = program
        self._code = list(code)
        self.actions: list[tuple[tree.Call, Action]] = []
        self.reads: list[tree.Node] = []
        """The names and attributes that the code reads."""
        self._written: list[tuple[tree.Node, tree.Node]] = []  # (site, changed object)
        self.assigned: list[tree.Node] = []
        """The names that the code assigns."""
        self.rebound: list[tree.Node] = []
        """The `global` and `nonlocal` names that a function in the code assigns."""
        self.free_reads: list[tree.Node] = []
        """The names that a function in the code reads from an outer scope."""
        for part in self._code:
            for node in syntax.walk([part]):
                self._visit(node, part)
        self.changes = [
            (site, each) for site, each in self._written if not self._is_created_here(each)
        ]
        """(site, object) for each change to an object that was created outside the code."""

    def doing(self, *wanted: Action) -> list[tree.Call]:
        return [call for call, action in self.actions if action in wanted]

    def side_effects(self) -> list[tree.Node]:
        """The sites that do more than compute values and read files."""
        calls = self.doing("writes files", "output", "draws", "unknown")
        return [*calls, *(site for site, _ in self.changes), *self.rebound]

    def _visit(self, node: tree.Node, part: tree.Node) -> None:
        for call in self._program.calls_at(node):
            if call.function.node not in self._code:
                self._code.append(call.function.node)
        is_target = bindings.is_target(node)
        if isinstance(node, tree.Call):
            self._visit_call(node)
        elif isinstance(node, tree.Subscript) and self._adds_missing_keys(node.value):
            self._written.append((node, node.value))
        elif isinstance(node, tree.Name | tree.Attribute) and not is_target:
            self.reads.append(node)
            if _is_outer_variable(node, part):
                self.free_reads.append(node)
        elif isinstance(node, tree.Subscript | tree.Attribute) and is_target:
            self._written.append((node, node.value))
        elif isinstance(node, tree.Name):
            self.assigned.append(node)
            if isinstance(bindings.parent_of(node), tree.AugAssign):
                self._written.append((node, node))
            if _is_outer_variable(node, part):
                self.rebound.append(node)

    def _adds_missing_keys(self, table: tree.Node) -> bool:
        return any(syntax.last_name(e) == "defaultdict" for e in origins_of(self._program, table))

    def _visit_call(self, call: tree.Call) -> None:
        events = self._program.events_at(call)
        if not events and not self._program.calls_at(call):
            is_builtin = isinstance(call.func, tree.Name) and not bindings.binding_of(call.func)
            row = knowledge.function(f"builtins.{call.func.text}") if is_builtin else None
            if not bindings.is_builtin(call.func, "super"):
                self._add_rows(call, [row] if row else [])
        for event in [each for each in events if each.kind == "run"] or events:
            if event.kind == "run":
                self._visit_run(call, event)
            elif event.kind == "call":
                self._visit_function(call, event)
            elif event.kind == "method":
                self._visit_method(call, event)

    def _visit_run(self, call: tree.Call, run: Event) -> None:
        net = run.receiver
        if not isinstance(net, Object):
            self.actions.append((call, "unknown"))
        stock = [each for each in net.family() if not each.cls] if isinstance(net, Block) else []
        for block in stock:  # the library's blocks; the project's own are followed as calls
            layer = knowledge.layer(block.api)
            is_net = training.has_weights(block.api)
            if (layer is None and not is_net) or block.name.endswith("Lambda"):
                self.actions.append((call, "unknown"))
            elif layer and layer.is_random and (recording(run) or not layer.row_wise):
                self.actions.append((call, "draws"))

    def _visit_function(self, call: tree.Call, event: Event) -> None:
        factory = event.receiver.origin
        is_named_tuple = factory is not None and factory.name == "collections.namedtuple"
        if data.OPENS_FILE.fullmatch(event.name):
            is_read = constant(event.args.get(1, "mode") or Const("r")) in READ_MODES
            self.actions.append((call, "reads files" if is_read else "writes files"))
        elif samples.READS_NAMED_FILE.fullmatch(event.name):
            self.actions.append((call, "reads files"))
        elif samples.OUTPUT_FUNCTIONS.fullmatch(event.name):
            self.actions.append((call, "output"))
        elif event.short_name in ("Dropout", "dropout") and "mode" not in event.args.keywords:
            self.actions += [(call, "draws")] if recording(event) else []
        elif not is_named_tuple and not samples.ONLY_COMPUTES.fullmatch(event.name):
            self._add_rows(call, rows_for(event))

    def _visit_method(self, call: tree.Call, event: Event) -> None:
        name = event.name
        if name in samples.OUTPUT_METHODS or name in knowledge.LOG_METHODS:
            self.actions.append((call, "output"))
        elif name in data.READING_METHODS and isinstance(call.func, tree.Attribute):
            self._written.append((call, call.func.value))  # It moves the file's position.
        elif name not in samples.COMPUTING_METHODS and name != "get_outputs":
            rows = rows_for(event)
            if not rows and not isinstance(event.receiver, Object):
                rows = [row for kind in _PLAIN_KINDS if (row := knowledge.method(kind, name))]
            self._add_rows(call, rows)

    def _add_rows(self, call: tree.Call, rows: list[knowledge.Row]) -> None:
        if not rows:
            self.actions.append((call, "unknown"))
        self._written += [(call, each) for each in written_operands(call, rows)]
        for row in rows:
            if row.is_random:
                self.actions.append((call, "draws"))
            elif row.effect:
                self.actions.append((call, _EFFECTS.get(row.effect, "unknown")))

    def _is_created_here(self, expression: tree.Node, seen: tuple[tree.Node, ...] = ()) -> bool:
        """Whether the code itself creates the object, and every array that it may be a view of."""
        origins = [each for each in origins_of(self._program, expression) if each not in seen]
        return all(self._creates(each, (*seen, each)) for each in origins)

    def _creates(self, node: tree.Node, seen: tuple[tree.Node, ...]) -> bool:
        """Whether `node`, an origin of a value, makes a new object inside the code."""
        if not syntax.is_within(self._code, node):
            return False
        if isinstance(node, tree.Subscript):
            return self._is_created_here(node.value, seen)
        if isinstance(outer := bindings.parent_of(node), tree.WithItem) and node is outer.target:
            return self._is_created_here(outer.value, seen)
        if not isinstance(node, tree.Call):
            is_augmented = isinstance(outer, tree.AugAssign)
            return is_augmented or not isinstance(node, tree.Name | tree.Attribute | tree.Parameter)
        if not any(map(shares_memory_with, self._program.events_at(node))):
            return True
        operation = operation_at(self._program, node)
        return bool(
            operation and operation.operand and self._is_created_here(operation.operand, seen)
        )


def _is_outer_variable(name: tree.Node, function: tree.Node) -> bool:
    binding = bindings.binding_of(name)
    if binding is None or not isinstance(function, bindings.FunctionNode):
        return False
    return not (binding.scope.node and syntax.contains(function, binding.scope.node))
