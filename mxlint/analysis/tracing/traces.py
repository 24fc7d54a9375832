"""Can a forward method be traced? It is judged once, over all its runs and its helpers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.decorators import unknown_decorators
from mxlint.analysis.events import Activation, Event, ProjectCall
from mxlint.analysis.flow.attributes import attributes_named
from mxlint.analysis.flow.bindings import (
    assigned_value,
    binding_of,
    function_of,
    index_of,
    is_target,
    parent_of,
    variable_of,
)
from mxlint.analysis.flow.paths import definitions_reaching
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.unrolling import is_fused_unroll, is_in_fused_unroll
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.tracing import symbolic, understood, untraceable
from mxlint.analysis.tracing.sizes.rewrites import size_cures
from mxlint.analysis.tracing.skipped import skipped_events
from mxlint.analysis.values import Api, Array, Block, Function, Items, Object, Value, kind_of_class
from mxlint.knowledge.arrays import SPLITS
from mxlint.knowledge.tracing import ARRAY_ONLY
from mxlint.source import tree


class Trace:
    """All that one forward method does, without what its children's do."""

    def __init__(self, program: Program, forward: Function) -> None:
        self.program = program
        self.forward = forward
        self.events: list[Event] = []
        self.activations: dict[tree.Node, list[Activation]] = defaultdict(list)
        """The runs of the forward method and of each helper, by definition."""
        self.unfollowed: list[ProjectCall] = []
        """Its calls that the analysis passed over, as it does with a much-used helper."""
        self.is_symbolic = program.version < (2, 0)
        owner = forward.owner
        is_plain = owner is not None and kind_of_class(owner)[1] == knowledge.BLOCK
        self.needs_renaming = self.is_symbolic and is_plain and forward.name == "forward"

    @property
    def inputs(self) -> list[tree.Parameter]:
        return self.forward.node.params[2 if self.forward.name == "hybrid_forward" else 1 :]

    @cached_property
    def _nodes(self) -> list[tuple[tree.Node, tree.Node]]:
        """Each node in the bodies of the forward method and its helpers, with its function."""
        return [
            (node, function)
            for function in self.activations
            for node in syntax.walk(
                e for e in function.children() if not isinstance(e, tree.Parameter)
            )
        ]

    @cached_property
    def outer_reads(self) -> list[tree.Node]:
        """The globals, enclosing variables and attributes that it reads, and so freezes."""
        return [node for node, function in self._nodes if self._is_outer_read(node, function)]

    def _is_outer_read(self, node: tree.Node, function: tree.Node) -> bool:
        if not isinstance(node, tree.Name | tree.Attribute) or is_target(node):
            return False
        values = self.program.values_of(node)
        if isinstance(node, tree.Attribute):
            owners = self.program.values_of(node.value)
            is_state = not all(isinstance(each, Api | Array | Items) for each in owners)
            return bool(values) and is_state
        binding = binding_of(node)
        is_free = binding is not None and binding.scope.runs_in.node is not function
        return is_free and not all(isinstance(each, Api) for each in values)

    @cached_property
    def names(self) -> frozenset[str]:
        """The names and attributes in its code."""
        return frozenset(syntax.last_name(node) for node, _ in self._nodes)

    @cached_property
    def own_parameters(self) -> list[str]:
        """The attributes that `hybrid_forward` is given as keywords."""
        blocks = [each.receiver for each in self.activations[self.forward.node]]
        names = (name for block in blocks for name in parameters_of(block))
        return list(dict.fromkeys(names))

    @cached_property
    def hazards(self) -> list[Hazard]:
        program = self.program
        found = [each for event in self.events if (each := self._judge(event))]
        judged = {each.node for each in found if not each.cure}
        for definition, runs in self.activations.items():
            found += self._as_written(definition)
            if self.needs_renaming and runs[0].function:
                guessed = skipped_events(runs[0].function, runs[0], self.events)
                found += [each for event in guessed if (each := self._judge(event))]
        for call in self.unfollowed:
            if not self._was_followed(call.function):
                found.append(hazard(call.node, "unseen", "can be traced"))
        for read in self.outer_reads:
            if isinstance(read, tree.Name) and any(e.each(Array) for e in program.values_of(read)):
                found.append(hazard(read, "breaks", "is an array from outside the net"))
        by_node: dict[tree.Node, Hazard] = {}
        for each in found:
            earlier = by_node.setdefault(each.node, each)
            if _rank(each) > _rank(earlier):
                by_node[each.node] = each
        assumed = self._cure_sizes(by_node)
        doubts = [each for each in self._doubts(by_node) if each.node not in judged] + assumed
        return list(dict.fromkeys([*self._with_namespace(list(by_node.values())), *doubts]))

    def _cure_sizes(self, known: dict[tree.Node, Hazard]) -> list[Hazard]:
        """Add the rewrites that do without shapes, and give what they assume."""
        found = [e for each in self.activations for e in size_cures(self.program, each)]
        for cure in (each for each in found if each.cure):
            # The hazards inside keep their words, for the rules that report them.
            for node in syntax.walk([cure.node]) if cure.cure == "size" else ():
                if node in known:
                    known[node] = known[node]._replace(cure="size")
            known[cure.node] = known.get(cure.node, cure)._replace(
                cure=cure.cure, operator=cure.operator
            )
        return [each for each in found if not each.cure]

    def _doubts(self, known: dict[tree.Node, Hazard]) -> Iterator[Hazard]:
        """About the steps that no cure rewrites."""
        rewritten = [each.node for each in known.values() if each.cure in ("parameter", "size")]
        for event in self.events:
            _, sizes = symbolic.reshape_parts(event.node) or (None, [])
            is_cured = event.node in known and known[event.node].cure not in ("", "namespace")
            is_inside = any(syntax.contains(each, event.node) for each in rewritten)
            if not (is_cured or is_inside or any(each in rewritten for each in sizes)):
                yield from filter(None, [understood.doubt_about(self.program, event)])

    def _judge(self, event: Event) -> Hazard | None:
        program = self.program
        if test := untraceable.symbol_test(program, event):
            return hazard(test, "unseen", "leads to the same results on both sides")
        found = untraceable.in_any_version(event, self.is_symbolic, self._was_followed)
        if found is None and self.is_symbolic:
            found = untraceable.in_version_1(event) or symbolic.hazard_of(program, event)
        if found and found.cure == "namespace" and not untraceable.is_named_outright(event):
            return found._replace(cure="")
        return found or (None if self.is_symbolic else untraceable.in_version_2(program, event))

    def _was_followed(self, function: Function) -> bool:
        return function.node in self.activations or function.node in traces(self.program)

    def _as_written(self, definition: tree.Node) -> Iterator[Hazard]:
        """Hazards that leave no event, because the analysis does not know the value."""
        for decorator in unknown_decorators(definition):
            yield Hazard(decorator, "unseen", f"`@{syntax.last_name(decorator)}` can be traced")
        seen = {event.node for event in self.events}
        seen |= {node.func for node in seen if isinstance(node, tree.Call)}
        for node in syntax.walk([definition]):
            match node:
                case tree.Simple(kind="global" | "nonlocal"):
                    yield hazard(node, "breaks", "is assigned only while the net is traced")
                case tree.Call(
                    func=tree.Attribute(value=tree.Attribute(value=owner, attr=name), attr="data")
                ) if self.needs_renaming and self.is_self(owner) and name in self.own_parameters:
                    yield hazard(node, "breaks", "gives an array", "parameter", name)
                case tree.Attribute() if node not in seen and self._needs_array(node):
                    yield hazard(node, "unseen", "is not reached with one of the net's arrays")
                case tree.Subscript() if self.is_symbolic and _is_split(node.value):
                    if any(getattr(each, "op", "") == "-" for each in syntax.walk([node.index])):
                        yield hazard(node, "breaks", "counts from the end of a symbol's outputs")
                case tree.BinOp() | tree.Attribute() if self.is_symbolic:
                    if any(_needs_list(node, each) for each in node.children()):
                        yield hazard(node, "breaks", "needs a list, and a split symbol is none")

    def is_self(self, node: tree.Node) -> bool:
        """Whether this is the forward method's own instance."""
        binding = binding_of(node)
        return binding is not None and binding.definitions == self.forward.node.params[:1]

    def _needs_array(self, node: tree.Attribute) -> bool:
        if node.attr not in ARRAY_ONLY or node.attr == "copy":
            return False
        variable = variable_of(node)
        first = variable.binding.definitions[0] if variable else None
        is_own = any(isinstance(each, Block) for each in self.program.values_of(node.value))
        is_own |= isinstance(node.value, tree.Attribute) and self.is_self(node.value.value)
        return not (
            is_own or isinstance(first, tree.Alias) or symbolic.is_namespace_parameter(first)
        )

    def _with_namespace(self, hazards: list[Hazard]) -> list[Hazard]:
        """Keep the cures that can reach `F`, handing it down to helpers where needed."""
        settled: list[Hazard] = []
        for each in hazards:
            is_inside_cure = any(
                other.cure == "parameter"
                and other.node is not each.node
                and syntax.contains(other.node, each.node)
                for other in hazards
            )
            if is_inside_cure:
                continue
            needs_f = each.cure in ("namespace", "broadcast", "detach")
            handed = self._hand_down(each.node, ()) if needs_f else []
            settled += [each._replace(cure="")] if handed is None else [each, *handed]
        return list(dict.fromkeys(settled))

    def _hand_down(self, node: tree.Node, path: tuple[tree.Node, ...]) -> list[Hazard] | None:
        around = [each for each in syntax.ancestors(node) if isinstance(each, tree.FunctionDef)]
        if self.needs_renaming and self.forward.node in around:
            return []
        if any(each.name == "F" for function in around for each in function.params):
            return []
        runs = self.activations.get(around[-1], []) if around else []
        helper = runs[0].function if runs else None
        if not (self.needs_renaming and helper and helper.owner in (None, self.forward.owner)):
            return None
        calls = list(dict.fromkeys(run.node for run in runs))
        is_private = _has_no_other_mentions(self.program, helper, calls)
        is_plain = not helper.decorators and bool(helper.node.params)
        if not is_plain or helper.node in path or not is_private:
            return None
        handed = [Hazard(helper.node, "breaks", f"`{helper.name}` needs `F`", "pass-namespace")]
        for call in calls:
            above = self._hand_down(call, (*path, helper.node))
            if above is None or (helper.owner and not _is_on_own_instance(call)):
                return None
            handed += [hazard(call, "breaks", "needs `F`", "pass-namespace"), *above]
        return handed


