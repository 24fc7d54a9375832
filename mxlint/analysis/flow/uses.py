"""Follow a value from an expression to everything that the program does with it.

The search goes through variables, attributes, containers, arguments and results. It reads the
source, so it also covers code that the abstract run skipped; the run only tells it what each call
means. Wherever it cannot go on, it reports an "unknown" use, so that the list is always complete.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from mxlint.analysis.decorators import exposes_values
from mxlint.analysis.events import Event, ProjectCall
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.attributes import attributes_named, attributes_of
from mxlint.analysis.flow.bindings import FunctionNode, binding_of, index_of, parent_of
from mxlint.analysis.flow.callees import (
    has_known_receiver,
    is_library_call,
    only_shows,
    parameters_for,
)
from mxlint.analysis.interpreter.scopes import Namespace
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.syntax import has_star
from mxlint.analysis.values import Block, Const, Function, Items, Object, Table, Value
from mxlint.knowledge.calls import ADD_ELEMENT, KEEP_ELEMENTS
from mxlint.source import tree

UseKind: TypeAlias = Literal[
    "call",  # it is called; site: the call
    "method",  # one of its methods is called; site: the call
    "attribute",  # one of its attributes is read; site: the attribute
    "store",  # one of its attributes is assigned or deleted; site: the attribute
    "index",  # an item or slice of it is read; site: the subscript
    "set-item",  # an item or slice of it is assigned or deleted; site: the subscript
    "iterate",  # a loop goes over it, or it is unpacked; site: the target that gets its elements
    "argument",  # a library gets it; name: the library's function or method; site: the call
    "input",  # a block, Module or executor runs on it; site: the call
    "child",  # it becomes an attribute of a block; site: the attribute
    "operand",  # it is an operand of an operator, or an index; site: the operation
    "augment",  # it is the target of `+=` and the like; site: the statement
    "test",  # its truth is tested
    "identity",  # it is compared with `is`
    "format",  # it is turned into text
    "unknown",  # it goes where the analysis cannot follow
]


class Use(NamedTuple):
    kind: UseKind
    node: tree.Node
    """The expression that has the value here."""
    site: tree.Node
    name: str = ""
    is_held: bool = False
    """`node` is not the value itself, but a container or an object that holds it."""


class _Field(NamedTuple):
    name: str


_Key: TypeAlias = int | str | _Field | None
"""A position in a tuple, a dictionary's key or an attribute. None is any element."""
_Path: TypeAlias = tuple[_Key, ...]
"""Where the followed value is inside an expression's value: `x` is at `(1,)` in `(y, x)`."""
_DEEPEST_PATH = 5
_ADDS_ARGUMENT = ADD_ELEMENT | {"setdefault"}
_PASSIVE_KINDS = ("block", "options")
"""Kinds of library objects that never touch the attributes that a program gives them."""


def uses_of(program: Program, expression: tree.Node) -> list[Use]:
    """All uses of the object that an expression gives, or that a definition or target gets."""
    known = _known_uses(program)
    if expression not in known:
        # The placeholder ends the recursion when a search needs its own result.
        known[expression] = []
        known[expression] = _Search(program).run(expression, ())
    return known[expression]


def uses_of_elements(program: Program, expression: tree.Node, *keys: int | None) -> list[Use]:
    """All uses of what an expression holds: any element, or with keys, `expression[k1][k2]`."""
    return _Search(program).run(expression, keys or (None,))


@once_per_program
def _known_uses(program: Program) -> dict[tree.Node, list[Use]]:
    return {}


def unseen_caller(program: Program, function: FunctionNode) -> tree.Node | None:
    """Code through which the function may be called without the analysis following that call."""
    calls = program.calls_of(function)
    if any(exposes_values(call.function) for call in calls):
        return function
    for use in _references_to(program, function):
        user = bindings.function_of(use.site)
        if user and is_dead(program, user):
            continue
        is_call = use.kind == "call" and program.calls_at(use.site)
        if not is_call and use.kind not in ("attribute", "test", "identity", "format", "operand"):
            return use.site
    return function if all(call.is_made_up for call in calls) else None


