"""Look names up, through imports, and run a project's modules when they are first needed."""

from __future__ import annotations

import builtins

from mxlint import knowledge
from mxlint.analysis.events import Activation
from mxlint.analysis.flow.bindings import index_of
from mxlint.analysis.interpreter.machine import Machine
from mxlint.analysis.interpreter.scopes import Imported, Namespace
from mxlint.analysis.values import UNKNOWN, Api, Const, Either, Value, join, named
from mxlint.source import tree

_BUILTINS = frozenset(dir(builtins)) | {"xrange"}
_LONGEST_IMPORT_CHAIN = 40


def look_up(machine: Machine, name: str) -> Value:
    home = machine.scope.home_of(name)
    if home is not None:
        value = home.names[name]
        return resolved(machine, value) if type(value) in (Imported, Either) else value
    module = machine.scope.module
    if name == "__name__":
        return Const("__main__" if module.path == machine.entry.path else "")
    if name in _BUILTINS:
        return named(f"builtins.{name}")
    return _starred(machine, module, name, set()) or UNKNOWN


def assign_name(machine: Machine, name: str, value: Value) -> None:
    scope = machine.scope
    home = scope.outer.get(name) if scope.outer else None
    if home is None:
        scope.assign(name, value)
    elif machine.frame.branch is None or name not in home.names:
        home.assign(name, value)
    else:
        home.assign(name, join([home.names[name], value]))


def resolved(machine: Machine, value: Value) -> Value:
    if isinstance(value, Imported):
        if value.value is None:
            value.value = UNKNOWN  # what an import cycle sees
            value.value = _import(machine, value)
        return value.value
    if isinstance(value, Either) and (imports := value.each(Imported)):
        found = [resolved(machine, option) for option in value.options()]
        # `try: import mxnet` with a fallback of None, or the same import spelt two ways
        known = [each for each in found if not (isinstance(each, Const) and each.value is None)]
        return join(known) if imports and known else UNKNOWN
    return value


def member(machine: Machine, module: Namespace, name: str) -> Value:
    _start(machine, module)
    own = module.scope.names.get(name)
    found = resolved(machine, own) if own else UNKNOWN
    if found is not UNKNOWN:
        return found
    path = machine.project.submodule(module.path, name)
    if path is not None:
        return _namespace(machine, path)
    return (None if own else _starred(machine, module, name, set())) or UNKNOWN


def _import(machine: Machine, imported: Imported) -> Value:
    is_library = not imported.level and imported.source.partition(".")[0] in knowledge.LIBRARIES
    # Even their own source trees use the model zoos through the facts in api.py.
    path = (
        None
        if is_library
        else machine.project.resolve(imported.importer, imported.source, imported.level)
    )
    if path is not None:
        module = _namespace(machine, path)
        return member(machine, module, imported.name) if imported.name else module
    if imported.level:
        return UNKNOWN
    return named(f"{imported.source}.{imported.name}" if imported.name else imported.source)


def _namespace(machine: Machine, path: str) -> Namespace:
    if path not in machine.namespaces:
        machine.namespaces[path] = Namespace(path)
    return machine.namespaces[path]


def _starred(machine: Machine, module: Namespace, name: str, seen: set[Value]) -> Value | None:
    for star in reversed(module.stars):
        source = resolved(machine, star)
        if isinstance(source, Api) and knowledge.exports(source.name, name):
            return named(f"{source.name}.{name}")
        if (
            isinstance(source, Namespace)
            and source not in seen
            and _may_have(machine, source, name)
        ):
            seen.add(source)
            _start(machine, source)
            if name in source.scope.names:
                return resolved(machine, source.scope.names[name])
            if found := _starred(machine, source, name, seen):
                return found
    return None


def _may_have(machine: Machine, module: Namespace, name: str) -> bool:
    source = machine.project.load(module.path)
    if source is None:
        return False
    index = index_of(source)
    return name in index.top.bindings or "*" in index.imports


def _start(machine: Machine, module: Namespace) -> None:
    if module.has_started or len(machine.stack) > _LONGEST_IMPORT_CHAIN:
        return
    module.has_started = True
    source = machine.project.load(module.path)
    if source is not None:
        machine.modules.append(source)
        run_top_level(machine, module, source)


def run_top_level(machine: Machine, module: Namespace, source: tree.Module) -> None:
    module.has_started = True
    scope, frame = machine.scope, machine.frame
    top = machine.push(Activation(None, tree.Node(source, 0, 0), "module"))
    machine.scope = module.scope
    machine.stack.append(top.node)
    machine.run(source.body)
    machine.stack.pop()
    top.end = len(machine.events)
    machine.scope, machine.frame = scope, frame
