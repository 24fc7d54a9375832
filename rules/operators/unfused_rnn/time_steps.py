from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.arrays.operations import operation_at
from mxlint.analysis.arrays.reads import is_always_array
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.loops.heat import is_update
from mxlint.analysis.loops.iterations import Iteration, overlap
from mxlint.analysis.loops.variation import inputs_of, variables_in
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import is_within
from mxlint.analysis.values import Block
from mxlint.codemods import edits
from mxlint.codemods.names import Names
from mxlint.codemods.plan import Plan
from mxlint.codemods.splicing import as_statements, indented, spliced, with_comments
from mxlint.source import tree

from .._shared.early_work import ordering_hazards, reads_outside
from .._shared.options import certain_value, is_certain
from .._shared.places import symbolic_namespace
from .._shared.row_wise import Batched
from .._shared.stacking import Samples, Stacker, counted_samples
from .detect import Stepping, state_variables

_LAST_STEP = ".slice_axis(axis=0, begin=-1, end=None).squeeze(axis=0)"
"""`[-1]` for a symbol, which cannot be indexed. `SequenceLast` crashes in 1.9's backward pass."""
_MERGES: dict[tuple[str, object], str] = {
    ("stack", 0): "",
    ("stack", 1): ".swapaxes(0, 1)",
    ("concat", 0): ".reshape((-3, -2))",
    ("concat", 1): ".swapaxes(0, 1).flatten()",
}
"""What replaces `nd.stack(*steps, axis=1)` and the like, once `steps` is a single array."""


class _StepStacker(Stacker):
    """A `Stacker` whose batch is all the time steps, so `array[t]` can become the whole `array`."""

    can_unstack = False

    def _picked(self, node: tree.Node) -> Batched | None:
        if not isinstance(node, tree.Subscript):
            return None
        indices = syntax.indices_of(node)
        named = [each for each in indices if not arrays.is_whole(each)]
        axis = indices.index(named[0]) if len(named) == 1 else None
        if axis not in (0, 1) or not self._takes_rows(node, named[0]):
            return None
        return Batched(self._all_rows(node.value, axis or 0), is_row=True)

    def _all_rows(self, table: tree.Node, axis: int = 0) -> str:
        loop = self.iteration.node
        counted = arrays.range_of(self.program, loop.iter) if isinstance(loop, tree.For) else None
        code = table.text + (".swapaxes(0, 1)" if axis else "")
        if not counted or len(counted.args) != 1:
            return f"{code}[list({self.samples.code})]"
        measured = arrays.measured_array(paths.sole_value(counted.args[0].value), axis)
        is_whole = measured and bindings.variable_of(measured) == bindings.variable_of(table)
        return code if is_whole else f"{code}[:{counted.args[0].text}]"

    def _operated(self, node: tree.Node, is_row: bool) -> Batched | None:
        layers = [event.receiver for event in self.program.events_at(node)]
        is_lookup = all(isinstance(layer, Block) and layer.name == "Embedding" for layer in layers)
        if layers and is_lookup and isinstance(node, tree.Call) and len(node.args) == 1:
            given = node.args[0].value
            whole = self.stacked(given) if is_row else self.joined(given)
            return whole._replace(code=spliced(node, {given: whole.code}))
        return super()._operated(node, is_row)


