"""Make a constant once: before its loop, in the constructor, or at the top of the module."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.arrays import devices
from mxlint.analysis.events import Loop
from mxlint.analysis.flow import paths
from mxlint.analysis.flow.assignments import assignments_to
from mxlint.analysis.flow.bindings import (
    binding_of,
    function_of,
    imported_name,
    is_builtin,
    parent_of,
    starts_at_self,
    variable_of,
)
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.flow.writes import is_immutable
from mxlint.analysis.hazards import Effect, Hazard, hazard
from mxlint.analysis.loops.hoisting import hoisting_hazards
from mxlint.analysis.loops.variation import changes_after, inputs_of, variables_in
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Api, Array, Const, Object, Unknown, Value, is_default, is_literal
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_global
from mxlint.codemods.names import label_of
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge.python import UNPICKLERS
from mxlint.source import tree

from .detect import Invariant
from .hazards import device_hazards, graphs_may_overlap

_VALID_WITHOUT_ITERATIONS = "is also valid when the loop has no iterations"


@planner("make it once")
def hoist(plan: Plan, program: Program, made: Invariant, names: dict[tree.Node, str]) -> None:
    plan.account_for(made.doubts)
    plan.affects(each.node for each in uses_of(program, made.expression))
    is_array = isinstance(made.event.result, Array)
    detach = ".detach()" if is_array and graphs_may_overlap(program) else ""
    if made.loop:
        _before_loop(plan, program, made, made.loop, names.get(made.expression), detach)
        return
    plan.account_for(_hazards_of_making_at_start(program, made))
    move = _into_constructor if made.needs_instance else _to_top_level
    name = move(plan, program, made, names[made.expression])
    target = made.assignment.targets[0] if made.assignment else None
    binding = binding_of(target) if target else None
    is_private = binding and binding.definitions == [target] and not binding.is_global
    if made.assignment and binding and is_private and not detach:
        plan.delete(made.assignment)
        for reference in binding.references:
            plan.replace(reference, name)
    else:
        plan.replace(made.expression, name + detach)


def _hazards_of_making_at_start(program: Program, made: Invariant) -> Iterator[Hazard]:
    """What may go wrong if the constant is made at start-up, even in runs that never use it."""
    place, uses = made.expression, program.events_at(made.event.node)
    yield from device_hazards(program, uses)
    for node in inputs_of(place):
        yield from changes_after(program, node, uses)
    for switch in program.find("call", "mxnet.npx.set_np", "mxnet.util.set_np"):
        is_later = function_of(switch.node) or switch.node.start > place.start
        if switch.args.get(2, "dtype") and is_later and not made.needs_instance:
            yield hazard(place, "breaks", "would be made before `set_np()`")
    if made.needs_instance:
        for load in program.find("call", *UNPICKLERS):
            yield hazard(load, "doubt", "restores no instance from before this change")
    parts = [each for each in syntax.walk([place]) if isinstance(each, tree.Argument)]
    is_plain = all(_is_written_out(program, each.value) for each in parts)
    assignments = (each for node in inputs_of(place) for each in assignments_to(program, node))
    is_assigned = all(map(paths.is_unconditional, assignments))
    effect: Effect = "untried" if is_plain and is_assigned else "doubt"
    yield hazard(place, effect, "can be made before it is first used")


def _is_written_out(program: Program, node: tree.Node) -> bool:
    """Whether the node is computed from literals and `mx.cpu()` alone, not from options or data."""
    if isinstance(node, tree.BinOp | tree.UnaryOp | tree.Collection):
        return all(_is_written_out(program, child) for child in node.children())
    values = program.contents_of(node)
    return bool(values) and all(map(_is_literal, values))


def _is_literal(value: Value) -> bool:
    is_cpu = isinstance(value, Object) and value.api == "mxnet.cpu"
    return is_literal(value) or isinstance(value, Api) or is_cpu


def _before_loop(
    plan: Plan, program: Program, made: Invariant, loop: Loop, name: str | None, detach: str
) -> None:
    anchor = syntax.statement_of(loop.node)
    is_in_class = isinstance(parent_of(anchor), tree.ClassDef)
    plan.require(not is_in_class, anchor, "its name would become an attribute of the class")
    statement = None if detach else made.assignment
    plan.account_for(hoisting_hazards(program, statement or made.expression, loop))
    plan.account_for(_early_evaluation(program, made, loop, anchor))
    if statement:
        plan.move_before(statement, anchor)
    else:
        label = label_of(syntax.statement_of(made.expression))
        name = name or plan.fresh_name(anchor, f"constant_{label}")
        plan.adds_variable(anchor)
        plan.insert_before(anchor, [_assignment(name, made.expression, edits.indent_of(anchor))])
        plan.replace(made.expression, name + detach)


def _early_evaluation(
    program: Program, made: Invariant, loop: Loop, anchor: tree.Node
) -> Iterator[Hazard]:
    """The hazards of computing the constant before the loop, where it may differ or fail."""
    for change in devices.default_device_changes(program):
        if change.frame.is_inside(loop):
            yield hazard(change, "silent", "changes the default device during the loop")
    if other := _inspected_losses(program).get(made.event.name):
        yield hazard(other, "doubt", "does not depend on the number in a loss block's name")
    if not isinstance(loop.node, tree.For | tree.While):
        yield hazard(made.expression, "doubt", "can be made before the statement around it")
    may_be_empty = not _always_iterates(program, loop)
    for node in inputs_of(made.expression):
        variable = variable_of(node)
        if variable and any(syntax.contains(anchor, e) for e in variable.binding.definitions):
            yield hazard(node, "breaks", "is not yet assigned before the loop")
        elif may_be_empty and not _is_always_given(program, node):
            yield hazard(node, "doubt", _VALID_WITHOUT_ITERATIONS)
    if may_be_empty:
        arguments = (e for e in syntax.walk([made.expression]) if isinstance(e, tree.Argument))
        for node in filter(_may_fail, syntax.walk(list(arguments))):
            yield hazard(node, "doubt", _VALID_WITHOUT_ITERATIONS)


def _always_iterates(program: Program, loop: Loop) -> bool:
    """Whether the loop has at least one iteration, whatever the options and the caller."""
    if not loop.count or not isinstance(loop.node, tree.For | tree.Generator):
        return False
    bindings = (variable.binding for variable in variables_in(loop.node.iter))
    values = (value for node in inputs_of(loop.node.iter) for value in program.values_of(node))
    has_option = any(map(is_default, values))
    return not has_option and all(e.is_global and len(e.definitions) == 1 for e in bindings)


def _may_fail(node: tree.Node) -> bool:
    """Whether the expression can raise, or give a negative size, when the loop has no data."""
    if not inputs_of(node):
        return False
    match node:
        case tree.BinOp(op="/" | "//" | "%", right=tree.Constant()) | tree.BinOp(op="+" | "*"):
            return False
        case tree.Subscript(value=tree.Attribute(attr="shape"), index=tree.Constant(value=0)):
            return False
        case tree.Call(func=func):
            return not imported_name(func).startswith("mxnet.") and not is_builtin(func, "len")
    return isinstance(node, tree.BinOp | tree.UnaryOp | tree.Subscript)


@once_per_program
def _inspected_losses(program: Program) -> dict[str, tree.Node]:
    """For each loss class, a use that may see a loss's name, which is numbered by creation."""
    losses = (each for each in program.blocks if each.api.startswith("mxnet.gluon.loss."))
    return {
        loss.api: use.site
        for loss in losses
        for use in uses_of(program, loss.origin.node)
        if use.kind != "call" and use.name != "hybridize"
    }


