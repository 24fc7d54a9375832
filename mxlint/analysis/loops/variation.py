"""What may differ between a loop's iterations. "doubt" and "unseen" texts say what must hold."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Frame, Loop
from mxlint.analysis.flow import bindings, order
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.flow.assignments import assignments_to, is_initialisation
from mxlint.analysis.flow.attributes import attributes_named
from mxlint.analysis.flow.bindings import Variable, binding_of, variable_of
from mxlint.analysis.flow.effects import impurity
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.flow.writes import is_library_state, is_write, writes_during, writes_to
from mxlint.analysis.hazards import Hazard, first_obstacle, hazard
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import (
    UNKNOWN,
    Array,
    Items,
    Member,
    Object,
    Table,
    Unknown,
    Value,
    sources_of,
)
from mxlint.source import tree


def inputs_of(code: tree.Node) -> list[tree.Node]:
    """The variables that the code reads, each with its attributes: `a.b.c`, not also `a.b`."""
    return [each for each in syntax.walk([code]) if variable_of(each) and _is_read_whole(each)]


def _is_read_whole(variable: tree.Node) -> bool:
    outer = bindings.parent_of(variable)
    return not bindings.is_overwritten(variable) and not isinstance(outer, tree.Attribute)


def variables_in(*nodes: tree.Node) -> list[Variable]:
    return [variable for node in nodes for e in inputs_of(node) if (variable := variable_of(e))]


def variation(
    program: Program, expression: tree.Node, loop: Frame, *, is_number: bool = False
) -> Iterator[Hazard]:
    """Why an expression may give another value in one iteration of the loop than in the next.

    Pass `is_number` for a number, a shape or another value that cannot change in place.
    """
    match expression:
        case tree.Constant():
            return
        case tree.Name() | tree.Attribute():
            yield from _reassignments(program, expression, loop)
            if not is_number:
                yield from writes_during(program, expression, loop)
        case tree.Call():
            yield from impurity(program, expression)
            owner = expression.func.value if isinstance(expression.func, tree.Attribute) else None
            for part in filter(None, (owner, *(each.value for each in expression.args))):
                yield from variation(program, part, loop)
        case tree.Subscript():
            yield from variation(program, expression.value, loop)
            yield from variation(program, expression.index, loop, is_number=is_number)
        case tree.Lambda() | tree.Comprehension() | tree.Yield() | tree.Await() | tree.NamedExpr():
            yield hazard(expression, "unseen", "gives the same in every iteration")
        case _:
            for part in expression.children():
                yield from variation(program, part, loop, is_number=is_number)


def variation_of_array(
    program: Program, made: Event, expression: tree.Node, loop: Frame
) -> Iterator[Hazard]:
    """Why `expression`, such as `nd.zeros(n).reshape(shape)`, may differ between iterations.

    `made` is the call that creates the array. Except for the data of `array(...)`, every argument
    is a number, a shape, a dtype or a device.
    """
    data = syntax.argument(made.node, 0, "source_array", "object")
    call = expression
    while isinstance(call, tree.Call):
        for each in call.args:
            is_data = each is data and made.short_name == "array"
            found = variation(program, each.value, loop)
            if not is_data and _is_number(program, each.value):
                yield from variation(program, each.value, loop, is_number=True)
                # An unknown value may still be a list that the loop is seen to change.
                found = (reason for reason in found if reason.is_obstacle)
            yield from found
        if call is made.node:
            library = next(e for e in syntax.walk([call.func]) if not isinstance(e, tree.Attribute))
            yield from variation(program, library, loop, is_number=True)
            return
        call = next(call.func.children())


def _is_number(program: Program, argument: tree.Node) -> bool:
    """Whether the argument involves no array, list or dictionary, which could change in place."""
    if any(isinstance(each, Array) for each in program.contents_of(argument)):
        return False
    for value in (each for name in inputs_of(argument) for each in program.values_of(name)):
        if isinstance(value, Table) or (isinstance(value, Items) and not value.is_tuple):
            return False
    indexed = [each.value for each in syntax.walk([argument]) if isinstance(each, tree.Subscript)]
    return all(isinstance(each, tree.Attribute) and each.attr == "shape" for each in indexed)


def _reassignments(program: Program, expression: tree.Node, loop: Frame) -> Iterator[Hazard]:
    """Where the loop may assign this variable or attribute, or an owner of the attribute."""
    text = f"{quoted(expression)} stays the same during the loop"
    for target in assignments_to(program, expression):
        header = loop.node.target if isinstance(loop.node, tree.For | tree.Generator) else loop.node
        during = order.runs_during(program, target, loop)
        if during or syntax.contains(header, target):
            yield Hazard(target, "silent", f"{quoted(expression)} changes during the loop")
        elif during is None and not is_initialisation(target):
            yield Hazard(target, "doubt", text)
    yield from _hidden_changes(program, expression, text)
    if not isinstance(expression, tree.Attribute):
        binding = binding_of(expression)
        call = bindings.reflection_on(binding) if binding else None
        if call and order.runs_during(program, call, loop) is not False:
            yield Hazard(call, "unseen", text)
    elif not isinstance(expression.value, tree.Name | tree.Attribute):
        yield from variation(program, expression.value, loop)
    else:
        yield from _reassignments(program, expression.value, loop)


def changes_after(program: Program, expression: tree.Node, first: list[Event]) -> Iterator[Hazard]:
    """Why a variable or an attribute may give another value after one of the events `first`."""
    text = f"{quoted(expression)} never changes"
    for target in assignments_to(program, expression):
        is_own = isinstance(target, tree.Attribute) and is_initialisation(target)
        is_definition = isinstance(target, tree.Alias | tree.FunctionDef | tree.ClassDef)
        is_repeated = bindings.function_of(target) or not is_definition
        if is_repeated and not is_own and order.may_run_after(program, target, first):
            yield _change_at(program, target, first, quoted(expression))
    for write in writes_to(program, expression):
        if write.is_assumption:
            yield write
        elif order.may_run_after(program, write.node, first):
            yield _change_at(program, write.node, first, quoted(expression))
    while isinstance(expression, tree.Attribute):
        yield from _hidden_changes(program, expression, text)
        expression = expression.value
        for target in assignments_to(program, expression):
            is_given = isinstance(target, tree.Parameter | tree.Alias) or is_initialisation(target)
            binding = binding_of(target)
            is_global = binding and binding.is_global and not isinstance(target, tree.Alias)
            if (is_global or not is_given) and order.may_run_after(program, target, first):
                yield _change_at(program, target, first, quoted(expression))
    yield from _hidden_changes(program, expression, text)
    if (binding := binding_of(expression)) and (call := bindings.reflection_on(binding)):
        yield Hazard(call, "unseen", text)


def _change_at(program: Program, place: tree.Node, first: list[Event], name: str) -> Hazard:
    """An obstacle if the run reached `place` after one of `first`; otherwise an assumption."""
    moments = order.moments(program, place)
    if any(order.is_seen_after_at(*each, first, UNKNOWN) for each in moments):
        return Hazard(place, "silent", f"{name} changes here")
    return Hazard(place, "doubt", f"{name} does not change here once it has been used")


def _hidden_changes(program: Program, expression: tree.Node, text: str) -> Iterator[Hazard]:
    """How a variable or an attribute may change without an assignment in the project."""
    values = program.values_of(expression)
    if any(map(is_library_state, values)):
        yield Hazard(expression, "unseen", text)
    if not isinstance(expression, tree.Attribute):
        return
    owners = program.values_of(expression.value)
    if any(isinstance(each, Member) for each in values) or program.calls_at(expression):
        yield hazard(expression, "unseen", "is a property that stays the same")
    elif expression.attr not in knowledge.ARRAY_PROPERTIES and (
        not owners or any(_is_out_of_sight(each, expression.attr) for each in owners)
    ):
        yield Hazard(expression, "unseen", text)
    for owner in owners:
        for site in _dictionary_writes(program).get(owner, ()):
            yield Hazard(site, "unseen", text)


def _is_out_of_sight(owner: Value, name: str) -> bool:
    """Whether code that the analysis cannot see may set this attribute of the owner."""
    if isinstance(owner, Object):
        # An attribute that the class never sets comes from `__getattr__` or a library.
        is_inherited = owner.cls and name not in owner.attributes and not owner.cls.find(name)
        return owner.escape is not None or bool(is_inherited)
    return isinstance(owner, Unknown | Table)


@once_per_program
def _dictionary_writes(program: Program) -> dict[Value, list[tree.Node]]:
    """Where each object's attributes may be assigned through `vars` or `__dict__`."""
    views = [(e.node, e.args.all()) for e in program.find("call", "builtins.vars")]
    views += [(e, program.values_of(e.value)) for e in attributes_named(program, "__dict__")]
    return grouped(
        (owner, use.site)
        for view, owners in views
        for use in uses_of(program, view)
        if is_write(program, use) is not False
        for each in owners
        for owner in each.options()
    )