def run_whole_sequence(plan: Plan, found: Stepping, unroll: str | None) -> None:
    """Replace the loop over time steps by one call for the whole sequence.

    `unroll` names the helper that runs a cell. It is None if the loop calls a fused layer.
    """
    iteration, loop, call = found.iteration, found.loop.node, found.run.node
    program, statement = iteration.program, syntax.statement_of(call)
    match statement:
        case tree.Assign(targets=[tree.Collection(items=[tree.Name() as output, last])]) if (
            isinstance(call, tree.Call) and statement.value is call and statement in iteration.body
        ):
            pass
        case _:
            plan.refuse(call, "its output and states are not taken apart here")
    if not isinstance(loop, tree.For | tree.While) or loop.orelse or any(paths.jumps_of(loop)):
        plan.refuse(loop, "only a plain loop can be replaced")
    plan.require(all(map(edits.has_own_lines, loop.body)), loop, "statements share a line")
    steps, names = _steps_of(plan, iteration), Names.in_function(loop)
    stacker = _StepStacker(plan, iteration, call, steps, names)
    inputs = (stacker.stacked(found.given) if unroll else stacker.joined(found.given)).code
    rest = [each for each in iteration.body if each is not statement and each not in stacker.moved]
    _check_rest(plan, found, output, stacker.leaves, rest)
    output_list = _replace_output_list(plan, program, loop, output, rest) if unroll else None
    if rest and not output_list:
        plan.account_for(ordering_hazards(iteration, stacker.leaves, rest))
    outputs = output_list or names.new("outputs", "all_outputs")
    if unroll:
        length = _length(program, loop, steps)
        inputs = stacker.named(inputs, "steps", "all_steps", longest=15 if length else 0)
        given = [call.func.text, length or f"len({inputs})", inputs, found.state.text, '"TNC"']
        is_merged = bool(output_list) or not rest
        code = f"{unroll}({', '.join(given)}, merge_outputs={is_merged})"
    else:
        code = f"{call.func.text}({inputs}, {found.state.text})"
    lines = [*stacker.lines, f"{outputs}, {last.text} = {code}"]
    if not output_list:
        lines += _remaining_loop(stacker, output, outputs, rest, bool(unroll))
        if test := _test_for_any_steps(plan, program, loop, steps):
            lines = [f"if {test}:", *indented(lines, edits.indent_step(loop.module))]
    plan.replace_span(loop, loop.start, edits.line_end(loop), as_statements(lines, loop))


def _length(program: Program, loop: tree.For | tree.While, steps: Samples) -> str | None:
    """Code for the number of steps, if the loop shows it. A symbol has no `len` to ask."""
    if isinstance(loop, tree.While):
        return f"len({steps.code})"
    if counted := arrays.range_of(program, loop.iter):
        return counted.args[0].text if len(counted.args) == 1 else f"len({steps.code})"
    if given := syntax.argument(loop.iter, None, "num_outputs"):
        return given.value.text
    return f"len({steps.code})" if symbolic_namespace(loop) else None


def _test_for_any_steps(
    plan: Plan, program: Program, loop: tree.For | tree.While, steps: Samples
) -> str | None:
    """Code such as `n > 0`, if the sequence may be empty: the fused operator would then fail."""
    if isinstance(loop, tree.While):
        return loop.test.text
    counted = arrays.range_of(program, loop.iter)
    if counted and len(counted.args) == 1:
        count = counted.args[0].value
        size = paths.sole_value(count)
        is_size = isinstance(size, tree.Subscript) and syntax.last_name(size.value) == "shape"
        return None if is_size or is_certain(program, count) else f"{count.text} > 0"
    if counted or (bindings.variable_of(loop.iter) and not steps.is_array):
        return f"len({loop.iter.text}) > 0"
    if not steps.is_array:
        plan.assume(loop, "the sequence is never empty")
    return None


def _steps_of(plan: Plan, iteration: Iteration) -> Samples:
    program, loop = iteration.program, iteration.node
    if not isinstance(loop, tree.For):
        return counted_samples(plan, iteration)
    operation = operation_at(program, loop.iter)
    if operation and operation.operand and operation.name == "split":
        given = syntax.argument(loop.iter, None, "axis")
        axis = certain_value(program, given) if given else 1
        if axis in (0, 1) and certain_value(program, operation.option("squeeze_axis")) == 1:
            whole = edits.as_operand(operation.operand) + (".swapaxes(0, 1)" if axis else "")
            return Samples(whole, loop.target.text, is_array=True)
    is_array = is_always_array(program, loop.iter)
    are_positions = arrays.range_of(program, loop.iter) is not None
    return Samples(edits.as_operand(loop.iter), loop.target.text, is_array, are_positions)


