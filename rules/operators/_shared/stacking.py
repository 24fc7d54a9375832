"""Build one array from the inputs that a loop makes one by one."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.arrays.operations import operation_at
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
from .options import certain_value
from .places import namespace_at
from .row_wise import Batched, style_of
from .sample_helpers import inlinable_helper

LONGEST_INLINE = 30
"""Code of more characters than this, spaces aside, gets a variable before a call uses it."""
_ASSUMED_RANK = 3
_BATCH_HOLDERS = ("mxnet.io.DataBatch", "mxnet.io.NDArrayIter")
_ONE_SHAPE = "this describes a batch of one sample"


def is_batch_holder(program: Program, node: tree.Node) -> bool:
    """Whether this makes a `DataBatch`, a named tuple in its place, or an `NDArrayIter`."""
    events = program.events_at(node)
    classes = [event.receiver.origin for event in events if event.kind != "method"]
    is_named_tuple = any(cls and cls.name == "collections.namedtuple" for cls in classes)
    return is_named_tuple or any(event.name in _BATCH_HOLDERS for event in events)


def is_array_or_numpy(program: Program, node: tree.Node) -> bool:
    values = program.values_of(node)
    return bool(values) and all(
        isinstance(value, Array) or getattr(value, "library", "") == "numpy" for value in values
    )


class Samples(NamedTuple):
    """The samples of one batch, as the two pieces of code in `for <target> in <code>`."""

    code: str
    target: str
    is_array: bool = False
    are_positions: bool = False


def counted_samples(plan: Plan, iteration: Iteration) -> Samples:
    """The samples of a loop `while i < n`, as `for i in range(i, n)`."""
    loop, counter = iteration.node, iteration.targets[0]
    *_, limit = next(loop.children()).children()
    binding = bindings.binding_of(counter)
    later = paths.read_after(loop, binding) if binding else None
    plan.require(not later, later, "the counter is read after the loop")
    plan.require(iteration.is_fixed(limit), limit, "the number of iterations changes")
    return Samples(f"range({counter.text}, {limit.text})", counter.text, are_positions=True)


class Stacker:
    """Writes the code that builds a call's inputs for a whole batch.

    The assignments that lead up to the call move out of the loop where they can.
    """

    can_unstack = True
    """Whether code after the call can still get one sample's value of a variable that has moved."""

    def __init__(
        self, plan: Plan, iteration: Iteration, call: tree.Node, samples: Samples, names: Names
    ) -> None:
        self.plan = plan
        self.iteration = iteration
        self.program = iteration.program
        self.samples = samples
        self.names = names
        self.anchor = iteration.statement_of(call)
        self._margin = len(edits.indent_of(self.anchor))
        self.lines: list[str] = []
        """The new statements, which run once for the whole batch."""
        self.moved: dict[tree.Node, Batched | None] = {}
        """The statements taken out of the loop, each with the array that holds its values."""
        self.leaves: list[tree.Node] = []
        """The expressions that are still computed for each sample."""
        self._last_moved: dict[str, tuple[tree.Node, str]] = {}

    def collected(self, node: tree.Node, suffix: str = "") -> str:
        """Code that lists the node's value for each sample: `[f(x)<suffix> for x in xs]`."""
        statement = self._sole_assignment(node)
        if statement and self.iteration.sources(statement.value) == [statement.value]:
            self.moved[statement], node = None, statement.value
        self.leaves.append(node)
        code, target = self.samples.code, self.samples.target
        if isinstance(node, tree.Name) and node.id == target and not suffix:
            return code
        value = edits.as_operand(node) + suffix if suffix else node.text
        return f"[{edits.dedent(value, self._margin)} for {target} in {code}]"

    def joined(self, node: tree.Node) -> Batched:
        """Concatenate the samples' MXNet arrays, each of which has a batch axis of length 1."""
        if batch := self._moved_variable(node, is_row=False):
            return batch
        if (inner := self._without_batch_axis(node)) and style_of(self.program, inner):
            code = self.stacked(inner).code
            is_whole = isinstance(bindings.parent_of(node), tree.Argument | tree.Assign)
            return Batched(code if is_whole else operand(inner, code))
        if source := self._host_data(node):
            return Batched(spliced(node, {source: self._joined_on_host(source)}))
        if batch := self._sliced(node) or self._operated(node, is_row=False) or self._inlined(node):
            return batch
        listed = self.collected(node)
        if style_of(self.program, node) == "np":
            return Batched(f"{self.plan.spell(node, 'mxnet.np')}.concatenate({listed})")
        return Batched(f"{namespace_at(self.plan, node)}.concat(*{listed}, dim=0)")

    def stacked(self, node: tree.Node) -> Batched:
        """Stack the samples' MXNet arrays, which have no batch axis."""
        if batch := self._moved_variable(node, is_row=True):
            return batch
        if source := self._host_data(node):
            return Batched(spliced(node, {source: self._stacked_on_host(source)}), True)
        if batch := self._picked(node) or self._operated(node, is_row=True):
            return batch
        listed = self.collected(node)
        if listed == self.samples.code and self.samples.is_array:
            return Batched(listed, True)
        if style_of(self.program, node) == "np":
            return Batched(f"{self.plan.spell(node, 'mxnet.np')}.stack({listed})", True)
        return Batched(f"{namespace_at(self.plan, node)}.stack(*{listed})", True)

    def _joined_on_host(self, node: tree.Node) -> str:
        """Code that joins the samples' NumPy arrays or lists, each of which has one row."""
        statement = self._sole_assignment(node)
        value = statement.value if statement else node
        row, rows = self._without_batch_axis(value), self._sliced(value)
        if statement and (row or rows):
            self.moved[statement] = None
        if row:
            return self._stacked_on_host(row)
        return rows.code if rows else self.collected(node, "[0]")

    def _stacked_on_host(self, node: tree.Node) -> str:
        if rows := self._picked(node):
            return rows.code
        return self.named(self.collected(node), "rows", "batch_rows", longest=50)

    def module_input(self, node: tree.Node, size: str) -> str:
        """Rewrite the `DataBatch` or the iterator that a Module gets, for `size` samples."""
        statement = self._sole_assignment(node)
        holder = statement.value if statement else node
        if not isinstance(holder, tree.Call) or not is_batch_holder(self.program, holder):
            return self.joined(node).code if style_of(self.program, node) else self._merged(node)
        if statement:
            self.moved[statement] = None
        changes: dict[tree.Node, str] = {}
        for argument in holder.args:
            value = argument.value
            if isinstance(value, tree.Collection):
                self.plan.require(argument.keyword in (None, "data", "label"), value, _ONE_SHAPE)
                changes |= {item: self.joined(item).code for item in value.items}
            elif not self.iteration.is_fixed(value):
                self.plan.require(not changes, value, _ONE_SHAPE)
                changes[value] = self._joined_as_ndarray(value)
        kind = self.program.events_at(holder)[0].short_name
        if kind not in ("DataBatch", "NDArrayIter"):
            # A reshaped Module may look for labels, which a named tuple lacks.
            changes[holder.func] = self.plan.spell(node, "mxnet.io.DataBatch")
        code = spliced(holder, changes)
        if kind != "NDArrayIter":
            return code
        if old_size := syntax.argument(holder, 2, "batch_size"):
            return spliced(holder, changes | {old_size.value: size})
        return f"{code[:-1].rstrip().rstrip(',')}, batch_size={size})"

    def _merged(self, node: tree.Node) -> str:
        """Concatenate the `DataBatch` objects that an iterator yields into one."""
        kinds = {getattr(each, "kind", "") for each in self.program.values_of(node)}
        self.plan.require(kinds == {"batch"}, node, "the batch is not put together here")
        columns = self.named(f"zip(*{self.collected(node, '.data')})", "columns")
        joined = f"[{namespace_at(self.plan, node)}.concat(*each, dim=0) for each in {columns}]"
        return f"{self.plan.spell(node, 'mxnet.io.DataBatch')}({joined})"

    def _joined_as_ndarray(self, node: tree.Node) -> str:
        if style_of(self.program, node):
            return self.joined(node).code
        return f"{namespace_at(self.plan, node)}.array({self._joined_on_host(node)})"

    def _operated(self, node: tree.Node, is_row: bool) -> Batched | None:
        """Batch the operand of an operation such as `x / 255`, then apply the operation once."""
        subject = row_wise.varying_operand(self.iteration, node)
        if subject is None or not style_of(self.program, subject):
            return None
        operation, takes_row = operation_at(self.program, node), is_row
        if operation and operation.name == "reshape" and not is_row:
            # A reshape gives the same result whether or not its operand had a batch axis.
            takes_row = arrays.shape_of(self.program, subject)[:1] != (1,)
        sample_rank = arrays.rank_of(self.program, subject)
        rank = _ASSUMED_RANK if sample_rank is None else sample_rank + takes_row
        trial = row_wise.batched(self.iteration, node, lambda _: Batched("", takes_row, rank))
        if trial is None or trial.is_row != is_row:
            return None
        whole = self.stacked(subject) if takes_row else self.joined(subject)
        return row_wise.batched(self.iteration, node, lambda _: whole._replace(rank=rank))

    def _inlined(self, call: tree.Node) -> Batched | None:
        """Inline a helper that only builds one sample's array, and batch its body."""
        if not isinstance(call, tree.Call) or not (found := inlinable_helper(self.program, call)):
            return None
        helper, result = found
        name = getattr(helper.targets[0], "name", "")
        trial = Stacker(Plan(""), helper, result, Samples("", name), Names.in_function(call))
        trial.joined(result)
        if len(trial.moved) < len(helper.body) - 1 or result in trial.leaves:
            return None
        arguments = self.named(self.collected(call.args[0].value), "samples", "sample_list")
        inner = Stacker(self.plan, helper, result, Samples(arguments, name), self.names)
        joined = inner.joined(result)
        self.lines += inner.lines
        return joined._replace(code=operand(result, joined.code))

    def _host_data(self, node: tree.Node) -> tree.Node | None:
        """The `data` of `nd.array(data)`, if it varies by sample and holds no MXNet arrays."""
        operation = operation_at(self.program, node)
        if not operation or operation.event.name not in FROM_HOST:
            return None
        source = row_wise.varying_operand(self.iteration, node)
        items = self.program.contents_of(source) if source else []
        return None if any(isinstance(item, Array) for item in items) else source

    def _without_batch_axis(self, node: tree.Node) -> tree.Node | None:
        """The `x` of `x[None]`, `x.expand_dims(0)` or `[x]`."""
        program = self.program
        if isinstance(node, tree.Collection) and len(node.items) == 1:
            return None if isinstance(node.items[0], tree.Starred) else node.items[0]
        if isinstance(node, tree.Subscript):
            first, *others = syntax.indices_of(node)
            is_new = arrays.is_new_axis(program, first) and all(map(arrays.is_whole, others))
            return node.value if is_new else None
        operation = operation_at(program, node)
        if operation and operation.name == "expand_dims":
            is_first = certain_value(program, operation.option("axis", 0)) == 0
            return operation.operand if is_first else None
        if operation and operation.name == "reshape" and operation.operand:
            shape = arrays.shape_of(program, node)
            is_vector = arrays.rank_of(program, operation.operand) == 1
            return operation.operand if is_vector and len(shape) == 2 and shape[0] == 1 else None
        return None

    def _picked(self, node: tree.Node) -> Batched | None:
        """Rewrite `array[i]`, where `i` is the loop's counter, to `array[positions]`."""
        if isinstance(node, tree.Subscript) and self._takes_rows(node, node.index):
            return Batched(self._all_rows(node.value), is_row=True)
        return None

    def _sliced(self, node: tree.Node) -> Batched | None:
        """Rewrite `array[i : i + 1]`, where `i` is the loop's counter, to `array[positions]`."""
        if isinstance(node, tree.Subscript):
            first, *rest = syntax.indices_of(node)
            position = arrays.sole_position(first)
            if all(map(arrays.is_whole, rest)) and self._takes_rows(node, position):
                return Batched(self._all_rows(node.value))
        return None

    def _all_rows(self, table: tree.Node) -> str:
        return f"{table.text}[{self.samples.code}]"

    def _takes_rows(self, node: tree.Subscript, index: tree.Node | None) -> bool:
        """Whether the index is the loop's counter, and the array the same in every iteration."""
        if not index or not self.samples.are_positions or not self.iteration.is_target(index):
            return False
        return is_array_or_numpy(self.program, node.value) and self.iteration.is_fixed(node.value)

    def _moved_variable(self, node: tree.Node, is_row: bool) -> Batched | None:
        """Move a variable's assignment out of the loop, and return its batch; None if it stays."""
        statement = self.iteration.assignment_behind(node)
        if statement in self.moved:
            return self.moved[statement]
        if not statement or not self._is_undisturbed(statement):
            return None
        if not self.is_only_read(statement.targets[0]):
            return None
        for read in paths.references_reached(statement.targets[0]):
            if read is not node and (read.start < self.anchor.start or not self.can_unstack):
                return None
        self.moved[statement] = None
        value = self.stacked(statement.value) if is_row else self.joined(statement.value)
        return self.move(statement, value)

    def move(self, statement: tree.Assign, value: Batched) -> Batched:
        """Replace the loop's `x = ...` by `batch_x = <value>` before it, and return `batch_x`."""
        batch_name = self.name_for(statement.targets[0])
        self.assign(batch_name, value.code)
        batch = self.moved[statement] = value._replace(code=batch_name)
        return batch

    def name_for(self, target: tree.Node) -> str:
        """A name for the batched variable. After `x = f(x)`, the earlier `x`'s name is reused."""
        name, statement = target.text, self.iteration.statement_of(target)
        earlier, batch_name = self._last_moved.get(name, (None, ""))
        readers = paths.references_reached(earlier) if earlier else []
        if not earlier or not all(syntax.contains(statement, each) for each in readers):
            batch_name = self.names.new(f"batch_{name}")
        self._last_moved[name] = target, batch_name
        return batch_name

    def named(self, code: str, *wanted: str, longest: int = LONGEST_INLINE) -> str:
        """The code itself if it is short; else a new variable that is assigned the code."""
        if code.isidentifier() or len(bare(code).replace(" ", "")) <= longest:
            return code
        self.assign(name := self.names.new(*wanted), code)
        return name

    def assign(self, name: str, code: str) -> None:
        self.lines.append(f"{name} = {edits.dedent(code, self._margin)}")

    def is_only_read(self, target: tree.Node) -> bool:
        """Whether the assigned value is never changed, and is read only later in its iteration."""
        statement = self.iteration.statement_of(target)
        readers = paths.references_reached(target)
        changed = {syntax.root_of(site) for site, _ in self.iteration.writes if is_target(site)}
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
        """Whether the variables that `statement` reads stay unchanged up to the net's call."""
        staying = [each for each in self.iteration.body if each not in self.moved]
        between = [each for each in staying if statement.start < each.start < self.anchor.start]
        return not overlap(variables_in(statement.value), self.iteration.written_in(between))
