"""Can a forward method be traced? It is judged once, over all its runs and its helpers."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.decorators import unknown_decorators
from mxlint.analysis.events import Activation, Event
from mxlint.analysis.graphs import symbolic, untraceable
from mxlint.analysis.graphs.skipped import skipped_events
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.in_place import CHANGES
from mxlint.analysis.interpreter.scopes import Imported
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Api, Array, Block, Function, Object, Value, kind_of_class
from mxlint.source import tree


class Trace:
    """All that one forward method does, without what its children's do."""

    def __init__(self, program: Program, forward: Function) -> None:
        self.program = program
        self.forward = forward
        self.events: list[Event] = []
        self.activations: dict[tree.Node, list[Activation]] = defaultdict(list)
        """The runs of the forward method and of each helper, by definition."""
        self.is_symbolic = program.version < (2, 0)
        owner = forward.owner
        is_plain = owner is not None and kind_of_class(owner)[1] == knowledge.BLOCK
        self.needs_renaming = self.is_symbolic and is_plain and forward.name == "forward"

    @cached_property
    def reads(self) -> list[Event]:
        """The reads of objects' attributes, the block's own among them."""
        found = (e for e in self.events if e.kind == "attribute" and isinstance(e.receiver, Object))
        return list({(each.node, each.receiver): each for each in found}.values())

    @cached_property
    def free_names(self) -> dict[tree.Name, Value]:
        """Each use of a global or of an enclosing function's variable, with its last value."""
        found = {}
        for function in filter(None, (runs[0].function for runs in self.activations.values())):
            local = untraceable.local_names(function)
            for node in syntax.walk([function.node]):
                if isinstance(node, tree.Name) and node.id not in local:
                    home = function.scope.home_of(node.id)
                    value = home.names[node.id] if home else None
                    value = value.value if isinstance(value, Imported) else value
                    if value and not isinstance(value, Api | Function):
                        found[node] = value
        return found

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", " ".join(node.text for node in self.activations)))

    @cached_property
    def own_parameters(self) -> list[str]:
        """The attributes that `hybrid_forward` is given as keywords."""
        blocks = [each.receiver for each in self.activations[self.forward.node]]
        names = (name for block in blocks for name in parameters_of(block))
        return list(dict.fromkeys(names))

    @cached_property
    def hazards(self) -> list[Hazard]:
        found = [each for event in self.events if (each := self._judge(event))]
        for definition, runs in self.activations.items():
            found += self._as_written(definition)
            if self.needs_renaming and runs[0].function:
                guessed = skipped_events(runs[0].function, runs[0], self.events)
                found += [each for event in guessed if (each := self._judge(event))]
        for name, value in self.free_names.items():
            if value.each(Array):
                found.append(hazard(name, "breaks", "is an array from outside the net"))
        by_node: dict[tree.Node, Hazard] = {}
        for each in found:
            earlier = by_node.setdefault(each.node, each)
            if _rank(each) > _rank(earlier):
                by_node[each.node] = each
        return self._with_namespace(list(by_node.values()))

    def _judge(self, event: Event) -> Hazard | None:
        if test := untraceable.symbol_test(event):
            return hazard(test, "unseen", "leads to the same results on both sides")
        found = untraceable.in_any_version(event, self.is_symbolic, self._was_followed)
        if found is None and self.is_symbolic:
            is_numpy = self.program.opts_into_numpy
            found = untraceable.in_version_1(event) or symbolic.hazard_of(
                event, is_numpy, self.needs_renaming
            )
        if found and found.cure == "namespace" and not untraceable.is_named_outright(event):
            return found._replace(cure="")
        return found or (None if self.is_symbolic else untraceable.in_version_2(event))

    def _was_followed(self, function: Function) -> bool:
        return function.node in self.activations or function.node in traces(self.program)

    def _as_written(self, definition: tree.Node) -> Iterator[Hazard]:
        """Hazards that leave no event, because the analysis does not know the value."""
        for decorator in unknown_decorators(definition):
            yield Hazard(
                decorator, "unseen", f"`@{decorator.text.partition('(')[0]}` can be traced"
            )
        seen = {event.node for event in self.events}
        seen |= {node.func for node in seen if isinstance(node, tree.Call)}
        splits = set()
        for node in syntax.walk([definition]):
            match node:
                case tree.Simple(kind="global" | "nonlocal"):
                    yield hazard(node, "breaks", "is assigned only while the net is traced")
                case tree.Call(
                    func=tree.Attribute(value=tree.Attribute(value=owner, attr=name), attr="data")
                ) if self.needs_renaming and owner.text == "self" and name in self.own_parameters:
                    if definition is self.forward.node:
                        yield hazard(node, "breaks", "gives an array", "parameter", name)
                case tree.Attribute() if node not in seen and _needs_array(node):
                    yield hazard(node, "unseen", "is not reached with one of the net's arrays")
                case tree.Assign(targets=[target]) if _is_split(node.value):
                    splits.add(target.text)
                case tree.Subscript() if self.is_symbolic and "-" in node.index.text:
                    if node.value.text in splits or _is_split(node.value):
                        yield hazard(node, "breaks", "counts from the end of a symbol's outputs")
                case tree.BinOp() | tree.Attribute() if self.is_symbolic:
                    if any(_needs_list(node, each, splits) for each in node.children()):
                        yield hazard(node, "breaks", "needs a list, and a split symbol is none")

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
        mentions = sum(len(re.findall(rf"\b{helper.name}\b", m.text)) for m in self.program.modules)
        is_plain = not helper.decorators and bool(helper.node.params)
        if not is_plain or helper.node in path or mentions != len(calls) + 1:
            return None
        handed = [Hazard(helper.node, "breaks", f"`{helper.name}` needs `F`", "pass-namespace")]
        if helper.owner is None:
            handed.append(Hazard(helper.node, "doubt", f"no other file calls `{helper.name}`"))
        for call in calls:
            above = self._hand_down(call, (*path, helper.node))
            if above is None or (helper.owner and not call.text.startswith("self.")):
                return None
            handed += [hazard(call, "breaks", "needs `F`", "pass-namespace"), *above]
        return handed


def _rank(found: Hazard) -> int:
    if found.cure in ("parameter", "reshape"):
        return 4
    return 3 if found.is_obstacle else 2 if found.effect == "unseen" else 1 if found.cure else 0


def _is_split(node: tree.Node) -> bool:
    names = ("split", "split_v2", "SliceChannel")
    return isinstance(node, tree.Call) and node.func.text.endswith(names)


def _needs_list(use: tree.Node, operand: tree.Node, splits: set[str]) -> bool:
    if operand.text not in splits and not _is_split(operand):
        return False
    if isinstance(use, tree.Attribute):
        return use.attr in CHANGES
    return any(isinstance(each, tree.Collection) for each in use.children())


def _needs_array(node: tree.Attribute) -> bool:
    is_own = node.value.text.startswith(("self.", "np.", "numpy.", "F.", "nd.", "mx."))
    names = symbolic.ARRAY_ONLY - {"copy"}
    return node.attr in names and not is_own and node.value.text not in ("self", "np", "F")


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
        if forward and activation.function:
            if forward.node not in found:
                found[forward.node] = Trace(program, forward)
            found[forward.node].activations[activation.function.node].append(activation)
    for event in program.events if found else ():
        forward = event.frame.forward.function if event.frame.forward else None
        if forward:
            found[forward.node].events.append(event)
    return found
