"""Rewrite an expression from inside a helper, so that it can be evaluated at the helper's call."""

from __future__ import annotations

from collections.abc import Container

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.interpreter.scopes import Namespace
from mxlint.analysis.program import Program
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan
from mxlint.codemods.splicing import operand, spliced
from mxlint.source import tree

_DEEPEST_SUBSTITUTION = 8


class OutsideTerms:
    """Rewrites expressions from the setup's `code` so that they are valid just before `place`."""

    def __init__(
        self, plan: Plan, program: Program, code: Container[tree.Node], place: tree.Node
    ) -> None:
        self._plan, self._program, self._code, self._place = plan, program, code, place
        self._index = bindings.index_of(place.module)

    def text(self, node: tree.Node, depth: int = 0) -> str | None:
        """The node's code at `place`, with arguments for parameters; None if that fails."""
        parts: dict[tree.Node, str] = {}
        for each in syntax.walk([node]):
            if isinstance(each, tree.Comprehension | tree.Lambda) or depth > _DEEPEST_SUBSTITUTION:
                return None
            if isinstance(each, tree.Name):
                text = self._name(each, depth, is_alone=each is node)
                is_in_text = any(isinstance(e, tree.FString) for e in bindings.enclosing(each))
                if text is None or (is_in_text and not set(text).isdisjoint("'\"")):
                    return None
                parts[each] = text
        return spliced(node, parts) if edits.is_one_line(node) else f"({spliced(node, parts)})"

    def _name(self, name: tree.Name, depth: int, *, is_alone: bool) -> str | None:
        binding = bindings.binding_of(name)
        definitions = paths.definitions_reaching(name)
        is_assigned_inside = any(each in self._code for each in definitions)
        if binding is bindings.look_up_at(name.id, self._place) and not is_assigned_inside:
            return name.id
        if binding is None or len(definitions) != 1:
            return None
        if binding.is_global and not is_assigned_inside:
            return self._foreign_global(name)
        [definition] = definitions
        if isinstance(definition, tree.Parameter):
            value = self._argument_for(definition)
        else:
            value = bindings.assigned_value(definition)
        text = self.text(value, depth + 1) if value else None
        if value is None or text is None or is_alone or isinstance(value, tree.Constant):
            return text
        return operand(value, text)

    def _argument_for(self, parameter: tree.Parameter) -> tree.Node | None:
        function = bindings.parent_of(parameter)
        calls = self._program.calls_of(function) if function else []
        own = {each.node: each for each in calls if each.node in self._code}
        if len(own) != 1 or parameter.kind in ("*", "**"):
            return None
        [(call, followed)] = own.items()
        if not isinstance(call, tree.Call) or any(each.star for each in call.args):
            return None
        given = [e.value for e in call.args if parameter in parameters_for(e, call, followed)]
        is_receiver = followed.function.owner and parameter is followed.function.node.params[0]
        if is_receiver and not given:
            is_method = isinstance(call.func, tree.Attribute) and not self._program.events_at(call)
            return getattr(call.func, "value", None) if is_method else None
        return given[0] if given else parameter.default

    def _foreign_global(self, name: tree.Name) -> str | None:
        """Code for a global of the helper's file, through the import that brings in the helper."""
        if dotted := bindings.imported_name(name):
            is_project = any(isinstance(e, Namespace) for e in self._program.values_of(name))
            is_module = "." not in dotted or dotted.startswith(("os.", "mxnet."))
            return self._plan.spell(self._place, dotted) if is_module and not is_project else None
        for call in (e for e in syntax.walk([self._place]) if isinstance(e, tree.Call)):
            followed = self._program.calls_at(call)
            if not followed or any(e.function.node.module is not name.module for e in followed):
                continue
            if isinstance(call.func, tree.Attribute):
                owners = self._program.values_of(call.func.value)
                if all(isinstance(e, Namespace) and e.path == name.module.path for e in owners):
                    return f"{call.func.value.text}.{name.id}"
            elif callee := bindings.binding_of(call.func):
                return self._imported_beside(name, callee.definitions)
        return None

    def _imported_beside(self, name: tree.Name, definitions: list[tree.Node]) -> str | None:
        """Add the global to the helper's `from ... import`, unless the global is reassigned."""
        binding, alias = bindings.binding_of(name), definitions[0]
        statement = bindings.parent_of(alias)
        if not (binding and isinstance(statement, tree.ImportFrom) and len(definitions) == 1):
            return None
        stem = name.module.path.replace("\\", "/").removesuffix(".py").rpartition("/")[2]
        is_home = statement.source.rpartition(".")[2] == stem
        is_fixed = len(binding.definitions) == 1 and not self._program.find("store", name.id)
        definition = binding.definitions[0]
        is_there = paths.is_unconditional(definition) and not bindings.function_of(definition)
        if not (is_home and is_fixed and is_there):
            return None
        if any(each.text == name.id for each in statement.names):
            return name.id
        if name.id in self._index.names:
            return None
        self._plan.add(edits.insert(alias.module, alias.end, f", {name.id}"))
        return name.id