def _is_always_given(program: Program, node: tree.Node) -> bool:
    """Whether the node surely has a usable value, even if the loop has no iterations.

    A parameter with a default may not, nor may a variable that is assigned only in another
    branch, or that may hold a placeholder such as None or -1.
    """
    definitions = paths.definitions_reaching(node)
    if any(isinstance(each, tree.Parameter) and each.default for each in definitions):
        return False
    if len(definitions) == 1 and not isinstance(definitions[0], tree.Parameter):
        around = syntax.ancestors(definitions[0])
        branches = (e for e in around if isinstance(e, tree.If | tree.For | tree.While | tree.Try))
        if not all(syntax.contains(each, node) for each in branches):
            return False
    return not any(map(_may_be_placeholder, program.contents_of(node)))


def _may_be_placeholder(value: Value) -> bool:
    if isinstance(value, Const):
        return value.value is None or (isinstance(value.value, int) and value.value < 0)
    return not (is_immutable(value) or (isinstance(value, Array | Unknown) and value.origin))


def _assignment(name: str, value: tree.Node, indent: str) -> str:
    return edits.moved(value, indent, f"{name} = ")


def _to_top_level(plan: Plan, program: Program, made: Invariant, name: str) -> str:
    module = made.expression.module
    home = syntax.placements(made.expression)[-1][0]
    for node in inputs_of(made.expression):
        for part in filter(variable_of, syntax.walk([node])):
            early = (
                each.module is module and each.end < home.start and not function_of(each)
                for each in assignments_to(program, part)
            )
            plan.require(all(early), part, f"{quoted(part)} is assigned after the function")
    define_global(plan, home, _assignment(name, made.expression, ""))
    return name


def _into_constructor(plan: Plan, program: Program, made: Invariant, name: str) -> str:
    method = function_of(made.expression)
    members = getattr(parent_of(method), "body", []) if method else []
    constructors = [e for e in members if isinstance(e, tree.FunctionDef) and e.name == "__init__"]
    if not method or len(constructors) != 1:
        plan.refuse(method, "the class has no constructor of its own to make it in")
    constructor, instance = constructors[0], method.params[0].name
    returns = syntax.returns_in(constructor.body)
    is_alike = [each.name for each in constructor.params[:1]] == [instance]
    plan.require(is_alike and not returns, constructor, "the constructor has no end to add it to")
    for node in inputs_of(made.expression):
        if starts_at_self(node):
            targets = assignments_to(program, node)
            is_set = all(syntax.contains(constructor, each) for each in targets)
            plan.require(is_set, node, f"{quoted(node)} is assigned outside the constructor")
    last, attribute = constructor.body[-1], f"{instance}.{name}"
    plan.insert_after(last, [_assignment(attribute, made.expression, edits.indent_of(last))])
    return attribute
