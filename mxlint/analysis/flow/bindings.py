"""Resolve the names of one file to their variables, by Python's rules of scope."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis.syntax import has_star
from mxlint.source import tree

FunctionNode = tree.FunctionDef | tree.Lambda


class LexicalScope:
    """A module (`node` is None), a function, a class body or a comprehension."""

    def __init__(self, node: tree.Node | None, parent: LexicalScope | None) -> None:
        self.node = node
        self.parent = parent
        self.bindings: dict[str, Binding] = {}
        self.declared: dict[str, str] = {}
        """Names under `global` or `nonlocal`, with that keyword."""
        is_inline = parent is not None and not isinstance(node, FunctionNode)
        self.runs_in: LexicalScope = parent.runs_in if parent and is_inline else self
        """The function or module that executes this scope's code."""


class Binding:
    """One variable, with everything that assigns it and every read of it, in source order.

    A definition is a target `Name`, a `Parameter`, a `FunctionDef`, a `ClassDef`, an import's
    `Alias` or an `except` `Clause`. The name in `x += 1` or `del x` is in both lists.
    """

    def __init__(self, name: str, scope: LexicalScope) -> None:
        self.name = name
        self.scope = scope
        self.definitions: list[tree.Node] = []
        self.references: list[tree.Name] = []
        self.is_captured = False
        """Another function reads or assigns the variable, so any call may use it."""

    @property
    def is_global(self) -> bool:
        return self.scope.node is None


class Variable(NamedTuple):
    """A variable, or a chain of attributes that starts at one, such as `self.stats.total`."""

    binding: Binding
    attributes: tuple[str, ...] = ()

    def overlaps(self, other: Variable) -> bool:
        """Whether they are the same, or one is reached through the other."""
        shared = min(len(self.attributes), len(other.attributes))
        same_start = self.attributes[:shared] == other.attributes[:shared]
        return self.binding is other.binding and same_start


