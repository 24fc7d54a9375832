"""Join a net's recurrent weights once, before the code that runs it hot."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Event, Frame
from mxlint.analysis.graphs.usage import copies_of
from mxlint.analysis.operators.rnn_weights import (
    JOIN,
    LOADS,
    RnnRun,
    array_reads,
    sharing,
    touches,
    writes_in_place,
)
from mxlint.analysis.program import Program
from mxlint.analysis.training import may_befall
from mxlint.analysis.values import Array, Block, Object, Value, constant
from mxlint.codemods import edits
from mxlint.codemods.plan import NoFixError
from mxlint.findings import Edit, Fix, Note
from mxlint.source import tree

# The layer is changed in place, so that every name for it, its `begin_state`, its handling of
# absent states and `save_parameters` stay as they are. Gluon 1.3 to 1.9 share these internals.
_JOIN_NOW = '''
def join_rnn_weights(block):
    """Join recurrent layers' weights once: MXNet 1.x does it at every call.

    For inference only. Later changes to the separate weights have no effect.
    """
    for child in block._children.values():
        join_rnn_weights(child)
    if isinstance(block, GLUON.HybridBlock):
        block._clear_cached_op()
    if type(block) not in (GLUON.rnn.RNN, GLUON.rnn.LSTM, GLUON.rnn.GRU):
        return
    parts = [
        getattr(block, "{}{}_{}_{}".format(side, layer, source, kind))
        for kind in ("weight", "bias")
        for layer in range(block._num_layers)
        for side in "lr"[: block._dir]
        for source in ("i2h", "h2h")
    ]
    if parts[0]._data is None:  # not initialised yet
        return
    flat = ND.concat(*[part.list_data()[0].reshape((-1,)) for part in parts], dim=0)
    block._params = GLUON.ParameterDict(block.prefix)
    joined = block.params.get_constant("joined", flat)
    joined.initialize(ctx=parts[0].list_ctx())

    def kernel(ops, inputs, states, *unused, **separate):
        weights = joined.data(inputs.context) if ops is ND else joined.var()
        swap = block._layout == "NTC"
        out = ops.RNN(
            inputs.swapaxes(0, 1) if swap else inputs, weights, *states,
            mode=block._mode, state_size=block._hidden_size, num_layers=block._num_layers,
            bidirectional=block._dir == 2, p=block._dropout, state_outputs=True
        )
        new_states = [out[i + 1] for i in range(len(states))]
        return (out[0].swapaxes(0, 1) if swap else out[0]), new_states

    block._forward_kernel = kernel
'''
_JOIN_LATER = '''
def join_rnn_weights_later(net):
    """Join the weights after the net's next call, which settles their shapes."""

    def forward(*args, **kwargs):
        del net.forward
        outputs = net.forward(*args, **kwargs)
        join_rnn_weights(net)
        return outputs

    net.forward = forward