def is_dead(program: Program, function: FunctionNode) -> bool:
    """Whether the function is in an imported file, and no code that this program runs names it."""
    if function.module is program.entry or program.calls_of(function):
        return False
    if isinstance(function, tree.Lambda) or function.decorators or function.name.startswith("__"):
        outer = bindings.function_of(function)
        return outer is not None and is_dead(program, outer)
    users = (bindings.function_of(use.node) for use in _references_to(program, function))
    return all(user and not program.calls_of(user) for user in users)


def _references_to(program: Program, function: FunctionNode) -> list[Use]:
    """The uses of the function as a value. For a method, calls that the run saw are left out."""
    scope = index_of(function.module).scopes[function]
    if isinstance(function, tree.Lambda) or not isinstance(scope.node, tree.ClassDef):
        return uses_of(program, function)
    if function.name.startswith("__"):
        return []
    called = {call.node for call in program.calls_of(function)}
    owners = _method_owners(program).get(parent_of(function), [])
    return [
        use
        for node in attributes_of(program, function.name, owners)
        if called.isdisjoint((node, parent_of(node)))
        for use in uses_of(program, node)
    ]


@once_per_program
def _method_owners(program: Program) -> dict[tree.Node | None, list[Value]]:
    """For each class statement: the class, its subclasses, and the instances of all of them."""
    classes = [(cls, cls) for cls in program.classes]
    instances = [(instance.cls, instance) for instance in program.objects if instance.cls]
    owners = (*classes, *instances)
    return grouped((base.node, owner) for cls, owner in owners for base in cls.lineage)


