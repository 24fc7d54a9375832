"""Find a place before a hot loop, and a name that a block has there."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Frame
from mxlint.analysis.flow import bindings
from mxlint.analysis.nets.training import layers_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object, Value
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan
from mxlint.source import tree


def symbolic_namespace(place: tree.Node) -> str | None:
    """What the `hybrid_forward` around this place calls its `F`."""
    function = bindings.function_of(place)
    if isinstance(function, tree.FunctionDef) and function.name == "hybrid_forward":
        return function.params[1].name if function.params[1:] else None
    return None


def namespace_at(plan: Plan, place: tree.Node) -> str:
    """How code at this place names the operators of `mx.nd`."""
    return symbolic_namespace(place) or plan.spell(place, "mxnet.nd")


_DEEPEST_ATTRIBUTE = 3


def before_loops(program: Program, frame: Frame, block: Block) -> Iterator[tuple[tree.Node, str]]:
    """The loops that the block is older than, outermost first, each with the block's name there."""
    made = block.origin.frame
    for loop in (each for each in frame.loops if each not in made.loops):
        outer = program.heat.cause(loop.parent) if loop.parent else None
        if outer and not made.is_inside(outer):
            return
        statement = syntax.statement_of(loop.node)
        is_in_lambda = isinstance(bindings.function_of(loop.node), tree.Lambda)
        name = name_at(program, block, statement, statement.start)
        if name and edits.starts_own_line(statement) and not is_in_lambda:
            yield statement, name


def name_at(program: Program, block: Block, statement: tree.Node, offset: int) -> str | None:
    """A variable, or a part of one, that holds the block at an offset near the statement."""
    index, function = bindings.index_of(statement.module), bindings.function_of(statement)
    own = (each for each in syntax.walk([function] if function else []))
    local = [each for each in map(bindings.binding_of, own) if each and not each.is_global]
    hidden = {each.name for each in local}
    visible = [each for each in dict.fromkeys(local) if each.scope.node is function]
    visible += [each for each in index.top.bindings.values() if each.name not in hidden]
    found = []
    for binding in visible:
        is_outer = binding.scope.node is not function
        earlier = [each for each in binding.definitions if is_outer or each.end <= offset]
        values = program.values_of(earlier[-1]) if earlier else []
        if earlier and isinstance(earlier[-1], tree.Parameter | tree.Alias):
            values = [each for read in binding.references[:1] for each in program.values_of(read)]
        if values and all(isinstance(each, Object) for each in values):
            paths = (path_to(program, each, block) for each in values)
            found += [binding.name + each for each in paths if each is not None]
    return min(found, key=lambda name: name.count(".") + name.count("["), default=None)


def path_to(program: Program, holder: Value, block: Block, depth: int = 0) -> str | None:
    """The attributes and positions that lead from an object to the block."""
    if holder is block:
        return ""
    if not isinstance(holder, Object) or depth == _DEEPEST_ATTRIBUTE:
        return None
    parts = {f".{name}": each for name, each in holder.attributes.items() if name.isidentifier()}
    layers = layers_of(program, holder) if isinstance(holder, Block) else []
    parts |= {f"[{position}]": each for position, each in enumerate(layers)}
    for step, part in parts.items():
        if (rest := path_to(program, part, block, depth + 1)) is not None:
            return step + rest
    return None
