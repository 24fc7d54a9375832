"""Build one array from the inputs that a loop makes one by one."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.arrays.operations import literal, operation_at
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.bindings import is_target
from mxlint.analysis.loops.iterations import Iteration, overlap
from mxlint.analysis.loops.variation import variables_in
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array
from mxlint.codemods import edits
from mxlint.codemods.names import Names
from mxlint.codemods.plan import Plan
from mxlint.codemods.splicing import bare, operand, spliced
from mxlint.knowledge.arrays import FROM_HOST
from mxlint.source import tree

from . import row_wise
from .places import namespace_at
from .row_wise import Batched, style_of
from .sample_helpers import preparing_helper


def is_batch_holder(program: Program, node: tree.Node) -> bool:
    """Whether this makes a `DataBatch`, a named tuple in its place, or an `NDArrayIter`."""
    for event in program.events_at(node):
        made = event.receiver.origin
        if event.name in ("mxnet.io.DataBatch", "mxnet.io.NDArrayIter"):
            return True
        if event.kind != "method" and made and made.name == "collections.namedtuple":
            return True
    return False


class Samples(NamedTuple):
    """Code for the samples of one batch, and for the target that takes one of them."""

    code: str
    target: str
    is_array: bool = False
    are_positions: bool = False


def counted_samples(plan: Plan, iteration: Iteration) -> Samples:
    """The positions that a loop `while i < n` goes through."""
    loop, counter = iteration.node, iteration.targets[0]
    *_, limit = next(loop.children()).children()
    binding = bindings.binding_of(counter)
    later = paths.read_after(loop, binding) if binding else None
    plan.require(not later, later, "the counter is read after the loop")
    plan.require(iteration.is_fixed(limit), limit, "the number of iterations changes")
    return Samples(f"range({counter.text}, {limit.text})", counter.text, are_positions=True)


class Stacker:
    """Moves the assignments that lead up to a call out of the loop, as far as they allow."""

    def __init__(
        self,
        plan: Plan,
        iteration: Iteration,
        call: tree.Node,
        samples: Samples,
        names: Names,
        keeps_values: bool = True,
    ) -> None:
        """Without `keeps_values`, later code in the loop cannot be given a moved variable's."""
        self._keeps_values = keeps_values
        self.plan = plan
        self.iteration = iteration
        self.samples = samples
        self.names = names
        self.anchor = iteration.statement_of(call)
        self.lines: list[str] = []
        """The statements for the whole batch."""
        self.moved: dict[tree.Node, Batched | None] = {}
        """The statements that they replace, each with the array that holds its values."""
        self.leaves: list[tree.Node] = []
        """The expressions that are still computed for each sample."""
        self._last_moved: dict[str, tuple[tree.Node, str]] = {}

    def collected(self, node: tree.Node, suffix: str = "") -> str:
        """A list of the expression's value for each sample."""
        statement = self._sole_assignment(node)
        if statement and self._needs_only_sample(statement.value):
            self.moved[statement], node = None, statement.value
        self.leaves.append(node)
        code, target = self.samples.code, self.samples.target
        if isinstance(node, tree.Name) and node.id == target and not suffix:
            return code
        value = edits.as_operand(node) + suffix if suffix else node.text
        return f"[{edits.dedent(value, self._margin)} for {target} in {code}]"

    @property
    def _margin(self) -> int:
        return len(edits.indent_of(self.anchor))

    def _needs_only_sample(self, value: tree.Node) -> bool:
        return not self.iteration.sources(value)[1:]

    def joined(self, node: tree.Node) -> Batched:
        """For an MXNet array with a batch axis of length 1."""
        if found := self._through_name(node, is_row=False):
            return found
        if (inner := self._without_batch_axis(node)) and style_of(self.iteration, inner):
            code = self.stacked(inner).code
            is_whole = isinstance(bindings.parent_of(node), tree.Argument | tree.Assign)
            return Batched(code if is_whole else operand(inner, code))
        if source := self._converted(node):
            return Batched(spliced(node, {source: self.joined_on_host(source)}))
        if found := self._sliced(node) or self._operated(node, is_row=False) or self._inlined(node):
            return found
        listed = self.collected(node)
        if style_of(self.iteration, node) == "np":
            return Batched(f"{self.plan.spell(node, 'mxnet.np')}.concatenate({listed})")
        return Batched(f"{namespace_at(self.plan, node)}.concat(*{listed}, dim=0)")

    def stacked(self, node: tree.Node) -> Batched:
        """For an MXNet array without a batch axis."""
        if found := self._through_name(node, is_row=True):
            return found
        if source := self._converted(node):
            return Batched(spliced(node, {source: self._stacked_on_host(source)}), True)
        if found := self._picked(node) or self._operated(node, is_row=True):
            return found
        listed = self.collected(node)
        if listed == self.samples.code and self.samples.is_array:
            return Batched(listed, True)
        if style_of(self.iteration, node) == "np":
            return Batched(f"{self.plan.spell(node, 'mxnet.np')}.stack({listed})", True)
        return Batched(f"{namespace_at(self.plan, node)}.stack(*{listed})", True)

    def joined_on_host(self, node: tree.Node) -> str:
        """For a NumPy array or a list with one row. The result is an array or a list of rows."""
        statement = self._sole_assignment(node)
        value = statement.value if statement else node
        inner = self._without_batch_axis(value)
        if not inner and not self._is_slice(value):
            return self.collected(node, "[0]")
        if statement:
            self.moved[statement] = None
        found = None if inner else self._sliced(value)
        return found.code if found else self._stacked_on_host(inner or value)

    def _stacked_on_host(self, node: tree.Node) -> str:
        found = self._picked(node)
        return (
            found.code
            if found
            else self.named(self.collected(node), "rows", "batch_rows", longest=50)
        )

    def held(self, node: tree.Node, size: str) -> str:
        """For the `DataBatch` or the iterator that a Module gets."""
        program, statement = self.iteration.program, self._sole_assignment(node)
        holder = statement.value if statement else node
        if not isinstance(holder, tree.Call) or not is_batch_holder(program, holder):
            return self.joined(node).code if style_of(self.iteration, node) else self._merged(node)
        if statement:
            self.moved[statement] = None
        changes: dict[tree.Node, str] = {}
        for argument in holder.args:
            given = argument.value
            if isinstance(given, tree.Collection):
                self.plan.require(argument.keyword in (None, "data", "label"), given, _ONE_SHAPE)
                changes |= {each: self.joined(each).code for each in given.items}
            else:
                self.plan.require(self.iteration.is_fixed(given) or not changes, given, _ONE_SHAPE)
                if not self.iteration.is_fixed(given):
                    changes[given] = self._iterated(given)
        kind = program.events_at(holder)[0].short_name
        if kind not in ("DataBatch", "NDArrayIter"):
            # A reshaped Module may look for labels, which a named tuple lacks.
            changes[holder.func] = self.plan.spell(node, "mxnet.io.DataBatch")
        code = spliced(holder, changes)
        if kind != "NDArrayIter":
            return code
        if written := syntax.argument(holder, 2, "batch_size"):
            return spliced(holder, changes | {written.value: size})
        return f"{code[:-1].rstrip().rstrip(',')}, batch_size={size})"

    def _merged(self, node: tree.Node) -> str:
        """For a `DataBatch` that an iterator yields."""
        kinds = {getattr(each, "kind", "") for each in self.iteration.program.values_of(node)}
        self.plan.require(kinds == {"batch"}, node, "the batch is not put together here")
        columns = self.named(f"zip(*{self.collected(node, '.data')})", "columns")
        joined = f"[{namespace_at(self.plan, node)}.concat(*each, dim=0) for each in {columns}]"
        return f"{self.plan.spell(node, 'mxnet.io.DataBatch')}({joined})"

    def _iterated(self, node: tree.Node) -> str:
        if style_of(self.iteration, node):
            return self.joined(node).code
        return f"{namespace_at(self.plan, node)}.array({self.joined_on_host(node)})"

    def _operated(self, node: tree.Node, is_row: bool) -> Batched | None:
        """An operation that keeps the batch axis, or its absence, is applied to the batch."""
        subject = row_wise.varying_operand(self.iteration, node)
        if subject is None or not style_of(self.iteration, subject):
            return None
        operation = operation_at(self.iteration.program, node)
        if operation and operation.name == "reshape" and not is_row:
            # Whether the operand had a batch axis makes no difference to the result.
            is_row = arrays.shape_of(self.iteration.program, subject)[:1] != (1,)
            wanted = False
        else:
            wanted = is_row
        known = arrays.rank_of(self.iteration.program, subject)
        rank = 3 if known is None else known + is_row
        trial = row_wise.batched(self.iteration, node, lambda _: Batched("", is_row, rank))
        if trial is None or trial.is_row != wanted:
            return None
        whole = self.stacked(subject) if is_row else self.joined(subject)
        return row_wise.batched(self.iteration, node, lambda _: whole._replace(rank=rank))

    def _inlined(self, call: tree.Node) -> Batched | None:
        """A helper that only makes one sample's array is written out for the whole batch."""
        program = self.iteration.program
        found = preparing_helper(program, call)
        if found is None or not isinstance(call, tree.Call):
            return None
        helper, result = found
        name = getattr(helper.targets[0], "name", "")
        trial = Stacker(Plan(""), helper, result, Samples("", name), Names.in_function(call))
        trial.joined(result)
        if len(trial.moved) < len(helper.body) - 1 or result in trial.leaves:
            return None
        samples = Samples(
            self.named(self.collected(call.args[0].value), "samples", "sample_list"), name
        )
        inner = Stacker(self.plan, helper, result, samples, self.names)
        joined = inner.joined(result)
        self.lines += inner.lines
        return joined._replace(code=operand(result, joined.code))

    def _converted(self, node: tree.Node) -> tree.Node | None:
        """The data on the host that `nd.array(data)` copies."""
        operation = operation_at(self.iteration.program, node)
        if not operation or operation.event.name not in FROM_HOST:
            return None
        source = row_wise.varying_operand(self.iteration, node)
        values = self.iteration.program.values_of(source) if source else []
        return None if any(isinstance(e, Array) for v in values for e in v.contents()) else source

    def _without_batch_axis(self, node: tree.Node) -> tree.Node | None:
        """The `x` of `x[None]`, `x.expand_dims(0)` or `[x]`."""
        program = self.iteration.program
        if isinstance(node, tree.Collection) and len(node.items) == 1:
            return None if isinstance(node.items[0], tree.Starred) else node.items[0]
        if isinstance(node, tree.Subscript):
            first, *others = arrays.indices_of(node)
            is_new = arrays.is_new_axis(program, first) and all(map(arrays.is_whole, others))
            return node.value if is_new else None
        operation = operation_at(program, node)
        if operation and operation.name == "expand_dims":
            is_first = literal(program, operation.option("axis", 0)) == 0
            return operation.operand if is_first else None
        if operation and operation.name == "reshape" and operation.operand:
            shape = arrays.shape_of(program, node)
            is_vector = arrays.rank_of(program, operation.operand) == 1
            return operation.operand if is_vector and len(shape) == 2 and shape[0] == 1 else None
        return None

    def _picked(self, node: tree.Node) -> Batched | None:
        """`table[i]`, for all positions of the batch."""
        if isinstance(node, tree.Subscript) and self._takes_rows(node, node.index):
            return Batched(f"{node.value.text}[{self.samples.code}]", is_row=True)
        return None

    def _is_slice(self, node: tree.Node) -> bool:
        if not isinstance(node, tree.Subscript):
            return False
        first, *others = arrays.indices_of(node)
        return all(map(arrays.is_whole, others)) and self._takes_rows(
            node, arrays.sole_position(first)
        )

    def _sliced(self, node: tree.Node) -> Batched | None:
        """`table[i : i + 1]`, for all positions of the batch."""
        if isinstance(node, tree.Subscript) and self._is_slice(node):
            return Batched(f"{node.value.text}[{self.samples.code}]")
        return None

    def _takes_rows(self, node: tree.Subscript, position: tree.Node | None) -> bool:
        values = self.iteration.program.values_of(node.value)
        is_table = all(isinstance(e, Array) or getattr(e, "library", "") == "numpy" for e in values)
        is_position = position and self.samples.are_positions and self.iteration.is_target(position)
        return bool(values and is_table and is_position and self.iteration.is_fixed(node.value))

    def _through_name(self, node: tree.Node, is_row: bool) -> Batched | None:
        statement = self.iteration.assignment_behind(node)
        if statement in self.moved:
            return self.moved[statement]
        if statement is None or not self.can_move(statement) or not self._is_undisturbed(statement):
            return None
        if any(
            each is not node and (each.start < self.anchor.start or not self._keeps_values)
            for each in paths.references_reached(statement.targets[0])
        ):
            return None
        self.moved[statement] = None
        value = self.stacked(statement.value) if is_row else self.joined(statement.value)
        return self.move(statement, value)

    def move(self, statement: tree.Assign, value: Batched) -> Batched:
        """Assign the whole batch's values in place of one sample's."""
        batch_name = self.name_for(statement.targets[0])
        self.assign(batch_name, value.code)
        found = self.moved[statement] = value._replace(code=batch_name)
        return found

    def name_for(self, target: tree.Node) -> str:
        """The variable for a whole batch's values. As in `x = f(x)`, one may replace another."""
        name, statement = target.text, self.iteration.statement_of(target)
        earlier, batch_name = self._last_moved.get(name, (None, ""))
        readers = paths.references_reached(earlier) if earlier else []
        if not earlier or not all(syntax.contains(statement, each) for each in readers):
            batch_name = self.names.new(f"batch_{name}")
        self._last_moved[name] = target, batch_name
        return batch_name

    def named(self, code: str, *wanted: str, longest: int = 30) -> str:
        """A variable for code that is too long to stand inside a call."""
        if code.isidentifier() or len(bare(code).replace(" ", "")) <= longest:
            return code
        self.assign(name := self.names.new(*wanted), code)
        return name

    def assign(self, name: str, code: str) -> None:
        self.lines.append(f"{name} = {edits.dedent(code, self._margin)}")

    def can_move(self, statement: tree.Assign) -> bool:
        target, *others = statement.targets
        return not others and isinstance(target, tree.Name) and self.is_only_read(target)

    def is_only_read(self, target: tree.Node) -> bool:
        """Whether the value is never changed, and read only later in the same iteration."""
        statement = self.iteration.statement_of(target)
        readers = paths.references_reached(target)
        changed = {_container(site) for site, _ in self.iteration.writes if is_target(site)}
        return all(
            self.iteration.holds(each)
            and each.start > statement.end
            and each not in changed
            and paths.definitions_reaching(each) == [target]
            for each in readers
        )

    def _sole_assignment(self, node: tree.Node) -> tree.Assign | None:
        """The assignment behind a name that is read nowhere else."""
        statement = self.iteration.assignment_behind(node)
        if statement is None or paths.references_reached(statement.targets[0]) != [node]:
            return None
        return statement if self._is_undisturbed(statement) else None

    def _is_undisturbed(self, statement: tree.Assign) -> bool:
        """Whether its value would be the same just before the call."""
        between = [
            each
            for each in self.iteration.body
            if statement.start < each.start < self.anchor.start and each not in self.moved
        ]
        read = variables_in(statement.value)
        return not overlap(read, self.iteration.written_in(between))


def _container(target: tree.Node) -> tree.Node:
    while isinstance(target, tree.Subscript | tree.Attribute):
        target = target.value
    return target


_ONE_SHAPE = "this describes a batch of one sample"
