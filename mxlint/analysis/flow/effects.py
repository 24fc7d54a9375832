"""What may change a value, what varies in a loop, and what else evaluating some code does.

Each answer is a list of hazards: an obstacle where the program is seen to do it, an assumption
where the analysis cannot rule it out, and nothing where it certainly does not happen.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Frame, Loop, Within
from mxlint.analysis.flow import bindings, order, paths
from mxlint.analysis.flow.aliases import alias_uses, is_library_buffer, rows_for, rows_of, view_uses
from mxlint.analysis.flow.attributes import attributes_named, attributes_of
from mxlint.analysis.flow.bindings import binding_of
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.interpreter.scopes import Namespace
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import (
    UNKNOWN,
    Api,
    Array,
    Block,
    Class,
    Const,
    Function,
    Items,
    Member,
    Object,
    Table,
    Unknown,
    Value,
    sources_of,
)
from mxlint.source import tree

_NUMBERS = frozenset(f"builtins.{name}" for name in ("len", "int", "float", "bool", "round", "str"))


def is_immutable(value: Value) -> bool:
    """Whether it is a number, a text, a shape, a device, a definition or a tuple of those."""
    match value:
        case Const() | Api() | Function() | Class() | Namespace():
            return True
        case Items():
            held = (each for item in value.items for each in item.options())
            return value.is_tuple and all(map(is_immutable, held))
        case Object():
            return value.kind == "device"
        case Unknown(origin=Event() as made):
            is_property = made.kind == "attribute" and made.name in knowledge.ARRAY_PROPERTIES
            is_scalar = made.kind == "sync" and made.name in ("asscalar", "item", "float", "int")
            return is_property or is_scalar or made.name in _NUMBERS or value.library == "math"
    return isinstance(value, Unknown) and value.library == "math"


def writes_to(program: Program, expression: tree.Node) -> list[Hazard]:
    """Where the expression's object, or one that shares memory with it, may change in place."""
    values = program.values_of(expression)
    if values and all(map(is_immutable, values)):
        return []
    name = quoted(expression)
    found = []
    if any(map(is_library_buffer, values)):
        found.append(hazard(expression, "silent", "is a buffer that MXNet writes again"))
    held = (e for each in values for e in each.contents() if e not in (*values, UNKNOWN))
    items = (e for each in held if not is_immutable(each) for e in program.expressions_of(each))
    for use in (*alias_uses(program, expression), *view_uses(program, items)):
        writes = is_write(program, use)
        if writes is False or order.is_unreachable(program, use.site):
            continue
        if writes:
            found.append(hazard(use.site, "silent", f"changes {name} in place"))
        elif use.site is expression:
            found.append(Hazard(use.site, "unseen", f"no other code changes {name} in place"))
        else:
            found.append(hazard(use.site, "unseen", f"does not change {name}"))
    return found


def is_write(program: Program, use: Use) -> bool | None:
    """Whether a use changes the object in place; None if that is not known."""
    if use.kind in ("set-item", "store", "augment"):
        return True
    if use.kind in ("unknown", "child", "call"):
        return None
    if use.kind == "input" and _runs_unseen_code(program, use.site):
        return None
    if use.kind == "operand" and _is_overloaded(program, use.site):
        return None
    if use.kind not in ("method", "argument") or not isinstance(use.site, tree.Call):
        return False
    rows = rows_of(program, use.site)
    if use.kind == "method":
        return any("self" in row.writes for row in rows) if rows else None
    if any(use.node is each.value for row in rows for each in written_arguments(use.site, row)):
        return True
    output = syntax.argument(use.site, None, "out")
    if output and output.value is use.node:
        return True
    return False if rows and not _may_be_numpy_output(use, use.site, rows) else None


def _is_overloaded(program: Program, operation: tree.Node) -> bool:
    """Whether a class of the project defines the operator, and so may keep its operand."""
    operands = (each for part in operation.children() for each in program.values_of(part))
    return any(isinstance(each, Object) and each.cls for each in operands)


def _may_be_numpy_output(use: Use, call: tree.Call, rows: list[knowledge.Row]) -> bool:
    """NumPy also takes `out` by position, as in `np.multiply(w, 2, w)`."""
    if not any(row.name.startswith("numpy") for row in rows) or len(call.args) < 2:
        return False
    is_last = use.node is call.args[-1].value and not call.args[-1].keyword
    return is_last and (len(call.args) > 2 or isinstance(bindings.parent_of(call), tree.Expr))


