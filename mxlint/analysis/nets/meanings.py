"""What one use of a block or of its parameters means for a graph."""

from __future__ import annotations

from typing import Literal, TypeAlias

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.flow.bindings import assigned_value, function_of, parent_of
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Const, Function, Member, Object, Value, constant, objects
from mxlint.knowledge import net_effects
from mxlint.knowledge.gluon import ADDS_CHILD
from mxlint.knowledge.net_effects import NetEffect
from mxlint.knowledge.python import HAND_ON_ITEMS
from mxlint.source import tree

Role: TypeAlias = Literal["block", "parameters", "parameter"]
Meaning: TypeAlias = NetEffect | Literal["run", "setting", "unknown"]
"""A "setting" assigns a block's plain attribute."""


def meaning_of(program: Program, role: Role, use: Use, blocks: list[Block]) -> Meaning:
    if use.kind in ("test", "identity"):
        return "none"
    if use.kind == "format":
        return "name" if role != "parameter" else "none"
    if use.kind == "argument":
        return _as_argument(program, role, use)
    if use.kind == "child":
        return "new structure" if role == "block" or use.is_held else "none"
    if use.is_held:
        return "unknown"
    if role == "block":
        return _on_block(program, use, blocks)
    if role == "parameters":
        return _on_parameters(use)
    if use.kind == "store":
        return net_effects.PARAMETER_STORES.get(use.name, "unknown")
    return _member("parameter", use)


def _member(role: Role, use: Use) -> Meaning:
    if use.kind not in ("method", "attribute"):
        return "unknown"
    meaning: Meaning = net_effects.MEMBERS[role].get(use.name) or "unknown"
    if not isinstance(call := use.site, tree.Call):
        # A method that is not called here may be called by anyone.
        row = knowledge.method(role, use.name)
        return "unknown" if row and not row.is_attribute else meaning
    if use.name == "setattr":
        attribute = getattr(call.args[0].value, "value", None) if call.args else None
        return net_effects.PARAMETER_STORES.get(str(attribute), "unknown")
    is_setup = use.name == "initialize" or use.name.startswith("load")
    return "new gradients" if is_setup and _may_renew(call) else meaning


def _may_renew(call: tree.Call) -> bool:
    given = (syntax.argument(call, at, name) for name, at in net_effects.RENEWING_OPTIONS.items())
    flags = [each.value for each in given if each]
    return any(each.star for each in call.args) or any(
        not (isinstance(flag, tree.Constant) and not flag.value) for flag in flags
    )


def _on_parameters(use: Use) -> Meaning:
    is_lookup = use.kind == "operand" and isinstance(use.site, tree.Compare)
    if use.kind == "iterate" or is_lookup:
        return "none"
    if use.kind == "index" or (use.kind == "method" and use.name in ("values", "items")):
        return "parameter"
    if use.kind == "method" and use.name == "update":
        return "none"
    return _member("parameters", use)


def _on_block(program: Program, use: Use, blocks: list[Block]) -> Meaning:
    events = program.events_at(use.site)
    if use.kind == "call":
        return _on_call(program, use)
    if use.kind in ("index", "iterate"):
        return "part"
    if use.kind == "store":
        value = assigned_value(use.site)
        given = program.values_of(value) if value else []
        is_part = any(objects(each, "block") or objects(each, "parameter") for each in given)
        return "new structure" if is_part or not given else "setting"
    if use.kind not in ("method", "attribute"):
        return "unknown"
    attribute = use.site.func if isinstance(use.site, tree.Call) else use.site
    # Code that the run did not get to may be about any of the blocks.
    owners = [each for each in program.values_of(use.node) or blocks if isinstance(each, Block)]
    own = [found for block in owners if (found := _own_member(block, use.name))]
    if use.kind == "method" and use.name in ("forward", "hybrid_forward", "__call__"):
        return "unknown"
    if use.name == "__init__" or (program.calls_at(use.site) and not events):
        return "none"
    if own:
        return _own_meaning(program, own, use)
    if any(isinstance(each, Block) for each in program.values_of(attribute)):
        return _on_call(program, use) if use.kind == "method" else "part"
    is_from_zoo = any(each.api.startswith("gluoncv.") for each in owners)
    if is_from_zoo and use.name in net_effects.ZOO_MEMBERS:
        return net_effects.ZOO_MEMBERS[use.name]
    return _member("block", use)


