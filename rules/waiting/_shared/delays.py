"""What may go wrong when a loop waits less often, or updates its result only after its end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import is_from_run
from mxlint.analysis.flow import aliases, bindings, order, paths
from mxlint.analysis.flow.attributes import attributes_named
from mxlint.analysis.flow.handlers import handler_around, handlers_around
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loaders.datasets import workers_of
from mxlint.analysis.loops.iterations import runs_of
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array, constant, may_be_on
from mxlint.source import tree


@once_per_program
def hazards_of_running_ahead(program: Program) -> list[Hazard]:
    """Up to two hazards of state that the engine does not track, and that the waits protect."""
    found = [
        Hazard(call.node, "unseen", "this operator shares no state with the loop")
        for call in program.find("call", "mxnet.nd.Custom", "mxnet.sym.Custom")[:1]
    ]
    for call in (*program.find("call"), *program.find("method")):
        if call.short_name in knowledge.SHARES_HOST_MEMORY:
            text = "shares no memory that Python changes while queued work still reads it"
            found.append(hazard(call, "doubt", text))
    # A static graph does not declare that it writes BatchNorm's statistics.
    layers = (knowledge.layer(block.api) for block in program.blocks if not block.cls)
    if any(each is None or each.has_running_statistics for each in layers):
        text = "BatchNorm's statistics are read only after a `waitall()`"
        for call in program.find("method", "hybridize"):
            if may_be_on(call.args.get(None, "static_shape")):
                found.append(Hazard(call.node, "doubt", text))
    return found[:2]


@once_per_program
def hazards_of_a_new_wait(program: Program) -> list[Hazard]:
    """An operator's error is raised at the next wait, so a new wait may bypass a handler."""
    for sync in program.find("sync"):
        handlers = handlers_around(sync.node, sync.frame)
        if handler := next(filter(_may_catch_engine_errors, handlers), None):
            return [Hazard(handler, "doubt", "no error of an MXNet operator is caught here")]
    return []


def _may_catch_engine_errors(handler: tree.Node) -> bool:
    if not isinstance(handler, tree.Try):
        return True
    caught = [each.test for each in handler.handlers]
    classes = [e for each in caught for e in getattr(each, "items", [each])]
    return not all(e and bindings.is_builtin(e, *knowledge.NEVER_FROM_OPERATORS) for e in classes)


def hazards_of_keeping(program: Program, array: tree.Node) -> Iterator[Hazard]:
    """Why keeping the array in a list may fail: a worker's batch holds a file descriptor."""
    bases = aliases.bases_of(program.values_of(array))
    if all(map(is_from_run, bases)):
        return
    counts = map(workers_of, program.of_kind("loader"))
    has_workers = any(each is not None and constant(each) != 0 for each in counts)
    if has_workers or not all(each.origin or isinstance(each, Array) for each in bases):
        yield hazard(array, "doubt", "is not in a loader's shared memory")


def may_end(loop: tree.For | tree.While) -> bool:
    return isinstance(loop, tree.For) or not paths.is_endless(loop) or any(paths.jumps_of(loop))


def delay_hazards(
    program: Program,
    loop: tree.For | tree.While,
    result: tree.Node,
    moved: Sequence[tree.Node],
    *,
    in_place: bool = False,
) -> Iterator[Hazard]:
    """The hazards of running the `moved` statements, which update `result`, after the loop.

    `in_place` says that they change the object itself, so that its aliases count too.
    """
    name, variable = quoted(result), bindings.variable_of(result)
    if variable is None:
        yield hazard(result, "breaks", "is not a variable")
        return
    binding = variable.binding
    seen, doubts = _observers(program, result, variable, in_place)
    seen = [each for each in seen if not syntax.is_within(moved, each)]
    yield from doubts
    yield from _hazards_of_leaving_handlers(program, loop, moved)
    for node in seen:
        during = {order.runs_during(program, node, each) for each in runs_of(program, loop)}
        is_start = syntax.contains(getattr(loop, "iter", loop.body[0]), node) and not in_place
        if True in during or (syntax.contains(loop, node) and not is_start):
            yield Hazard(node, "silent", f"{name} is used here before the loop has ended")
        elif None in during:
            yield hazard(node, "doubt", "does not run during the loop")
    is_own = not variable.attributes and binding.scope.node is bindings.function_of(loop)
    has_one_name = all(bindings.binding_of(each) is binding for each in seen)
    is_private = is_own and not (binding.is_captured or doubts) and (has_one_name or not in_place)
    yield from _early_exits(program, loop, result, seen, is_private)