def _runs_unseen_code(program: Program, run: tree.Node) -> bool:
    """Whether a hook, or a function in a `Lambda` block, may get a net's input."""
    nets = (e.receiver for e in program.events_at(run) if isinstance(e.receiver, Block))
    has_lambda = any(e.api == "mxnet.gluon.nn.Lambda" for net in nets for e in net.family())
    hooks = program.find("method", "register_forward_hook", "register_forward_pre_hook")
    return has_lambda or bool(hooks)


def written_arguments(call: tree.Call, row: knowledge.Row) -> list[tree.Argument]:
    """The arguments that a library call changes in place."""
    found: list[tree.Argument] = []
    for name in dict.fromkeys(("out", *row.writes)):
        position = row.parameters.index(name) if name in row.parameters else None
        found += filter(None, [syntax.argument(call, position, name)])
    return found


def writes_during(program: Program, expression: tree.Node, frame: Frame) -> Iterator[Hazard]:
    """Those of `writes_to` that may happen inside a loop or a call."""
    for found in writes_to(program, expression):
        during = found.node is expression or order.runs_during(program, found.node, frame)
        # Unseen code that was handed the object earlier may have kept it.
        if during or found.is_assumption:
            yield found
        elif during is None:
            yield hazard(found.node, "doubt", "does not run during the loop")


def assignments_to(program: Program, expression: tree.Node) -> list[tree.Node]:
    """All code in the program that may assign this variable or attribute."""
    if isinstance(expression, tree.Attribute):
        owners = program.values_of(expression.value)
        owners += [
            c for each in owners if isinstance(each, Object) and each.cls for c in each.cls.lineage
        ]
        is_known = bool(owners) and not any(isinstance(each, Unknown) for each in owners)
        name = expression.attr
        places = (
            attributes_of(program, name, owners) if is_known else attributes_named(program, name)
        )
        found: list[tree.Node] = list(filter(bindings.is_target, places))
        for module in program.modules:
            if any(isinstance(each, Namespace) and each.path == module.path for each in owners):
                binding = bindings.index_of(module).top.bindings.get(expression.attr)
                found += binding.definitions if binding else ()
        setters = program.find("call", "builtins.setattr", "builtins.delattr")
        return found + [each.node for each in setters if _may_set(each, expression.attr, owners)]
    binding = binding_of(expression)
    if binding is None:
        return []
    outside = program.find("store", binding.name) if binding.is_global else []
    return [*binding.definitions, *(e.node for e in outside if isinstance(e.receiver, Namespace))]


def possible_values(program: Program, expression: tree.Node, frame: Frame) -> list[Value]:
    """What else a variable, attribute or item may hold here. The run sees one iteration only."""
    targets: list[tree.Node] = []
    if isinstance(expression, tree.Name):
        reaching = paths.definitions_reaching(expression)
        targets = [each for each in reaching if isinstance(each, tree.Name)]
    elif isinstance(expression, tree.Attribute):
        targets = assignments_to(program, expression)
    elif isinstance(expression, tree.Subscript):
        holders = program.values_of(expression.value)
        writes = (each for each in program.find("set-item") if each.receiver in holders)
        targets = [each.node for each in writes if not isinstance(each.receiver, Array | Unknown)]
    found: list[Value] = []
    for target in targets:
        seen = program.evaluations_of(target)
        repeated = (e for e in seen if _is_near(e.frame, frame))
        found += [each.value for each in repeated]
        if not seen and not order.is_unreachable(program, target):
            found.append(Unknown())
    return found


def _is_near(one: Frame, other: Frame) -> bool:
    return one.activation is other.activation or any(each in other.loops for each in one.loops)


def _may_set(call: Event, name: str, owners: list[Value]) -> bool:
    owner, attribute = call.args.get(0), call.args.get(1)
    is_other_name = isinstance(attribute, Const) and attribute.value != name
    options = owner.options() if owner else ()
    return not is_other_name and any(isinstance(e, Unknown) or e in owners for e in options)