class FileIndex:
    """The scopes, variables, attributes and imports of a file, and each node's parent."""

    def __init__(self, module: tree.Module) -> None:
        self.top = LexicalScope(None, None)
        self.parents: dict[tree.Node, tree.Node] = {}
        self.scopes: dict[tree.Node, LexicalScope] = {}
        """The scope in which each name, definition and attribute stands."""
        self.bindings: dict[tree.Node, Binding] = {}
        self.targets: set[tree.Node] = set()
        """The names, attributes and items that are assigned or deleted."""
        self.attributes: dict[str, list[tree.Attribute]] = defaultdict(list)
        self.unbound: dict[str, list[tree.Name]] = defaultdict(list)
        """Built-in names, and those that a star import may provide."""
        self.imports: dict[str, list[tree.Alias]] = defaultdict(list)
        """The imports, by the original name (the `a` of `import a as b`); "*" for a star."""
        self.imported: dict[str, None] = {}
        """The names that imports bind, in order."""
        self._function_scopes: dict[tree.Node | None, LexicalScope] = {None: self.top}
        self.called: set[str] = set()
        """The last name of everything that is called."""
        self._definitions: list[tuple[tree.Node, str]] = []
        self._references: list[tree.Name] = []
        for statement in module.body:
            self._visit(statement, self.top)
        self._resolve()
        self.names = {each.name for each in self.bindings.values()} | self.unbound.keys()

    def _visit(self, node: tree.Node, scope: LexicalScope) -> None:
        inner, outside = scope, []
        match node:
            case tree.Name():
                self._name(node, scope)
                return
            case tree.Attribute():
                self.scopes[node] = scope
                self.attributes[node.attr].append(node)
            case tree.Call(func=tree.Name(id=name) | tree.Attribute(attr=name)):
                self.called.add(name)
            case tree.Assign():
                self._mark_targets(node.targets)
            case tree.AugAssign() | tree.For() | tree.Generator() | tree.NamedExpr():
                self._mark_targets([node.target])
            case tree.WithItem(target=tree.Node() as target):
                self._mark_targets([target])
            case tree.Simple(kind="del"):
                self._mark_targets(node.values)
            case tree.Simple(kind="global" | "nonlocal"):
                scope.declared.update((each.text, node.kind) for each in node.values)
                return
            case tree.Alias():
                self.imports[node.name].append(node)
                name = node.asname or node.name.partition(".")[0]
                self.imported[name] = None
                self._define(node, name, scope)
            case tree.Clause():
                for name in node.names:
                    self._define(node, name, scope)
            case tree.Parameter():
                self._define(node, node.name, scope)
                scope = inner = scope.parent or scope
            case tree.FunctionDef() | tree.ClassDef():
                self._define(node, node.name, scope)
                inner = LexicalScope(node, scope)
                outside = [*node.decorators, *getattr(node, "bases", ())]
            case tree.Lambda() | tree.Comprehension():
                self.scopes[node] = scope
                inner = LexicalScope(node, scope)
        if isinstance(node, FunctionNode):
            self._function_scopes[node] = inner
        for child in node.children():
            self.parents[child] = node
            self._visit(child, scope if child in outside else self._scope_for(child, inner))

    def _scope_for(self, child: tree.Node, scope: LexicalScope) -> LexicalScope:
        """A comprehension's first iterable and its `:=` targets belong to the scope around it."""
        if not isinstance(scope.node, tree.Comprehension) or scope.parent is None:
            return scope
        if child is scope.node.generators[0].iter:
            return scope.parent
        outer = self.parents[child]
        is_walrus_target = isinstance(outer, tree.NamedExpr) and child is outer.target
        return scope.runs_in if is_walrus_target else scope

    def _mark_targets(self, targets: Iterable[tree.Node]) -> None:
        for target in targets:
            self.targets.add(target)
            if isinstance(target, tree.Collection | tree.Starred):
                self._mark_targets(target.children())

    def _name(self, node: tree.Name, scope: LexicalScope) -> None:
        self.scopes[node] = scope
        if node in self.targets:
            self._define(node, node.id, scope)
        if node not in self.targets or isinstance(self.parents[node], tree.AugAssign | tree.Simple):
            self._references.append(node)

    def _define(self, node: tree.Node, name: str, scope: LexicalScope) -> None:
        self.scopes[node] = scope
        self._definitions.append((node, name))

    def _resolve(self) -> None:
        for node, name in self._definitions:
            scope = self.scopes[node]
            if scope.declared.get(name) != "nonlocal":
                home = self.top if name in scope.declared else scope
                home.bindings.setdefault(name, Binding(name, home))
        for node, name in self._definitions:
            if binding := self._attach(node, name):
                binding.definitions.append(node)
        for node in self._references:
            if binding := self._attach(node, node.id):
                binding.references.append(node)
            else:
                self.unbound[node.id].append(node)

    def _attach(self, node: tree.Node, name: str) -> Binding | None:
        binding = self.look_up(name, self.scopes[node])
        if binding:
            self.bindings[node] = binding
            if self.scopes[node].runs_in is not binding.scope.runs_in:
                binding.is_captured = True
        return binding

    def scope_inside(self, function: FunctionNode | None) -> LexicalScope:
        return self._function_scopes[function]

    def look_up(self, name: str, start: LexicalScope) -> Binding | None:
        scope: LexicalScope | None = start
        while scope:
            if scope.declared.get(name) == "global":
                return self.top.bindings.get(name)
            is_hidden = isinstance(scope.node, tree.ClassDef) and scope is not start
            if name in scope.bindings and not is_hidden:
                return scope.bindings[name]
            scope = scope.parent
        return None


def index_of(module: tree.Module) -> FileIndex:
    found = module.answers.get(FileIndex)
    if not isinstance(found, FileIndex):
        found = module.answers[FileIndex] = FileIndex(module)
    return found


def binding_of(node: tree.Node) -> Binding | None:
    """The variable that a name or a definition stands for; None for a built-in."""
    return index_of(node.module).bindings.get(node)


def variable_of(node: tree.Node) -> Variable | None:
    """The `Variable` that `x` or `x.a.b` spells; None for any other expression."""
    if isinstance(node, tree.Attribute):
        owner = variable_of(node.value)
        return Variable(owner.binding, (*owner.attributes, node.attr)) if owner else None
    binding = binding_of(node) if isinstance(node, tree.Name) else None
    return Variable(binding) if binding else None


def mentions_of(variable: Variable) -> list[tree.Node]:
    """The expressions, read or assigned, that spell exactly this variable, in source order."""
    binding = variable.binding
    found: list[tree.Node] = list(dict.fromkeys([*binding.definitions, *binding.references]))
    for name in variable.attributes:
        outer = map(parent_of, found)
        found = [each for each in outer if isinstance(each, tree.Attribute) and each.attr == name]
    return sorted(found, key=lambda node: node.start)


def parent_of(node: tree.Node) -> tree.Node | None:
    return index_of(node.module).parents.get(node)


