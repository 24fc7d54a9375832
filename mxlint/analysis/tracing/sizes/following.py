"""Go through one function, and follow the shapes of its arrays and the sizes read from them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal, operation_at
from mxlint.analysis.arrays.reads import is_always_array
from mxlint.analysis.flow.bindings import Binding, binding_of, is_builtin, is_target, parent_of
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import has_star, integer_of, returns_in
from mxlint.analysis.tracing.sizes import results
from mxlint.analysis.tracing.sizes.algebra import Equations, Shape, Size, product
from mxlint.analysis.tracing.sizes.fixed import fixed_size
from mxlint.analysis.tracing.symbolic import is_number, reshape_parts
from mxlint.analysis.values import Array
from mxlint.source import tree

_DEEPEST_HELPER = 3
_EXITS = (tree.Return, tree.Simple, tree.Assert)
_BRANCHING = (tree.IfExp, tree.BoolOp, tree.Comprehension)


@dataclass(frozen=True)
class Fact:
    """What is known of an expression: an array's `shape`, a number's `size`, a tuple's `items`."""

    shape: Shape = field(default_factory=Shape)
    size: Size = field(default_factory=Size.unknown)
    items: tuple[Fact, ...] | None = None
    axes: slice | None = None
    """For `x.shape` or a slice of it: the axes of `shape` that the tuple holds."""
    is_measured: bool = False
    """It is computed from shapes and plain numbers alone, and from at least one shape."""

    @property
    def is_number(self) -> bool:
        """Whether it is one number that was computed from a shape."""
        return self.is_measured and self.axes is None and self.items is None