def _check_rest(
    plan: Plan, found: Stepping, output: tree.Name, leaves: list[tree.Node], rest: list[tree.Node]
) -> None:
    """Refuse unless `rest`, the loop's other statements, can run after the whole sequence."""
    for target in found.iteration.targets:
        for later in reads_outside(found.iteration, target):
            plan.refuse(later, "this needs the loop's variable after the loop")
    for update in filter(is_update, found.iteration.program.inside(found.loop)):
        plan.refuse(update.node, "the weights are trained between the steps")
    states = [e for e in state_variables(found.state) if e and e != bindings.variable_of(output)]
    for read in (each for node in rest for each in inputs_of(node)):
        is_state = overlap(variables_in(read), states)
        plan.require(not is_state, read, "the fused layer gives only the last step's states")
    needed = variables_in(*leaves)
    is_prepared = overlap(needed, found.iteration.written_in(rest))
    plan.require(not is_prepared, found.given, "each step's input takes several statements")


def _replace_output_list(
    plan: Plan, program: Program, loop: tree.Node, output: tree.Name, rest: list[tree.Node]
) -> str | None:
    """If the rest of the loop only appends the output to a list, make that list one array.

    Returns the list's name, or None if it has to stay a list.
    """
    match rest:
        case [tree.Expr(value=tree.Call(func=tree.Attribute(attr="append") as func, args=[item]))]:
            name = func.value
        case _:
            return None
    if not isinstance(name, tree.Name) or paths.references_reached(output) != [item.value]:
        return None
    definitions = paths.definitions_reaching(name)
    start = bindings.parent_of(definitions[0]) if len(definitions) == 1 else None
    if not isinstance(start, tree.Assign) or start not in syntax.placements(loop)[0][1]:
        return None
    reads = [each for each in paths.references_reached(definitions[0]) if each is not name]
    changes = _reads_of_whole(program, definitions[0], reads)
    is_empty = isinstance(start.value, tree.Collection) and not start.value.items
    if not reads or changes is None or not is_empty or any(each.start < loop.end for each in reads):
        return None
    plan.delete(start)
    for node, code in changes.items():
        plan.replace(node, code)
    return name.id


def _remaining_loop(
    stacker: Stacker, output: tree.Name, outputs: str, rest: list[tree.Node], is_cell: bool
) -> list[str]:
    """A loop that runs `rest` for each step's output; without `rest`, assign the last output."""
    if not rest:
        last = _LAST_STEP if symbolic_namespace(output) else "[-1]"
        assignment = f"{output.id} = {outputs}{last if is_cell else '[-1:]'}"
        return [assignment] if paths.references_reached(output) else []
    steps, targets = stacker.samples, stacker.iteration.targets
    over = outputs if is_cell else f"{outputs}.expand_dims(1)"
    if any(is_within(rest, read) for each in targets for read in paths.references_reached(each)):
        target = f"({steps.target})" if len(targets) > 1 else steps.target
        head = f"for {target}, {output.id} in zip({steps.code}, {over}):"
    else:
        head = f"for {output.id} in {over}:"
    body = (with_comments(each, {}) for each in rest)
    return [head, *indented(body, edits.indent_step(output.module))]


def _reads_of_whole(
    program: Program, target: tree.Node, reads: list[tree.Name]
) -> dict[tree.Node, str] | None:
    """New code for the reads of the output list once it is an array; None if one needs a list."""
    changes: dict[tree.Node, str] = {}
    for read in reads:
        outer, call = bindings.parent_of(read), bindings.call_taking(read)
        operation = operation_at(program, call) if call else None
        if paths.definitions_reaching(read) != [target]:
            return None
        if isinstance(outer, tree.Subscript) and certain_value(program, outer.index) == -1:
            if symbolic_namespace(read):
                changes[outer] = read.id + _LAST_STEP
            continue
        if not operation or sum(not each.keyword for each in operation.call.args) != 1:
            return None
        given = syntax.argument(operation.call, None, "axis", "dim")
        axis = certain_value(program, given) if given else int(operation.name == "concat")
        if (suffix := _MERGES.get((operation.name, axis))) is None:
            return None
        changes[operation.call] = read.id + suffix
    return changes if isinstance(target, tree.Name) else None