def depends_on_iteration(program: Program, made: Event, loop: Loop) -> bool:
    """Whether the run shows a call's inputs to differ between iterations, through any helpers.

    Objects that the loop makes anew from equal inputs count as equal. The answer is good
    enough for a finding. A fix needs `variation`.
    """
    pending, seen = [made], set[Value]()
    for call in pending:
        given = [call.receiver, *call.args.all()]
        if any(each is loop or each.index >= loop.index for each in sources_of(given)):
            return True
        for value in {each for argument in given for each in argument.contents()} - seen:
            seen.add(value)
            in_loop = (event for event in program.done_to(value) if loop in event.frame.loops)
            if any(map(_may_change_receiver, in_loop)):
                return True
            if value.origin and loop in value.origin.frame.loops:
                if not isinstance(value, Object):
                    return True
                pending.append(value.origin)
    return False


def _may_change_receiver(event: Event) -> bool:
    if event.frame.in_data or isinstance(event.result, Object):
        return False
    if event.kind == "method" and event.name != "__init__":
        rows = rows_for(event)
        return not rows or any("self" in row.writes for row in rows)
    return event.kind == "store"


def is_invariant(program: Program, expression: tree.Node, loop: Frame) -> bool:
    """Whether nothing is seen to change the expression's value between iterations."""
    return first_obstacle(variation(program, expression, loop)) is None