class Follower:
    """Runs a function on shapes. `seen` maps each node to its facts and the equations there."""

    def __init__(self, program: Program, place: tree.Node, depth: int = 0) -> None:
        self.seen: dict[tree.Node, list[tuple[Fact, Equations]]] = defaultdict(list)
        self._program = program
        self._place = place
        self._depth = depth
        self._equations = Equations()
        self._variables: dict[Binding | None, Fact] = {}

    def run(self, block: list[tree.Node]) -> None:
        for statement in block:
            if isinstance(statement, tree.Assign):
                value = self._evaluate(statement.value)
                for target in statement.targets:
                    self._assign(target, value)
            elif isinstance(statement, tree.Return | tree.Expr) and statement.value:
                self._evaluate(statement.value)
            else:
                self._run_loosely(statement)

    def _run_loosely(self, statement: tree.Node) -> None:
        """Run a branch, loop or other statement whose parts may run any number of times."""
        blocks = syntax.blocks(statement)
        if not isinstance(statement, tree.If):
            self._forget(statement)
        for part in statement.children():
            if not isinstance(part, tree.Clause) and not any(part in each for each in blocks):
                with self._branch():
                    self._evaluate(part)
        for block in blocks:
            with self._branch():
                self.run(block)
        self._forget(statement)
        if any(isinstance(e, _EXITS) for e in syntax.statements([statement])):
            # The function may end here, so what later code proves must not apply to earlier code.
            self._equations = self._equations.copy()

    @contextmanager
    def _branch(self) -> Iterator[None]:
        known, variables = self._equations, self._variables
        self._equations, self._variables = known.copy(), dict(variables)
        yield
        self._equations, self._variables = known, variables

    def _forget(self, node: tree.Node) -> None:
        for each in syntax.walk([node]):
            if isinstance(each, tree.Name) and is_target(each):
                self._variables[binding_of(each)] = Fact()

    def _assign(self, target: tree.Node, value: Fact) -> None:
        self._forget(target)
        if isinstance(target, tree.Name):
            self._variables[binding_of(target)] = value
            self.seen[target].append((value, self._equations))
        elif isinstance(target, tree.Collection) and not has_star(target.items):
            parts = self._unpacked(value, len(target.items))
            for item, part in zip(target.items, parts, strict=False):
                self._assign(item, part)

    def _unpacked(self, value: Fact, count: int) -> tuple[Fact, ...]:
        if value.axes is None:
            return value.items or ()
        start = value.axes.start or 0
        if start >= 0 and value.axes.stop is None:
            self._equations.set_rank(value.shape, start + count)
        return tuple(self._length(value.shape, start + each) for each in range(count))

    def _length(self, shape: Shape, axis: int) -> Fact:
        return Fact(size=self._equations.axis(shape, axis), is_measured=True)

    def _evaluate(self, node: tree.Node) -> Fact:
        fact = self._fact(node)
        self.seen[node].append((fact, self._equations))
        return fact

    def _fact(self, node: tree.Node) -> Fact:
        is_atom = isinstance(node, tree.Name | tree.Attribute | tree.Constant)
        match node:
            case tree.Name() if binding_of(node) in self._variables:
                return self._variables[binding_of(node)]
            case _ if is_atom and (size := fixed_size(self._program, node, self._place)):
                return Fact(size=size)
            case tree.Name() if binding := binding_of(node):
                return self._variables.setdefault(binding, Fact())
            case tree.Attribute(attr="shape", value=tree.Name() as array) if self._is_array(array):
                return Fact(self._evaluate(array).shape, axes=slice(None), is_measured=True)
            case tree.Subscript():
                return self._part_of_shape(self._evaluate(node.value), node.index)
            case tree.BinOp():
                return self._arithmetic(node)
            case tree.Collection(kind="tuple" | "list"):
                items = tuple(map(self._evaluate, node.items))
                is_kept = not has_star(node.items) and (node.kind == "tuple" or _is_unpacked(node))
                is_measured = is_kept and bool(items) and all(each.is_measured for each in items)
                return Fact(items=items if is_kept else None, is_measured=is_measured)
            case tree.Comprehension(
                generators=[tree.Generator(iter=tree.Collection() as over, ifs=[]) as loop]
            ) if _is_unpacked(node) and node.kind in ("list", "generator"):
                return self._unrolled(node.element, loop.target, over)
            case tree.Call():
                return self._call(node)
        for child in node.children():
            with self._branch() if isinstance(node, _BRANCHING) else nullcontext():
                self._evaluate(child)
        return Fact()

    def _is_array(self, node: tree.Node) -> bool:
        """Whether every value seen for the node is an array. True if the run never got there."""
        return is_always_array(self._program, node)

    def _was_array(self, node: tree.Node) -> bool:
        return self._program.gives_only(node, lambda value: isinstance(value, Array))

    def _unrolled(self, element: tree.Node, target: tree.Node, over: tree.Collection) -> Fact:
        """The items of `[element for target in (a, b, c)]`."""
        items = []
        for each in over.items:
            self._assign(target, self._evaluate(each))
            items.append(self._evaluate(element))
        is_spread = over.kind == "set" or has_star(over.items)
        return Fact(items=None if is_spread else tuple(items))

    def _part_of_shape(self, whole: Fact, index: tree.Node) -> Fact:
        self._evaluate(index)
        if whole.axes != slice(None):
            return Fact()
        if (axis := integer_of(index)) is not None:
            return self._length(whole.shape, axis)
        is_written = all(integer_of(each) is not None for each in index.children())
        if isinstance(index, tree.Slice) and index.step is None and is_written:
            bounds = (integer_of(each) if each else None for each in (index.lower, index.upper))
            return replace(whole, axes=slice(*bounds))
        return Fact()

    def _arithmetic(self, node: tree.BinOp) -> Fact:
        sides = {each: self._evaluate(each) for each in (node.left, node.right)}
        left, right = sides.values()
        shapes = [fact.shape for side, fact in sides.items() if not self._is_number(side, fact)]
        if any(self._was_array(side) for side in sides):
            if not shapes or node.op == "@":
                return Fact()
            return Fact(results.broadcast(self._equations, shapes[0], shapes[-1]))
        if any(e.axes or e.items for e in (left, right)) or not all(map(_is_pure, sides)):
            return Fact()
        # Only `*` is computed. A quotient may be rounded, so it stays an unknown of its own.
        size = Size.of((node.op, left.size, right.size))
        size = left.size * right.size if node.op == "*" else size
        return Fact(size=size, is_measured=left.is_measured or right.is_measured)

    def _is_number(self, node: tree.Node, fact: Fact) -> bool:
        is_written = isinstance(node, tree.Constant)
        return fact.is_measured or is_written or self._program.gives_only(node, is_number)

    def _call(self, call: tree.Call) -> Fact:
        nodes = [call.func.value] if isinstance(call.func, tree.Attribute) else []
        nodes += [each.value for each in call.args]
        facts = {each: self._evaluate(each) for each in nodes}
        if not isinstance(call.func, tree.Attribute):
            self._evaluate(call.func)
        if any(each.star for each in call.args):
            return Fact()
        if is_builtin(call.func, "len") and nodes and isinstance(nodes[0], tree.Name):
            return self._length(facts[nodes[0]].shape, 0) if self._was_array(nodes[0]) else Fact()
        if is_builtin(call.func, "int") and len(nodes) == 1 and facts[nodes[0]].is_number:
            return Fact(size=Size.of(("int", facts[nodes[0]].size)), is_measured=True)
        if parts := reshape_parts(call):
            return Fact(self._reshaped(facts[parts[0]].shape, parts[1]))
        runs = [each.receiver for each in self._program.events_at(call) if each.kind == "run"]
        if runs and len(call.args) == 1:
            shape = facts[nodes[-1]].shape
            return Fact(results.of_layers(self._program, self._equations, runs, shape, self._place))
        if operation := operation_at(self._program, call):
            inputs = list(filter(self._was_array, nodes))
            is_named = any(each.keyword and each.value in inputs for each in call.args)
            shapes = [] if is_named else [facts[each].shape for each in inputs]
            return Fact(results.of_operation(self._program, self._equations, operation, shapes))
        return Fact() if runs else Fact(self._returned(call, facts).shape)

    def _reshaped(self, given: Shape, written: list[tree.Node]) -> Shape:
        """The shape after `reshape(written)`. Also records that the number of elements is kept."""
        codes = [self._value_or_one(each) for each in written]
        facts = [self.seen[each][-1][0] for each in written]
        # A lone argument may be a whole tuple.
        is_listed = written[1:] or (facts and facts[0].is_number)
        if not is_listed or min(codes) < -1 or has_star(written):
            return Shape()
        sizes = [
            self._equations.axis(given, at)
            if code == 0
            else Size.unknown()
            if code < 0
            else fact.size
            for at, (code, fact) in enumerate(zip(codes, facts, strict=True))
        ]
        if axes := self._equations.axes(given):
            self._equations.equate(product(axes), product(sizes))
        return Shape(tuple(sizes), is_whole=True)

    def _value_or_one(self, size: tree.Node) -> int:
        """The size's value if it is a known integer, which may be a reshape code; else 1."""
        numbers = (integer_of(size), literal(self._program, size), 1)
        return next(each for each in numbers if type(each) is int)

    def _returned(self, call: tree.Call, given: dict[tree.Node, Fact]) -> Fact:
        """The result of a helper in the same file that runs straight to its only `return`."""
        followed = self._program.calls_at(call)
        helper, *others = {each.function.node for each in followed} or [call]
        if not isinstance(helper, tree.FunctionDef) or others or helper.decorators:
            return Fact()
        *body, last = helper.body
        is_near = helper.module is call.module and self._depth < _DEEPEST_HELPER
        if not isinstance(last, tree.Return) or not last.value or returns_in(body) or not is_near:
            return Fact()
        inner = Follower(self._program, self._place, self._depth + 1)
        inner._equations = self._equations
        for argument in call.args:
            for parameter in parameters_for(argument, call, followed[0]):
                if not parameter.kind.startswith("*"):
                    inner._variables[binding_of(parameter)] = given[argument.value]
        inner.run(body)
        return inner._evaluate(last.value)


def _is_unpacked(node: tree.Node) -> bool:
    """Whether a list is taken apart at once, so that nothing can change it."""
    outer = parent_of(node)
    return isinstance(outer, tree.Assign) and all(
        isinstance(each, tree.Collection) for each in outer.targets
    )


def _is_pure(node: tree.Node) -> bool:
    """Whether the expression can be left out without losing a side effect."""
    calls = (each for each in syntax.walk([node]) if isinstance(each, tree.Call))
    return all(is_builtin(each.func, "len", "int") for each in calls)