'''
_HARMLESS_LATER = knowledge.words("hybridize begin_state state_info save_parameters name_scope")
_PLAIN_OPTIONS = knowledge.words("""
    hidden_size num_layers activation layout dropout bidirectional input_size dtype prefix params
    i2h_weight_initializer h2h_weight_initializer i2h_bias_initializer h2h_bias_initializer
""")
_MOST_PLAIN_POSITIONS = 10


def join_weights(program: Program, found: RnnRun, cause: Frame) -> Fix | Note:
    if obstacle := _odd_layer(program, found):
        return obstacle
    used = touches(program, found)
    if shared := sharing(program, found):
        return _no_fix(shared.node, "this block shares its parameters with another")
    for event in (*used, *writes_in_place(program, found), *copies_of(program, found.related)):
        if event.name not in _HARMLESS_LATER and may_befall(event, cause, found.net):
            return _no_fix(event.node, "this may need the separate weights after they are joined")
    has_shapes = _has_shapes(found, [*used, *program.done_to(found.net)], cause)
    function = JOIN if has_shapes else f"{JOIN}_later"
    if cause.root.role == "handler" and found.net.origin.frame.root.role == "module":
        placed = _after_setup(program, found, used, function)
    else:
        placed = next(_before_loops(program, found, cause, function), None)
    if placed is None:
        return Note(None, "no fix: found no place before the hot code where the net has a name")
    statement, call, activation = placed
    changes = (*_definitions(statement, has_shapes), call)
    assumptions = _assumptions(program, found, activation, cause)
    return Fix("join the recurrent weights once", changes, assumptions)


def _no_fix(node: tree.Node, reason: str) -> Note:
    return NoFixError(node, reason).note


def _odd_layer(program: Program, found: RnnRun) -> Note | None:
    inputs = (each for value in found.run.args.all() for each in value.each(Array))
    if program.opts_into_numpy or any(each.style == "np" for each in inputs):
        return Note(None, "no fix: the net runs on `mx.np` arrays")
    for block in found.net.family():
        node, args = block.origin.node, block.origin.args
        if block.api.startswith("gluonnlp.") and not block.part_of:
            return _no_fix(node, "GluonNLP builds layers here that the analysis cannot see")
        if block not in found.layers:
            continue
        if block.cls:
            return _no_fix(node, "this subclass may compute in its own way")
        if odd := [name for name in args.keywords if name not in _PLAIN_OPTIONS]:
            return _no_fix(node, f"this layer has the option `{odd[0]}`")
        if args.is_open or len(args.positional) > _MOST_PLAIN_POSITIONS:
            return _no_fix(node, "this layer may have a projection or clip its state")
    return None


def _has_shapes(found: RnnRun, used: list[Event], cause: Frame) -> bool:
    """Whether the weights exist before the hot code: sizes are given, loaded or inferred."""
    for event in used:
        is_certain = event.frame.branch is None or cause.is_inside(event.frame.branch)
        loads_all = event.name in LOADS and "allow_missing" not in event.args.keywords
        has_run = event.kind == "run" and event.index < cause.index and not event.frame.loops
        if is_certain and (loads_all or has_run):
            return True
    sizes = (
        layer.origin.args.get(None if layer.name == "RNN" else 5, "input_size")
        for layer in found.layers
    )
    return all(size is not None and constant(size) != 0 for size in sizes)


_Placed = tuple[tree.Node, Edit, Activation]


def _before_loops(
    program: Program, found: RnnRun, cause: Frame, function: str
) -> Iterator[_Placed]:
    """Before each loop that the net is older than, outermost first, while that is not hot."""
    made = found.net.origin.frame
    for loop in (each for each in cause.loops if each not in made.loops):
        outer = program.heat.cause(loop.parent) if loop.parent else None
        if outer and not made.is_inside(outer):
            return
        owner, statement = loop.activation.function, syntax.statement_of(loop.node)
        if (owner and isinstance(owner.node, tree.Lambda)) or statement.text.startswith("elif"):
            continue
        name = _name_at(program, found.net, loop.activation, statement)
        if name and edits.has_own_lines(statement):
            yield (
                statement,
                edits.insert_before(statement, [f"{function}({name})"]),
                loop.activation,
            )


def _after_setup(
    program: Program, found: RnnRun, used: list[Event], function: str
) -> _Placed | None:
    """A server sets its net up as the module is imported."""
    root = found.net.origin.frame.root
    steps = [found.net.origin, *(event for event in used if event.frame.root is root)]
    last = max(steps, key=lambda event: event.index)
    calls = [each.node for each in last.frame.chain(root) if isinstance(each, Activation)]
    statement = syntax.placements(calls[-1] if calls else last.node)[-1][0]
    if "__main__" in statement.text or not edits.has_own_lines(statement):
        return None
    end = tree.Node(statement.module, statement.end, statement.end)
    name = _name_at(program, found.net, root, end)
    if name is None:
        return None
    return statement, edits.insert_after(statement, [f"{function}({name})"]), root


def _name_at(program: Program, net: Block, scope: Activation, place: tree.Node) -> str | None:
    """An expression for the net just before `place`: a variable, or an attribute of one."""
    visible = _variables(program, scope, place)
    for name, value in visible.items():
        if _is_only_nets(value, net):
            return name
    for name, value in visible.items():
        for attribute, held in value.attributes.items() if isinstance(value, Object) else ():
            if attribute.isidentifier() and _is_only_nets(held, net):
                return f"{name}.{attribute}"
    return None


def _is_only_nets(value: Value, net: Block) -> bool:
    return net in value.options() and len(value.each(Block)) == len(value.options())


def _variables(program: Program, scope: Activation, place: tree.Node) -> dict[str, Value]:
    """The names whose last assignment before `place` gave them an object, locals first."""
    bound = {
        event.node: event.args.positional[0]
        for event in program.find("bind")
        if event.frame.activation is scope or event.frame.activation.role == "module"
    }
    found: dict[str, Value | None] = {}
    if scope.function and isinstance(definition := scope.function.node, tree.FunctionDef):
        names = [parameter.name for parameter in definition.params]
        given = {**dict(zip(names, scope.args.positional, strict=False)), **scope.args.keywords}
        plain = [parameter.name for parameter in definition.params if "*" not in parameter.kind]
        found = {name: given.get(name) if name in plain else None for name in names}
        found |= dict.fromkeys(set(syntax.assigned_names(definition.body)) - set(names))
        found |= _assigned(definition.body, bound, place.start)
        found = dict(sorted(found.items()))
    before = len(place.module.text) if scope.function else place.start
    for name, value in _assigned(place.module.body, bound, before).items():
        found.setdefault(name, value)
    return {name: value for name, value in found.items() if value}


def _assigned(
    body: list[tree.Node], bound: dict[tree.Node, Value], before: int
) -> dict[str, Value | None]:
    return {
        target.id: bound.get(target)
        for statement in syntax.statements(body)
        for target in syntax.targets(statement)
        if isinstance(target, tree.Name) and target.end <= before
    }


def _definitions(statement: tree.Node, has_shapes: bool) -> list[Edit]:
    """The functions that the file lacks, placed after the imports that lead up to MXNet's."""
    module = statement.module
    top = syntax.placements(statement)[-1][0]
    earlier = module.body[: module.body.index(top) + 1]
    imports = [each for each in earlier if isinstance(each, tree.Import | tree.ImportFrom)]
    first = next(
        (each for each in imports if "mxnet" in each.text), imports[-1] if imports else top
    )
    rest = [each for each in earlier[earlier.index(first) :] if each not in imports]
    last = earlier[earlier.index(rest[0]) - 1] if imports else None
    (gluon, for_gluon), (nd, for_nd) = (edits.spell(top, f"mxnet.{n}") for n in ("gluon", "nd"))
    changes = []
    for source in (_JOIN_NOW,) if has_shapes else (_JOIN_NOW, _JOIN_LATER):
        if source.partition("(")[0] + "(" in module.text:
            continue
        text = re.sub(r"\bND\b", nd, source.replace("GLUON", gluon)).strip()
        text = text.replace("    ", edits.indent_step(module))
        if last and edits.has_own_lines(last):
            gap = "" if module.text.startswith("\n\n\n", edits.line_end(last)) else "\n"
            changes.append(edits.insert(module, edits.line_end(last), f"\n\n\n{text}{gap}"))
        else:
            changes.append(edits.insert_before(top, [*text.split("\n"), "", ""]))
    return [*dict.fromkeys([*for_gluon, *for_nd]), *changes] if changes else []


def _assumptions(
    program: Program, found: RnnRun, activation: Activation, cause: Frame
) -> tuple[str, ...]:
    function = activation.function
    callers = [each for each in program.activations if function and each.function is function]
    is_shared = function and (len(callers) > 1 or function.node.module is not program.entry)
    is_seen = not (cause.activation.is_assumed or is_shared or array_reads(program, found))
    if is_seen and not any(block.escape or block.is_several for block in found.related):
        return ()
    return ("no other code trains the net, or loads, casts or moves its weights, after this point",)