def _rank(found: Hazard) -> int:
    if found.cure in ("parameter", "reshape"):
        return 4
    return 3 if found.is_obstacle else 2 if found.effect == "unseen" else 1 if found.cure else 0


def _has_no_other_mentions(program: Program, helper: Function, calls: list[tree.Node]) -> bool:
    binding = binding_of(helper.node)
    names = binding.references if binding else []
    mentions = [*names, *attributes_named(program, helper.name)]
    is_overridden = sum(helper.name in each.members for each in program.classes) > 1
    is_imported = any(helper.name in index_of(each).imports for each in program.modules)
    return not is_overridden and not is_imported and all(parent_of(e) in calls for e in mentions)


def _is_on_own_instance(call: tree.Node) -> bool:
    match call, function_of(call):
        case tree.Call(func=tree.Attribute(value=owner)), tree.FunctionDef(params=[first, *_]):
            return binding_of(owner) is binding_of(first)
    return False


def _is_split(node: tree.Node) -> bool:
    definitions = definitions_reaching(node) if isinstance(node, tree.Name) else []
    values = [assigned_value(each) for each in definitions] or [node]
    return any(isinstance(each, tree.Call) and syntax.last_name(each) in SPLITS for each in values)


def _needs_list(use: tree.Node, operand: tree.Node) -> bool:
    if not _is_split(operand):
        return False
    if isinstance(use, tree.Attribute):
        row = knowledge.method("list", use.attr)
        return row is not None and "self" in row.writes
    return any(isinstance(each, tree.Collection) for each in use.children())


def parameters_of(block: Value) -> list[str]:
    attributes = block.attributes if isinstance(block, Block) else {}
    return [
        name
        for name, value in attributes.items()
        if any(each.kind == "parameter" for each in value.each(Object))
    ]


@once_per_program
def traces(program: Program) -> dict[tree.Node, Trace]:
    """By the definition of the forward method."""
    found: dict[tree.Node, Trace] = {}
    for activation in program.activations:
        forward = activation.forward.function if activation.forward else None
        function = activation.function
        if forward and function and not is_fused_unroll(program, function.node):
            if forward.node not in found:
                found[forward.node] = Trace(program, forward)
            found[forward.node].activations[function.node].append(activation)
    for event in program.events if found else ():
        forward = event.frame.forward.function if event.frame.forward else None
        if forward and not is_in_fused_unroll(program, event.node):
            found[forward.node].events.append(event)
    for call in program.calls if found else ():
        forward = call.frame.forward.function if call.frame.forward else None
        if forward and call.activation is None:
            found[forward.node].unfollowed.append(call)
    return found