class _Search:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._uses: dict[Use, None] = {}
        self._pending: list[tuple[tree.Node, _Path]] = []
        self._seen: set[tuple[tree.Node, _Path]] = set()

    def run(self, start: tree.Node, path: _Path) -> list[Use]:
        is_definition = isinstance(start, tree.Parameter | tree.FunctionDef | tree.ClassDef)
        if is_definition or bindings.is_target(start):
            self._assign(start, path)
        else:
            self._flow(start, path)
        for node, inner in self._pending:
            self._step(node, inner)
        return list(self._uses)

    def _flow(self, node: tree.Node, path: _Path) -> None:
        """Queue an expression that has the followed value at `path`."""
        if len(path) > _DEEPEST_PATH:
            self._use("unknown", node, node, path=path)
        elif (node, path) not in self._seen:
            self._seen.add((node, path))
            self._pending.append((node, path))

    def _use(
        self, kind: UseKind, node: tree.Node, site: tree.Node, name: str = "", path: _Path = ()
    ) -> None:
        if not path or kind not in ("test", "identity"):
            self._uses[Use(kind, node, site, name, bool(path))] = None

    def _step(self, node: tree.Node, path: _Path) -> None:
        """Record or follow what the code directly around the node does with its value."""
        outer = parent_of(node)
        match outer:
            case tree.Expr() if node.module.is_notebook and paths.cell_of(outer)[-1] is outer:
                self._use("format", node, outer, path=path)
            case tree.Expr() | tree.Simple(kind="del"):
                pass
            case tree.Assign():
                for target in outer.targets:
                    self._assign(target, path)
            case tree.NamedExpr():
                self._assign(outer.target, path)
                self._flow(outer, path)
            case tree.Parameter():
                self._assign(outer, path)
            case tree.AugAssign():
                self._augment(node, outer, path)
            case tree.Return() | tree.Lambda():
                self._return(node, path)
            case tree.Yield(is_from=False):
                self._return(node, (None, *path))
            case tree.Collection():
                is_fixed = outer.kind == "tuple" and not has_star(outer.items)
                self._flow(outer, (outer.items.index(node) if is_fixed else None, *path))
            case tree.Pair() if node is outer.value and (whole := parent_of(outer)):
                self._flow(whole, (_key_of(outer.key), *path) if outer.key else path)
            case tree.Comprehension():
                self._flow(outer, (None, *path))
            case tree.IfExp() if node is not outer.test:
                self._flow(outer, path)
            case tree.BoolOp():
                self._use("test", node, outer, path=path)
                self._flow(outer, path)
            case tree.For() | tree.Generator() if node is outer.iter:
                self._iterate(node, outer.target, path)
            case tree.If() | tree.While() | tree.IfExp() | tree.Assert() | tree.Generator():
                self._use("test", node, node, path=path)
            case tree.UnaryOp(op="not"):
                self._use("test", node, outer, path=path)
            case tree.Compare() if all(op in ("is", "is not") for op in outer.ops):
                self._use("identity", node, outer, path=path)
            case tree.Compare(ops=["in" | "not in"]) if path and self._is_searched(node, outer):
                pass
            case tree.Formatted() | tree.BinOp(left=tree.Constant(value=str()), op="%"):
                self._use("format", node, outer, path=path)
            case tree.BinOp(op="+" | "*") if path and not isinstance(path[0], _Field):
                self._flow(outer, (None, *path[1:]))
            case tree.BinOp() | tree.Compare() | tree.UnaryOp() | tree.Slice():
                self._use("operand", node, outer, path=path)
            case tree.Subscript():
                self._subscript(node, outer, path)
            case tree.Attribute():
                self._attribute(node, outer, path)
            case tree.Call() if not path:
                self._use("call", node, outer)
            case tree.Call() if self._program.calls_at(outer):
                pass
            case tree.Argument() if isinstance(call := parent_of(outer), tree.Call):
                self._argument(outer, call, path)
            case _:
                self._use("unknown", node, outer or node, path=path)

    def _is_searched(self, node: tree.Node, test: tree.Compare) -> bool:
        """Whether the node is the dictionary `d` in `key in d`, which reads none of its values."""
        values = self._holders(node)
        is_table = bool(values) and all(isinstance(each, Table) for each in values)
        return is_table and node is not test.left

    def _assign(self, target: tree.Node, path: _Path) -> None:
        match target:
            case tree.Collection() if not path or isinstance(path[0], _Field):
                self._iterate(bindings.assigned_value(target) or target, target, path)
            case tree.Collection():
                is_fixed = not has_star(target.items)
                for position, inner in enumerate(target.items):
                    if not is_fixed or path[0] in (None, position):
                        self._assign(inner, path[1:])
            case tree.Starred():
                self._assign(target.value, (None, *path))
            case tree.Attribute():
                self._store(target, path)
            case tree.Subscript():
                self._put_into(target.value, (_key_of(target.index), *path), target)
            case _:
                self._define(target, path)

    def _define(self, definition: tree.Node, path: _Path) -> None:
        binding = binding_of(definition)
        if binding is None:
            return
        for reference in paths.references_reached(definition):
            self._flow(reference, path)
        if call := bindings.reflection_on(binding):
            self._use("unknown", call, call, path=path)
        if isinstance(owner := binding.scope.node, tree.ClassDef):
            # Dataclasses and their kin make methods, such as `__repr__`, that read every field.
            bases = (bindings.imported_name(each.value) for each in owner.bases)
            is_record = owner.decorators or "typing.NamedTuple" in bases
            if is_record and isinstance(definition, tree.Name):
                self._use("unknown", definition, definition, path=path)
            for node in attributes_named(self._program, binding.name):
                self._load(node, path)
        elif binding.is_global:
            self._export(binding.name, definition.module, path)

    def _export(self, name: str, home: tree.Module, path: _Path) -> None:
        """Follow a global of `home` into the files that import it or read it as `module.name`."""
        for module in self._program.modules:
            if module is home or name not in module.text:
                continue
            index = index_of(module)
            for alias in index.imports.get(name, ()):
                is_from_import = isinstance(parent_of(alias), tree.ImportFrom)
                if is_from_import and (alias, path) not in self._seen:
                    self._seen.add((alias, path))
                    self._define(alias, path)
            for starred in index.unbound.get(name, ()) if "*" in index.imports else ():
                self._flow(starred, path)
            for node in index.attributes.get(name, ()):
                owners = self._program.values_of(node.value)
                if not owners or any(isinstance(each, Namespace) for each in owners):
                    self._load(node, path)

    def _load(self, node: tree.Attribute, path: _Path) -> None:
        if not bindings.is_overwritten(node):
            self._flow(node, path)

    def _store(self, target: tree.Attribute, path: _Path) -> None:
        """Follow the value from `owner.name = value` to each read of that attribute."""
        owners = self._holders(target.value)
        objects = [owner for owner in owners if isinstance(owner, Object)]
        instances = [owner for owner in objects if owner.cls or owner.kind in _PASSIVE_KINDS]
        classes = [owner.cls for owner in instances if owner.cls]
        setters = (cls.find(name) for cls in classes for name in (target.attr, "__setattr__"))
        is_intercepted = any(isinstance(setter, Function) for setter in setters)
        if not instances or len(instances) < len(owners) or is_intercepted:
            self._use("unknown", target, target, path=path)
        # Reads on unknown owners are left out: following each owner, below, finds the right ones.
        for node in attributes_of(self._program, target.attr, instances, with_unknown=False):
            self._load(node, path)
        for owner in instances:
            if isinstance(owner, Block):
                self._use("child", target, target, target.attr, path)
            else:
                for holder in self._program.expressions_of(owner):
                    self._flow(holder, (_Field(target.attr), *path))

    def _holders(self, expression: tree.Node) -> list[Value]:
        return [
            value for value in self._program.values_of(expression) if not isinstance(value, Const)
        ]

    def _put_into(self, container: tree.Node, path: _Path, site: tree.Node) -> None:
        """Follow a value that is put into `container`, through each expression for that object."""
        values = self._holders(container)
        if not values or not all(isinstance(each, Items | Table) for each in values):
            self._use("unknown", container, site, path=path)
            return
        for value in values:
            for node in self._program.expressions_of(value):
                self._flow(node, path)

    def _augment(self, node: tree.Node, statement: tree.AugAssign, path: _Path) -> None:
        if node is statement.target:
            if not path:
                self._use("augment", node, statement, statement.op)
            self._assign(node, path)
        elif path:
            self._put_into(statement.target, (None, *path[1:]), statement)
        else:
            self._use("operand", node, statement)

    def _iterate(self, node: tree.Node, target: tree.Node, path: _Path) -> None:
        if not path:
            self._use("iterate", node, target)
        elif isinstance(path[0], _Field):
            self._use("unknown", node, node, path=path)
        else:
            self._assign(target, path[1:])

    def _return(self, node: tree.Node, path: _Path) -> None:
        function = bindings.function_of(node)
        if function is None or is_dead(self._program, function):
            return
        if caller := unseen_caller(self._program, function):
            self._use("unknown", node, caller, path=path)
        for call in self._program.calls_of(function):
            if call.is_made_up:
                continue
            if any(map(is_library_call, self._program.events_at(call.node))):
                self._use("unknown", node, call.node, path=path)
            else:
                self._flow(call.node, path)

    def _subscript(self, node: tree.Node, outer: tree.Subscript, path: _Path) -> None:
        if node is outer.index:
            self._use("operand", node, outer, path=path)
        elif not path:
            self._use("set-item" if bindings.is_target(outer) else "index", node, outer)
        elif isinstance(path[0], _Field):
            if not self._program.calls_at(outer):
                self._use("unknown", node, outer, path=path)
        elif bindings.is_overwritten(outer):
            pass
        elif isinstance(outer.index, tree.Slice):
            self._flow(outer, (None, *path[1:]))
        elif None in (path[0], key := _key_of(outer.index)) or path[0] == key:
            self._flow(outer, path[1:])

    def _attribute(self, node: tree.Node, outer: tree.Attribute, path: _Path) -> None:
        call = parent_of(outer)
        call = call if isinstance(call, tree.Call) else None
        if not path and call:
            self._use("method", node, call, outer.attr)
        elif not path:
            kind: UseKind = "store" if bindings.is_target(outer) else "attribute"
            self._use(kind, node, outer, outer.attr)
        elif isinstance(path[0], _Field):
            is_foreign = call is not None and self._is_inherited(call)
            if outer.attr == path[0].name:
                self._load(outer, path[1:])
            elif outer.attr == "__dict__" or is_foreign:
                self._use("unknown", node, outer, path=path)
        elif call:
            self._container_method(node, call, outer.attr, path)
        else:
            self._use("unknown", node, outer, path=path)

    def _is_inherited(self, call: tree.Call) -> bool:
        """Whether the call runs a method from a library's base class, which may read any field."""
        events = self._program.events_at(call)
        return any(each.kind == "method" and each.name != "__init__" for each in events)

    def _container_method(self, node: tree.Node, call: tree.Call, name: str, path: _Path) -> None:
        match name:
            case "get" | "pop" | "popleft" | "setdefault":
                self._flow(call, path[1:])
            case "values" | "copy":
                self._flow(call, (None, *path[1:]))
            case "items":
                self._flow(call, (None, 1, *path[1:]))
            case "keys" | "clear" | "reverse" | "extend" | "update":
                pass
            case _ if name not in _ADDS_ARGUMENT:
                self._use("unknown", node, call, path=path)

    def _argument(self, argument: tree.Argument, call: tree.Call, path: _Path) -> None:
        node, program = argument.value, self._program
        if bindings.is_builtin(call.func, "super"):
            if argument is not call.args[0]:
                self._flow(call, path)
            return
        if argument.star and not path:
            self._use("unknown", node, call)
            return
        passed = path[1:] if argument.star else path
        followed, events = program.calls_at(call), program.events_at(call)
        libraries = [each for each in events if is_library_call(each)]
        for each in followed if not libraries else ():
            self._pass(argument, call, each, passed)
        if any(each.kind == "run" and isinstance(each.receiver, Object) for each in events):
            self._use("input", node, call, path=passed)
        elif not followed and not libraries:
            self._use("unknown", node, call, path=passed)
        for event in libraries:
            if only_shows(event):
                self._use("format", node, call, path=passed)
            elif not self._passes_through(argument, call, event, passed):
                is_known = event.name and has_known_receiver(event)
                self._use("argument" if is_known else "unknown", node, call, event.name, passed)

    def _pass(
        self, argument: tree.Argument, call: tree.Call, followed: ProjectCall, path: _Path
    ) -> None:
        if exposes_values(followed.function):
            self._use("unknown", argument.value, call, path=path)
        for parameter in parameters_for(argument, call, followed):
            self._define(parameter, (None, *path) if parameter.kind in ("*", "**") else path)

    def _passes_through(
        self, argument: tree.Argument, call: tree.Call, event: Event, path: _Path
    ) -> bool:
        """Follow a call that only passes the value on, such as `zip`. False for other calls."""
        name, holds_elements = event.name, bool(path) and not isinstance(path[0], _Field)
        if isinstance(event.receiver, Items | Table) and isinstance(call.func, tree.Attribute):
            if name in _ADDS_ARGUMENT or (name == "update" and argument.keyword):
                self._put_into(call.func.value, (None, *path), call)
            elif name in ("extend", "update") and holds_elements:
                self._put_into(call.func.value, (None, *path[1:]), call)
            else:
                return False
        elif name == "builtins.dict" and argument.keyword:
            self._flow(call, (argument.keyword, *path))
        elif path and name in ("builtins.len", "builtins.isinstance"):
            pass
        elif not holds_elements or argument.star:
            return False
        elif name in KEEP_ELEMENTS:
            self._flow(call, (None, *path[1:]))
        elif name == "builtins.enumerate":
            self._flow(call, (None, 1, *path[1:]))
        elif name == "builtins.zip":
            self._flow(call, (None, call.args.index(argument), *path[1:]))
        elif name == "builtins.next":
            self._flow(call, path[1:])
        else:
            return False
        return True


def _key_of(index: tree.Node | None) -> _Key:
    is_key = isinstance(index, tree.Constant) and type(index.value) in (int, str)
    return getattr(index, "value", None) if is_key else None