def variation(
    program: Program, expression: tree.Node, loop: Frame, *, is_number: bool = False
) -> Iterator[Hazard]:
    """Why an expression may give another value in one iteration of the loop than in the next.

    `is_number` says that its use shows it to be a number, a shape or the like.
    """
    match expression:
        case tree.Constant():
            return
        case tree.Name() | tree.Attribute():
            yield from _reassignments(program, expression, loop)
            if not is_number:
                yield from writes_during(program, expression, loop)
        case tree.Call():
            yield from _impurity(program, expression)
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


def _reassignments(program: Program, expression: tree.Node, loop: Frame) -> Iterator[Hazard]:
    text = f"{quoted(expression)} stays the same during the loop"
    for target in assignments_to(program, expression):
        is_own = syntax.contains(getattr(loop.node, "target", target), target)
        during = order.runs_during(program, target, loop)
        if during or (is_own and syntax.contains(loop.node, target)):
            yield Hazard(target, "silent", f"{quoted(expression)} changes during the loop")
        elif during is None and not is_initialisation(target):
            yield Hazard(target, "doubt", text)
    if not isinstance(expression, tree.Attribute):
        binding = binding_of(expression)
        call = bindings.reflection_on(binding) if binding else None
        if call and order.runs_during(program, call, loop) is not False:
            yield Hazard(call, "unseen", text)
        return
    if not isinstance(expression.value, tree.Name | tree.Attribute):
        yield from variation(program, expression.value, loop)
    else:
        yield from _reassignments(program, expression.value, loop)
    owners = program.values_of(expression.value)
    is_computed = any(isinstance(each, Member) for each in program.values_of(expression))
    if is_computed or program.calls_at(expression):
        yield hazard(expression, "unseen", "is a property that stays the same during the loop")
    elif expression.attr not in knowledge.ARRAY_PROPERTIES and (
        not owners or any(_is_out_of_sight(each, expression.attr) for each in owners)
    ):
        yield Hazard(expression, "unseen", text)
    for owner in owners:
        for site in _dictionary_writes(program).get(owner, ()):
            yield Hazard(site, "unseen", text)


def _is_out_of_sight(owner: Value, name: str) -> bool:
    if isinstance(owner, Object):
        is_computed = owner.cls and owner.cls.find("__getattr__") and name not in owner.attributes
        return owner.escape is not None or bool(is_computed)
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


def is_initialisation(target: tree.Node) -> bool:
    """Whether a constructor gives its own instance this attribute, or a call its own variable."""
    function = bindings.function_of(target)
    if not isinstance(target, tree.Attribute):
        binding = binding_of(target)
        return binding is not None and binding.scope.runs_in.node is function
    owner = binding_of(target.value)
    is_constructor = isinstance(function, tree.FunctionDef) and function.name == "__init__"
    return bool(is_constructor and function and owner and owner.definitions == function.params[:1])


def depends_on_iteration(program: Program, made: Event, loop: Loop) -> bool:
    """Whether the run shows a call's inputs to differ between iterations, through any helpers.

    Objects that the loop makes anew from equal inputs count as equal. Unlike `variation`, this is
    evidence for a finding, and no proof for a fix.
    """
    pending, seen = [made], set[Value]()
    for call in pending:
        given = [call.receiver, *call.args.all()]
        if any(each is loop or each.index >= loop.index for each in sources_of(given)):
            return True
        for value in {each for argument in given for each in argument.contents()} - seen:
            seen.add(value)
            if any(
                _may_change_receiver(e) and loop in e.frame.loops for e in program.done_to(value)
            ):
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


def side_effects(program: Program, nodes: Iterable[tree.Node]) -> Iterator[Hazard]:
    """What evaluating these does besides computing a value and assigning their own targets."""
    for node in syntax.walk(nodes):
        if isinstance(node, tree.Call):
            yield from _impurity(program, node)
        elif isinstance(node, tree.Yield | tree.Await):
            yield hazard(node, "silent", "lets other code run")
        elif program.calls_at(node):
            yield hazard(node, "unseen", "has no side effect")


def _impurity(program: Program, call: tree.Call) -> Iterator[Hazard]:
    rows = rows_of(program, call)
    if any(row.is_random for row in rows):
        yield hazard(call, "silent", "draws random numbers")
    elif any(row.effect or row.writes or written_arguments(call, row) for row in rows):
        yield hazard(call, "silent", "has a side effect, or reads state that changes")
    elif not rows or any(row.calls_argument and _passes_code(program, call) for row in rows):
        yield hazard(call, "unseen", "has no side effect, and depends on its arguments alone")