def enclosing(node: tree.Node) -> Iterator[tree.Node]:
    """The nodes around this one, innermost first."""
    parents = index_of(node.module).parents
    while outer := parents.get(node):
        yield outer
        node = outer


def function_of(node: tree.Node) -> FunctionNode | None:
    """The function that executes this code; None at a file's top level."""
    inner = node
    for outer in enclosing(node):
        is_default = isinstance(inner, tree.Parameter) and inner is not node
        is_outside = is_default or inner in getattr(outer, "decorators", ())
        if isinstance(outer, FunctionNode) and not is_outside:
            return outer
        inner = outer
    return None


def is_target(node: tree.Node) -> bool:
    """Whether this name, attribute or item is assigned or deleted here."""
    return node in index_of(node.module).targets


def is_overwritten(node: tree.Node) -> bool:
    """Whether this is assigned or deleted without being read: `x = 1`, but not `x += 1`."""
    return is_target(node) and not isinstance(parent_of(node), tree.AugAssign)


def is_builtin(node: tree.Node, *names: str) -> bool:
    """Whether this is one of these built-in names, and not a variable that hides it."""
    return isinstance(node, tree.Name) and node.id in names and binding_of(node) is None


def imported_name(node: tree.Node) -> str:
    """The canonical dotted name of an imported API: "numpy.zeros" for `np.zeros`. Else ""."""
    variable = variable_of(node)
    alias = variable.binding.definitions[0] if variable else None
    if variable is None or not isinstance(alias, tree.Alias):
        return ""
    start = imported_by(alias)
    return knowledge.canonical(".".join((start, *variable.attributes))) if start else ""


def imported_by(alias: tree.Alias) -> str:
    """The canonical name of what an import binds; "" for a relative import."""
    statement = parent_of(alias)
    if isinstance(statement, tree.ImportFrom):
        return "" if statement.level else knowledge.canonical(f"{statement.source}.{alias.name}")
    return knowledge.canonical(alias.name if alias.asname else alias.name.partition(".")[0])


def assigned_value(definition: tree.Node) -> tree.Node | None:
    """The expression that a target gets, as in `a = x` or `a, b = x, y`."""
    match parent_of(definition):
        case tree.Assign() | tree.NamedExpr() as assignment if is_target(definition):
            return assignment.value
        case tree.Collection() as group:
            return unpacked_item(definition, group, assigned_value(group))
    return None


def unpacked_item(
    target: tree.Node, group: tree.Collection, value: tree.Node | None
) -> tree.Node | None:
    """The item that one target of the group gets from the value: `y` for `b` in `a, b = x, y`."""
    if not isinstance(value, tree.Collection) or len(value.items) != len(group.items):
        return None
    is_spread = has_star([*group.items, *value.items])
    return None if is_spread else value.items[group.items.index(target)]


def reflection_on(binding: Binding) -> tree.Node | None:
    """A call such as `locals()` or `eval(...)` that can reach the variable without naming it."""
    index = index_of(binding.definitions[0].module)
    for name in ("eval", "exec", "execfile", "globals", "locals", "vars"):
        for use in index.unbound.get(name, ()):
            call = index.parents.get(use)
            if not isinstance(call, tree.Call) or (name == "vars" and call.args):
                continue
            is_here = index.scopes[use].runs_in is binding.scope.runs_in and name != "globals"
            if is_here or (binding.is_global and name not in ("locals", "vars")):
                return call
    return None


def call_taking(node: tree.Node) -> tree.Call | None:
    """The call that has this expression as an argument."""
    parent = parent_of(node)
    call = parent_of(parent) if isinstance(parent, tree.Argument) else None
    return call if isinstance(call, tree.Call) else None


def is_passed_to(node: tree.Node, *builtins: str) -> bool:
    call = call_taking(node)
    return call is not None and is_builtin(call.func, *builtins)


def starts_at_self(node: tree.Node) -> bool:
    """Whether the node is `self` or `self.a.b`, whatever the method calls its first parameter."""
    variable = variable_of(node)
    method = variable.binding.scope.node if variable else None
    if variable is None or not isinstance(method, tree.FunctionDef) or method.decorators:
        return False
    is_method = isinstance(parent_of(method), tree.ClassDef)
    return is_method and variable.binding.definitions == method.params[:1]


def look_up_at(name: str, place: tree.Node) -> Binding | None:
    """The variable that this name would mean in the code at this place."""
    index = index_of(place.module)
    return index.look_up(name, index.scope_inside(function_of(place)))


def is_visible_at(binding: Binding, place: tree.Node) -> bool:
    return look_up_at(binding.name, place) is binding
