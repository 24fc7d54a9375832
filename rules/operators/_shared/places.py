"""Find places for new code, and the names by which code there reaches a block or `mx.nd`."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Frame
from mxlint.analysis.flow import bindings
from mxlint.analysis.nets.training import layers_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object, Value
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan
from mxlint.source import tree

_DEEPEST_ATTRIBUTE = 3


def symbolic_namespace(place: tree.Node) -> str | None:
    """The name of the `F` parameter of the `hybrid_forward` around this place; None outside one."""
    function = bindings.function_of(place)
    if isinstance(function, tree.FunctionDef) and function.name == "hybrid_forward":
        return function.params[1].name if function.params[1:] else None
    return None


def namespace_at(plan: Plan, place: tree.Node) -> str:
    """Code for the operators' module here: `F` in a `hybrid_forward`, else such as `mx.nd`."""
    return symbolic_namespace(place) or plan.spell(place, "mxnet.nd")


def before_loop(program: Program, frame: Frame, block: Block) -> tuple[tree.Node, str] | None:
    """The outermost loop around `frame` before which code can name the block, and that name."""
    built_in = block.origin.frame
    for loop in (each for each in frame.loops if each not in built_in.loops):
        hot_outer = program.heat.cause(loop.parent) if loop.parent else None
        if hot_outer and not built_in.is_inside(hot_outer):
            break
        statement = syntax.statement_of(loop.node)
        is_in_lambda = isinstance(bindings.function_of(loop.node), tree.Lambda)
        name = name_at(program, block, statement, statement.start)
        if name and edits.starts_own_line(statement) and not is_in_lambda:
            return statement, name
    return None


def name_at(program: Program, block: Block, statement: tree.Node, offset: int) -> str | None:
    """The shortest code for the block, such as `model.net[0]`, valid at `offset` in the file."""
    index, function = bindings.index_of(statement.module), bindings.function_of(statement)
    mentioned = map(bindings.binding_of, syntax.walk([function] if function else []))
    local = [binding for binding in mentioned if binding and not binding.is_global]
    hidden = {each.name for each in local}
    visible = [each for each in dict.fromkeys(local) if each.scope.node is function]
    visible += [each for each in index.top.bindings.values() if each.name not in hidden]
    names = []
    for binding in visible:
        is_outer = binding.scope.node is not function
        earlier = [each for each in binding.definitions if is_outer or each.end <= offset]
        values = program.values_of(earlier[-1]) if earlier else []
        if earlier and isinstance(earlier[-1], tree.Parameter | tree.Alias):
            values = [each for read in binding.references[:1] for each in program.values_of(read)]
        if all(isinstance(each, Object) for each in values):
            paths = (path_to(program, each, block) for each in values)
            names += [binding.name + each for each in paths if each is not None]
    return min(names, key=lambda name: name.count(".") + name.count("["), default=None)


def path_to(program: Program, holder: Value, block: Block, depth: int = 0) -> str | None:
    """The code that leads from `holder` to the block, such as `.features[0]`; None if none does."""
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
