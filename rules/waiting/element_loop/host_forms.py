"""What has to change if NumPy, not MXNet, holds the array that a loop picks elements from.

The search starts at one mention of the array and follows the value outwards, through indexing,
arithmetic, variables and helpers, until it is read, tested or stored.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.arrays.shapes import rank_of
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.flow.uses import unseen_caller
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Const, Items
from mxlint.knowledge.arrays import FROM_HOST, REDUCTIONS, SAME_IN_NUMPY
from mxlint.knowledge.waiting import ELEMENT_READS, NDARRAY_READS
from mxlint.source import tree

_ASSIGNMENTS = tree.Assign | tree.AugAssign
_TESTS = tree.If | tree.While | tree.Assert | tree.Generator


class Change(NamedTuple):
    kind: Literal["read", "operator", "unwrap", "index"]
    """A read to drop, an operator to take from NumPy, an `nd.array(...)` to leave out, or an
    element that serves as an index and must become an integer."""
    node: tree.Node


def is_index(node: tree.Node) -> bool:
    around = list(bindings.enclosing(node))[:2]
    return any(
        isinstance(each, tree.Subscript) and node in syntax.indices_of(each) for each in around
    )


def indexed_by(node: tree.Node) -> tree.Node | None:
    """The `i` of `node[i]`."""
    outer = bindings.parent_of(node)
    return outer.index if isinstance(outer, tree.Subscript) and outer.value is node else None


def _is_view(definition: tree.Node) -> bool:
    """Whether the variable may be assigned a view of an array, so that `+=` changes the array."""
    if isinstance(bindings.parent_of(definition), tree.AugAssign):
        return False
    value = bindings.assigned_value(definition)
    return not isinstance(value, tree.Constant | tree.BinOp | tree.UnaryOp | tree.Call)


class HostForm:
    """The code that one mention of an array leads to, and how it must change for a NumPy copy.

    Each `_follow...` method returns False if that use of the value needs an MXNet array.
    """

    def __init__(self, program: Program, start: tree.Node) -> None:
        self._program, self.start = program, start
        self.nodes = [start]
        """The expressions and targets that will hold NumPy values."""
        self.changes: list[Change] = []
        self.companions: list[tree.Node] = []
        """The operands and indices that the value meets. They must not be MXNet arrays."""
        self.definitions: list[tree.Node] = []
        """Other sources of the variables that hold the value. They must be NumPy values too."""
        self.writes: list[tree.Node] = []
        self.ends: list[tree.Node] = []
        """Where the value is finally used: reads such as `asscalar()`, tests and indices."""
        self.obstacle: tree.Node | None = None
        """Where the value goes to code that needs an MXNet array."""
        for node in self.nodes:
            if not self._follow_use(node):
                self.obstacle = bindings.parent_of(node) or node
                break

    def fits_with(self, hosts: set[tree.Node]) -> bool:
        """Whether all that the value meets becomes NumPy (`hosts`), or is no MXNet array."""
        for node in set(self.companions) - hosts:
            if any(isinstance(each, Array) for each in self._program.contents_of(node)):
                return False
        others = map(self._program.values_of, set(self.definitions) - hosts)
        return all(values and all(isinstance(e, Const) for e in values) for values in others)

    def _follow(self, node: tree.Node) -> bool:
        if node not in self.nodes:
            self.nodes.append(node)
        return True

    def _follow_use(self, node: tree.Node) -> bool:
        outer = bindings.parent_of(node)
        if isinstance(node, tree.Parameter) or bindings.is_target(node):
            return self._follow_target(node, outer)
        match outer:
            case tree.Subscript() if node is outer.value:
                self.companions += syntax.indices_of(outer)
                return self._has_no_list_index(outer) and self._follow(outer)
            case tree.Subscript() | tree.Collection(kind="tuple") if is_index(node):
                return self._follow_index(node)
            case tree.Comprehension() if node is outer.element:
                self.ends.append(node)
                return bindings.is_passed_to(outer, "any", "all")
            case (
                tree.BinOp(op="+" | "-" | "*" | "/" | "**")
                | tree.Compare(ops=["<" | "<=" | ">" | ">=" | "==" | "!="])
                | tree.UnaryOp(op="-")
            ):
                self.companions += outer.children()
                return self._follow(outer)
            case tree.For() | tree.Generator() if node is outer.iter:
                return self._follow(outer.target)
            case tree.Assign(targets=[target]) | tree.AugAssign(target=target):
                if not isinstance(target, tree.Subscript):
                    return self._follow(target)
                self.definitions.append(target)
                return True
            case tree.Attribute():
                return self._follow_attribute(outer)
            case tree.Argument() if not outer.star and not outer.keyword:
                return self._follow_argument(outer)
            case tree.Return():
                return self._follow_return(outer)
            case tree.BoolOp():
                self.ends.append(node)
                return self._follow(outer)
        self.ends.append(node)
        is_negated = isinstance(outer, tree.UnaryOp) and outer.op == "not"
        return is_negated or isinstance(outer, _TESTS) or node is getattr(outer, "test", None)

    def _has_no_list_index(self, pick: tree.Subscript) -> bool:
        """MXNet reads a list of floats or booleans as positions, and NumPy does not."""
        values = [
            each for index in syntax.indices_of(pick) for each in self._program.values_of(index)
        ]
        return not any(isinstance(each, Items) and not each.is_tuple for each in values)

    def _follow_index(self, node: tree.Node) -> bool:
        """Accept an element as an index, if it picks one element of another copied array."""
        pick = next(e for e in bindings.enclosing(node) if isinstance(e, tree.Subscript))
        self.changes.append(Change("index", node))
        self.ends.append(node)
        self.definitions.append(pick)
        has_slice = any(isinstance(each, tree.Slice) for each in syntax.walk([pick.index]))
        outer = bindings.parent_of(pick)
        # Indexing by an array keeps an axis that an `int` drops. Only a scalar read hides that.
        is_passed_on = isinstance(outer, tree.Subscript | tree.Assign) and outer.value is pick
        is_final = not is_passed_on and getattr(outer, "attr", "item") in ELEMENT_READS
        return is_final and not has_slice and not rank_of(self._program, node)

    def _follow_target(self, node: tree.Node, outer: tree.Node | None) -> bool:
        if isinstance(node, tree.Collection):
            return all(map(self._follow, node.items))
        if isinstance(outer, tree.AugAssign):
            self.companions.append(outer.value)
        if isinstance(node, tree.Subscript):
            self.writes.append(node)
            return isinstance(outer, _ASSIGNMENTS) and self._accept_stored(outer.value)
        binding = bindings.binding_of(node)
        if binding is None or bindings.reflection_on(binding):
            return False
        own = [node] if isinstance(outer, tree.AugAssign) else []
        if own and any(map(_is_view, paths.definitions_reaching(node))):
            return False
        for reference in (*own, *paths.references_reached(node)):
            self.definitions += paths.definitions_reaching(reference)
            self._follow(reference)
        return True

    def _accept_stored(self, value: tree.Node) -> bool:
        events = self._program.events_at(value)
        if isinstance(value, tree.Call) and events and all(e.called in FROM_HOST for e in events):
            if not value.args or value.args[0].keyword or value.args[0].star:
                return False
            self.changes.append(Change("unwrap", value))
            self.companions = [each for each in self.companions if each is not value]
            value = value.args[0].value
        self.companions.append(value)
        return True

    def _follow_attribute(self, attribute: tree.Attribute) -> bool:
        call = bindings.parent_of(attribute)
        if not isinstance(call, tree.Call):
            is_element = rank_of(self._program, attribute.value) == 0
            return attribute.attr == "size" or (attribute.attr == "shape" and not is_element)
        if attribute.attr in NDARRAY_READS | knowledge.NUMPY_STYLE_SYNCS:
            self.ends.append(call)
            self.changes += [Change("read", call)] if attribute.attr in NDARRAY_READS else []
            return True
        is_plain = all(each.keyword == "axis" for each in call.args)
        return attribute.attr in REDUCTIONS and is_plain and self._follow(call)

    def _follow_argument(self, argument: tree.Argument) -> bool:
        call = bindings.parent_of(argument)
        if not isinstance(call, tree.Call):
            return False
        func, position = call.func, call.args.index(argument)
        if bindings.is_builtin(func, "int", "float", "bool", "len"):
            self.ends += [] if bindings.is_builtin(func, "len") else [call]
            return True
        if bindings.is_builtin(func, "zip", "enumerate"):
            is_zip, loop = bindings.is_builtin(func, "zip"), bindings.parent_of(call)
            target = loop.target if isinstance(loop, tree.For | tree.Generator) else None
            targets = target.items if isinstance(target, tree.Collection) else []
            is_unpacked = len(targets) == (len(call.args) if is_zip else 2)
            return is_unpacked and self._follow(targets[position if is_zip else 1])
        if self._program.calls_at(call):
            return self._follow_into_helper(argument, call)
        names = {each.name for each in self._program.events_at(call) if each.kind == "call"}
        is_operator = bool(names) and all(
            each.startswith(("mxnet.nd.", "mxnet.np.")) and each.split(".", 2)[2] in SAME_IN_NUMPY
            for each in names
        )
        if not is_operator and not bindings.is_builtin(func, "abs", "max", "min"):
            return False
        self.changes += [Change("operator", call)] if is_operator else []
        self.ends += [] if is_operator or bindings.is_builtin(func, "abs") else [call]
        self.companions += (each.value for each in call.args)
        return all(each.keyword in (None, "axis") for each in call.args) and self._follow(call)

    def _follow_into_helper(self, argument: tree.Argument, call: tree.Call) -> bool:
        """Follow an argument into a helper of this file. All its callers must pass NumPy values."""
        followed, *others = self._program.calls_at(call)
        function = followed.function.node
        parameters = parameters_for(argument, call, followed)
        is_sole = len(parameters) == 1 and all(e.function.node is function for e in others)
        if not is_sole or function.module is not call.module or self._program.events_at(call):
            return False
        for caller in self._program.calls_of(function):
            site, same = caller.node, []
            if isinstance(site, tree.Call):
                same = [e.value for e in site.args if parameters_for(e, site, caller) == parameters]
            self.definitions += same or [site]
        return not unseen_caller(self._program, function) and self._follow(parameters[0])

    def _follow_return(self, statement: tree.Return) -> bool:
        function = bindings.function_of(statement)
        if not isinstance(function, tree.FunctionDef) or syntax.contains(function, self.start):
            return False
        self.definitions += [each.value for each in syntax.returns_in(function.body) if each.value]
        return all(self._follow(each.node) for each in self._program.calls_of(function))