def _passes_code(program: Program, call: tree.Call) -> bool:
    given = (value for each in call.args for value in program.values_of(each.value))
    return any(not isinstance(each, Const | Array | Items | Unknown) for each in given)


def hoisting_hazards(program: Program, node: tree.Node, loop: Loop) -> Iterator[Hazard]:
    """What is in the way of running code once before its loop, but for `variation` of its value.

    The node is an expression, or a statement directly or indirectly in the loop's body.
    """
    around = [each for each in bindings.enclosing(node) if syntax.contains(loop.node, each)]
    for outer in around[:-1]:
        if isinstance(outer, tree.Try):
            yield hazard(node, "breaks", "would leave its `try` block")
        elif isinstance(outer, tree.With) and not _only_sets_autograd(program, outer):
            yield hazard(
                node, "silent", "would leave its `with` block, which may choose its device"
            )
        elif isinstance(outer, tree.If | tree.IfExp | tree.BoolOp | tree.Match | tree.Lambda):
            yield hazard(node, "doubt", "can also run when the branch around it is never taken")
    if isinstance(loop.node, tree.For | tree.While):
        if any(jump.start < node.start for jump in paths.jumps_of(loop.node)):
            yield hazard(node, "doubt", "can also run when every iteration ends before it")
        header = [loop.node.iter] if isinstance(loop.node, tree.For) else []
        if any(isinstance(each, tree.Name) and _is_data(each) for each in _read_in(node)):
            for each in syntax.walk([*header, *loop.node.body]):
                is_early_call = each.start < loop.node.body[0].start and program.calls_at(each)
                if is_early_call or isinstance(each, tree.Yield | tree.Await):
                    yield hazard(each, "doubt", f"changes nothing that {quoted(node)} reads")
        for target in syntax.targets(node):
            yield from _early_assignment(target, loop.node)


def _read_in(node: tree.Node) -> Iterator[tree.Node]:
    return (each for each in syntax.walk([node]) if not bindings.is_target(each))


def _is_data(name: tree.Name) -> bool:
    binding = binding_of(name)
    return binding is not None and not all(isinstance(e, tree.Alias) for e in binding.definitions)


def _only_sets_autograd(program: Program, statement: tree.With) -> bool:
    events = [program.events_at(item.value) for item in statement.items]
    return all(each and each[0].name.startswith("mxnet.autograd.") for each in events)


def _early_assignment(target: tree.Node, loop: tree.For | tree.While) -> Iterator[Hazard]:
    binding = binding_of(target)
    if binding is None or binding.is_captured:
        yield hazard(target, "unseen", "is not used by other code before the loop assigns it")
    elif any(each is not target and syntax.contains(loop, each) for each in binding.definitions):
        yield hazard(target, "silent", "is also assigned elsewhere in the loop")
    elif any(syntax.contains(loop, e) and e.start < target.start for e in binding.references):
        yield hazard(target, "silent", "is read in the loop before it is assigned")
    elif len(binding.definitions) > 1 and paths.read_after(loop, binding):
        yield hazard(target, "doubt", "may be assigned even if the loop has no iterations")


def handler_around(node: tree.Node, frame: Frame) -> tree.Node | None:
    return next(handlers_around(node, frame), None)


def handlers_around(node: tree.Node, frame: Frame) -> Iterator[tree.Node]:
    """Each `try` or `with`, here or in a caller, that may go on after an exception in the node."""
    calls = (each.node for each in frame.chain() if each.activation is each and each.parent)
    managed = {e.node: e.managers for e in frame.chain() if isinstance(e, Within)}
    for place in (node, *calls):
        for outer in bindings.enclosing(place):
            if isinstance(outer, bindings.FunctionNode):
                break
            if isinstance(outer, tree.Try) and place.start < outer.body[-1].end:
                yield outer
            if isinstance(outer, tree.With) and not _passes_errors_on(managed.get(outer, [])):
                yield outer


def _passes_errors_on(managers: list[str]) -> bool:
    known = ("mxnet.", "builtins.open", "tqdm.", "name_scope")
    return bool(managers) and all(each.startswith(known) for each in managers)