def _on_call(program: Program, use: Use) -> Meaning:
    """A forward method's own calls are judged with it, also in branches that are not taken."""
    events = program.events_at(use.site)
    if not events:
        calls = program.calls_of(function_of(use.site) or use.site)
        is_traced = any(each.activation and each.activation.role == "forward" for each in calls)
        return "run" if is_traced else "unknown"
    is_lost = any(e.kind == "run" and not e.name and not e.frame.root.is_assumed for e in events)
    is_built = any(isinstance(each.receiver, Block) for each in events)
    return "run" if is_built and not is_lost else "unknown"


def _own_member(block: Block, name: str) -> Value | None:
    return block.attributes.get(name) or (block.cls.find(name) if block.cls else None)


def _own_meaning(program: Program, values: list[Value], use: Use) -> Meaning:
    """An attribute that the project defines. Its methods are searched through their `self`."""
    options = [each for value in values for each in value.options()]
    if any(isinstance(each, Block) for each in options):
        return _on_call(program, use) if use.kind == "method" else "part"
    if any(isinstance(each, Object) and each.kind == "parameter" for each in options):
        return "parameter"
    is_code = any(isinstance(each, Function | Member) for each in options)
    return "unknown" if is_code and not program.calls_at(use.site) else "none"


def _as_argument(program: Program, role: Role, use: Use) -> Meaning:
    name, events = use.name, program.events_at(use.site)
    if name in net_effects.COPIERS:
        return "copy"
    if name in net_effects.NET_TAKERS:
        return net_effects.NET_TAKERS[name]
    if name in ("builtins.setattr", "builtins.getattr") and not use.is_held:
        return _by_name(program, role, use)
    if role != "block":
        is_merged = name == "update" and all(objects(e.receiver, "parameters") for e in events)
        if is_merged and isinstance(use.site, tree.Call):
            return "none" if _is_only_trained(program, use.site) else "unknown"
        is_listed = role == "parameters" or not name.startswith("builtins.")
        return net_effects.PARAMETER_TAKERS.get(name, "unknown") if is_listed else "unknown"
    if name in ADDS_CHILD and all(isinstance(e.receiver, Block) for e in events):
        return "new structure"
    if name in ("builtins.isinstance", "builtins.type"):
        return "name"
    if name == "builtins.len" or name.endswith(".__init__") or name == "__init__":
        return "none"
    if name == "builtins.hasattr":
        return "none"
    if name in HAND_ON_ITEMS:
        return "none" if _goes_to_loop(use.site) else "unknown"
    is_container = knowledge.kind_of(name) == "block" and name.startswith("mxnet.")
    return "none" if is_container else "unknown"


def _by_name(program: Program, role: Role, use: Use) -> Meaning:
    """`getattr` and `setattr`."""
    given = [each.args for each in program.events_at(use.site) if each.kind == "call"]
    if use.name == "builtins.getattr":
        values = program.values_of(use.site)
        is_plain = bool(values) and all(isinstance(each, Const) for each in values)
        is_child = role == "block" and any(isinstance(each, Block) for each in values)
        return "none" if is_plain else "part" if is_child else "unknown"
    if role == "parameter":
        meanings = {net_effects.PARAMETER_STORES.get(str(constant(e.get(1)))) for e in given}
        return (meanings.pop() if len(meanings) == 1 else None) or "unknown"
    is_child = all(isinstance(each.get(2), Block) for each in given)
    return "new structure" if role == "block" and is_child else "unknown"


def _goes_to_loop(call: tree.Node) -> bool:
    """The run follows these into the loop's variables, and the search starts there too."""
    loop = parent_of(call)
    return isinstance(loop, tree.For | tree.Generator) and loop.iter is call


def _is_only_trained(program: Program, update: tree.Call) -> bool:
    """Whether the collection that `update` adds parameters to goes only to a Trainer."""
    assert isinstance(update.func, tree.Attribute)
    makers = [
        e for value in program.values_of(update.func.value) for e in program.expressions_of(value)
    ]
    return all(
        use.name == "update" or use.name in net_effects.PARAMETER_TAKERS
        for maker in makers
        for use in uses_of(program, maker)
    )