def _hazards_of_leaving_handlers(
    program: Program, loop: tree.For | tree.While, moved: Sequence[tree.Node]
) -> Iterator[Hazard]:
    """The `try` and `with` blocks in the loop that would no longer guard the moved code."""
    for statement in moved:
        inner = (e for each in syntax.walk([statement]) for e in program.evaluations_of(each))
        frame = next((each.frame for each in inner), None)
        handler = handler_around(statement, frame) if frame else None
        if isinstance(handler, tree.Try) and syntax.contains(loop, handler):
            yield Hazard(handler, "breaks", "code would leave this `try` block")
        elif handler and syntax.contains(loop, handler):
            yield Hazard(handler, "doubt", "code can leave this `with` block")


def _observers(
    program: Program, result: tree.Node, variable: bindings.Variable, in_place: bool
) -> tuple[list[tree.Node], list[Hazard]]:
    """The expressions that may read `result`, and one hazard if there may be other readers.

    They are the mentions of its variable and, if it is changed `in_place`, the uses of its aliases.
    `lost` collects the places where a reader could hide: a call like `locals()`, an attribute such
    as `self.total`, a global that another file names, or an alias that cannot be followed.
    """
    seen = bindings.mentions_of(variable)
    # The text of an "unseen" hazard is what the fix has to assume, not what may go wrong.
    claim = f"no other code looks at {quoted(result)} while the loop runs"
    lost = list(filter(None, [bindings.reflection_on(variable.binding)]))
    if variable.attributes:
        named = attributes_named(program, variable.attributes[-1])
        seen += [e for e in named if e not in seen and _has_same_owner(program, e, result)]
        lost.append(result)
    elif variable.binding.is_global:
        lost += foreign_mentions(program, variable.binding)
    for use in aliases.alias_uses(program, result) if in_place else ():
        if use.kind != "unknown" or use.site is not result:
            seen.append(use.node)
        if use.kind == "unknown" and (use.site is result or _may_precede(use.site, result)):
            lost.append(use.site)
    return seen, [Hazard(each, "unseen", claim) for each in lost[:1]]


def _may_precede(place: tree.Node, result: tree.Node) -> bool:
    function = bindings.function_of(result)
    is_local = place.module is result.module and bindings.function_of(place) is function
    return not is_local or paths.may_reach(place, result)


def _has_same_owner(program: Program, mention: tree.Attribute, result: tree.Node) -> bool:
    owners = program.values_of(result.value) if isinstance(result, tree.Attribute) else []
    return any(each in owners for each in program.values_of(mention.value))


def foreign_mentions(program: Program, binding: bindings.Binding) -> list[tree.Node]:
    """Where other files may name a global."""
    found: list[tree.Node] = []
    for module in program.modules:
        if module is not binding.definitions[0].module:
            index = bindings.index_of(module)
            found += index.imports.get(binding.name, ())
            found += index.unbound.get(binding.name, ())
            for attribute in index.attributes.get(binding.name, ()):
                owner = bindings.binding_of(attribute.value)
                if owner and isinstance(owner.definitions[0], tree.Alias):
                    found.append(attribute)
    return found


def _early_exits(
    program: Program,
    loop: tree.For | tree.While,
    result: tree.Node,
    seen: list[tree.Node],
    is_private: bool,
) -> Iterator[Hazard]:
    """The ways in which other code may see the result before its update after the loop.

    `seen` are the result's mentions. `is_private` says that no other function can reach it.
    """
    name, function = quoted(result), bindings.function_of(loop)
    for node in syntax.walk(loop.orelse):
        if isinstance(node, tree.Return | tree.Simple) and getattr(node, "kind", "") != "pass":
            yield hazard(node, "silent", f"would skip the update of {name} after the loop")
    if not is_private:
        for node in syntax.walk(loop.body):
            is_exit = isinstance(node, tree.Return | tree.Yield | tree.Await)
            if is_exit and bindings.function_of(node) is function:
                yield hazard(node, "silent", f"lets other code see {name} before its update")
    if loop.module.is_notebook and (not is_private or function is None):
        yield Hazard(loop, "doubt", f"{name} is not needed after the cell is interrupted")
    for run in runs_of(program, loop):
        handler = handler_around(loop, run)
        if handler is None:
            continue
        if is_private and function and bindings.function_of(handler) is not function:
            continue  # The result is gone by the time that a caller handles the exception.
        reads = (each for each in seen if not is_private or _follows_error(handler, each))
        if not isinstance(handler, tree.Try):
            yield Hazard(handler, "doubt", "this `with` block lets every exception pass")
        elif any(reads):
            yield Hazard(handler, "silent", f"{name} may be used after an exception ends the loop")


def _follows_error(handler: tree.Node, mention: tree.Node) -> bool:
    """Whether the mention may run after the handler has caught an exception."""
    outer = paths.loop_of(handler)
    end = handler.body[-1].end if isinstance(handler, tree.Try) else handler.end
    return mention.start > end or outer is not None or handler.module.is_notebook
