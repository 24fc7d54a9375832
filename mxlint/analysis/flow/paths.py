"""The paths through one function or module: which assignments reach which reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.bindings import Binding, binding_of, function_of
from mxlint.source import tree

_Points = list[tree.Node]
_CHOICES = (
    *(tree.If, tree.IfExp, tree.BoolOp, tree.Match, tree.Try),
    *(tree.For, tree.While, tree.Comprehension),
)


class _Jumps(NamedTuple):
    """Where `break`, `continue` and an exception go."""

    broken: _Points
    continued: _Points
    raised: _Points


class ControlFlow:
    """A graph whose points are statements. A `for` loop's target is a point of its own."""

    def __init__(self, body: list[tree.Node]) -> None:
        self.successors: dict[tree.Node, _Points] = {}
        self.after: dict[tree.Node, _Points] = {}
        """Where a statement goes on when it ends without a jump."""
        self.entry = self._block(body, [], _Jumps([], [], []))
        self.predecessors: dict[tree.Node, _Points] = defaultdict(list)
        for point, following in self.successors.items():
            for each in following:
                self.predecessors[each].append(point)

    def _block(self, body: list[tree.Node], following: _Points, jumps: _Jumps) -> _Points:
        """Link the statements to each other and to `following`, and return the block's start."""
        for statement in reversed(body):
            if first := _first_of_cell(statement, body):
                following = [*following, first]
            self.after[statement] = following
            self.successors[statement] = [*self._exits(statement, following, jumps), *jumps.raised]
            following = [statement]
        return following

    def _exits(self, statement: tree.Node, following: _Points, jumps: _Jumps) -> _Points:
        """The points that can run right after this one. Also links the statement's own blocks."""
        match statement:
            case tree.If():
                return [
                    *self._block(statement.body, following, jumps),
                    *self._block(statement.orelse, following, jumps),
                ]
            case tree.For():
                again = [statement.target, *self._block(statement.orelse, following, jumps)]
                inner = jumps._replace(broken=following, continued=again)
                self.successors[statement.target] = self._block(statement.body, again, inner)
                return again
            case tree.While():
                inner = jumps._replace(broken=following, continued=[statement])
                ends = [] if is_endless(statement) else following
                return [
                    *self._block(statement.body, [statement], inner),
                    *self._block(statement.orelse, ends, jumps),
                ]
            case tree.With():
                if suppresses_errors(statement):
                    jumps = jumps._replace(raised=[*jumps.raised, *following])
                return [*self._block(statement.body, following, jumps), *jumps.raised]
            case tree.Try():
                return self._try(statement, following, jumps)
            case tree.Match():
                return [*self._clauses(statement.cases, following, jumps), *following]
            case tree.Clause():
                return self._block(statement.body, following, jumps)
            case tree.Simple(kind="break"):
                return jumps.broken
            case tree.Simple(kind="continue"):
                return jumps.continued
            case tree.Return() | tree.Simple(kind="raise"):
                return []
        return following

    def _clauses(self, clauses: list[tree.Clause], following: _Points, jumps: _Jumps) -> _Points:
        return [point for clause in clauses for point in self._block([clause], following, jumps)]

    def _try(self, statement: tree.Try, following: _Points, jumps: _Jumps) -> _Points:
        if statement.finalbody:
            resumed = [*following, *jumps.broken, *jumps.continued]
            following = self._block(statement.finalbody, resumed, jumps)
            jumps = jumps._replace(raised=following)
        handlers = self._clauses(statement.handlers, following, jumps)
        inner = jumps._replace(raised=[*handlers, *jumps.raised])
        ends = self._block(statement.orelse, following, jumps)
        return [*self._block(statement.body, ends, inner), *inner.raised]

    def point_of(self, node: tree.Node) -> tree.Node | None:
        """The innermost point that holds the node; None for a parameter or code in a lambda."""
        around = (node, *bindings.enclosing(node))
        return next((each for each in around if each in self.successors), None)


def _first_of_cell(statement: tree.Node, body: list[tree.Node]) -> tree.Node | None:
    """If the statement ends a notebook cell, that cell's first statement: cells can be rerun."""
    if not statement.module.is_notebook or body is not statement.module.body:
        return None
    cell = cell_of(statement)
    return cell[0] if cell[-1] is statement else None


def cell_of(node: tree.Node) -> list[tree.Node]:
    """The statements of the notebook cell that holds the node."""
    module = node.module
    start = max((each for each in module.cell_starts if each <= node.start), default=0)
    end = min((each for each in module.cell_starts if each > node.start), default=len(module.text))
    return [each for each in module.body if start <= each.start < end]


def is_endless(loop: tree.While) -> bool:
    return isinstance(loop.test, tree.Constant) and bool(loop.test.value)


def suppresses_errors(statement: tree.With) -> bool:
    calls = (item.value for item in statement.items if isinstance(item.value, tree.Call))
    return any(syntax.last_name(call) == "suppress" for call in calls)


def control_flow(node: tree.Node) -> ControlFlow:
    """The graph of the function or module that executes the node."""
    function, answers = function_of(node), node.module.answers
    found = answers.get((ControlFlow, function))
    if not isinstance(found, ControlFlow):
        body = function.body if function else node.module.body
        found = answers[ControlFlow, function] = ControlFlow(body if isinstance(body, list) else [])
    return found


def _search(
    start: Iterable[tree.Node],
    edges: dict[tree.Node, _Points],
    stops: Container[tree.Node],
    is_in_range: Callable[[tree.Node], bool] = lambda _: True,
) -> Iterator[tree.Node]:
    """The points that `edges` lead to from `start`. A stop is yielded, but not passed."""
    pending = list(dict.fromkeys(start))
    seen = set(pending)
    for point in pending:
        yield point
        if point not in stops:
            fresh = [to for to in edges.get(point, ()) if to not in seen and is_in_range(to)]
            seen.update(fresh)
            pending += fresh


class _Sites:
    """One variable's definitions and references, by their point in its own function."""

    def __init__(self, binding: Binding) -> None:
        index = bindings.index_of(binding.definitions[0].module)
        home = binding.scope.runs_in
        self.definitions: dict[tree.Node, list[tree.Node]] = defaultdict(list)
        self.references: dict[tree.Node, list[tree.Name]] = defaultdict(list)
        self.remote_definitions: list[tree.Node] = []
        """The definitions that have no point: parameters, and assignments in other functions."""
        self.remote_references: list[tree.Name] = []
        self.replacing: set[tree.Node] = set()
        """The points that always assign the variable. A `:=` may be skipped, and is left out."""
        mentions = (*binding.definitions, *binding.references)
        own = [node for node in mentions if index.scopes[node].runs_in is home]
        self.flow = control_flow(own[0]) if own and binding.scope is home else ControlFlow([])
        points = {node: self.flow.point_of(node) for node in own}
        for definition in binding.definitions:
            if point := points.get(definition):
                self.definitions[point].append(definition)
                if not isinstance(bindings.parent_of(definition), tree.NamedExpr):
                    self.replacing.add(point)
            else:
                self.remote_definitions.append(definition)
        for name in binding.references:
            if point := points.get(name):
                self.references[point].append(name)
            else:
                self.remote_references.append(name)
        exposed = (each for each in self.references if not self._is_assigned_in_loop(each))
        last = max(exposed, key=lambda point: point.start, default=None)
        self.horizon = _outermost_repeated(last).end if last else 0
        """Searches stop at this text offset: any later read sees only its own loop's value."""

    def _is_assigned_in_loop(self, point: tree.Node) -> bool:
        """Whether each path from the start of the outermost loop to here assigns the variable."""
        loop = _outermost_repeated(point)
        if not isinstance(loop, tree.For | tree.While) or point.module.is_notebook or loop is point:
            return False
        edges = self.flow.predecessors
        return loop not in _search(edges.get(point, ()), edges, {*self.replacing, loop})

    def points_before(self, point: tree.Node) -> _Points:
        """The points on the paths that lead to this one, back to the nearest assignments."""
        edges = self.flow.predecessors
        return list(_search(edges.get(point, ()), edges, self.replacing))

    def reads_from(self, start: _Points) -> Iterator[tree.Name]:
        """The reads of the value that the variable has on entering these points."""
        edges = self.flow.successors
        horizon = max([self.horizon, *(_outermost_repeated(each).end for each in start)])
        for point in _search(start, edges, self.replacing, lambda each: each.start <= horizon):
            yield from self.references.get(point, ())


def _outermost_repeated(point: tree.Node) -> tree.Node:
    """The outermost loop around the point, else the point. In a cell: its last statement."""
    if point.module.is_notebook and function_of(point) is None:
        return cell_of(point)[-1]
    loops = [node for node in bindings.enclosing(point) if isinstance(node, tree.For | tree.While)]
    return loops[-1] if loops else point


def _sites(binding: Binding) -> _Sites:
    answers = binding.definitions[0].module.answers
    found = answers.get(binding)
    if not isinstance(found, _Sites):
        found = answers[binding] = _Sites(binding)
    return found


def references_reached(definition: tree.Node) -> list[tree.Name]:
    """The reads in its file that may see the value which this definition gives."""
    binding = binding_of(definition)
    if binding is None or len(binding.definitions) == 1:
        return binding.references if binding else []
    sites = _sites(binding)
    point = sites.flow.point_of(definition)
    if isinstance(definition, tree.Parameter) and sites.flow.entry:
        return [*sites.reads_from(sites.flow.entry), *sites.remote_references]
    if point is None or definition in sites.remote_definitions:
        return binding.references
    same_statement = [] if point in sites.replacing else sites.references.get(point, [])
    later = sites.reads_from(sites.flow.successors[point])
    return [*same_statement, *later, *sites.remote_references]


def definitions_reaching(reference: tree.Node) -> list[tree.Node]:
    """The definitions in its file whose value this read may see; none unless it is a name."""
    binding = binding_of(reference)
    if binding is None or len(binding.definitions) == 1:
        return binding.definitions if binding else []
    sites = _sites(binding)
    point = sites.flow.point_of(reference)
    if point is None or reference not in sites.references.get(point, ()):
        return binding.definitions
    before = sites.points_before(point)
    found = list(sites.remote_definitions)
    if {point, *set(before) - sites.replacing}.isdisjoint(sites.flow.entry):
        # Every path from the function's start assigns the variable, so no parameter reaches here.
        found = [node for node in found if not isinstance(node, tree.Parameter)]
    for earlier in before if point in sites.replacing else (point, *before):
        found += sites.definitions.get(earlier, ())
    return found


def is_surely_assigned(binding: Binding, place: tree.Node) -> bool:
    """Whether the variable is assigned on every path that leads to this place."""
    sites = _sites(binding)
    if any(isinstance(each, tree.Parameter) for each in binding.definitions):
        return True
    if function_of(place) is not binding.scope.runs_in.node:
        own = (each for found in sites.definitions.values() for each in found)
        return any(map(is_unconditional, own))
    point = sites.flow.point_of(place)
    if point is None or point in sites.flow.entry:
        return False
    unassigned = set(sites.points_before(point)) - sites.replacing
    return unassigned.isdisjoint(sites.flow.entry)


def is_unconditional(node: tree.Node, within: tree.Node | None = None) -> bool:
    """Whether no branch or loop lies between the node and `within` (default: its function)."""
    inner = node
    for outer in bindings.enclosing(node):
        if outer is within or isinstance(outer, bindings.FunctionNode):
            break
        is_first = inner in (getattr(outer, part, None) for part in ("test", "iter", "left"))
        if isinstance(outer, _CHOICES) and not is_first:
            return False
        inner = outer
    return True


def sole_value(node: tree.Node) -> tree.Node:
    """For a name that only `name = value` reaches, that `value`; else the node itself."""
    found = definitions_reaching(node)
    value = bindings.assigned_value(found[0]) if len(found) == 1 else None
    return value or node


def read_after(statement: tree.Node, binding: Binding) -> tree.Node | None:
    """A read that may see the variable's value after the statement ends or is left by a jump."""
    if statement.module.is_notebook and binding.is_global:
        # A shell command or the notebook's user may look at it.
        return next(iter(binding.references), binding.definitions[0])
    sites = _sites(binding)
    if sites.remote_references or statement not in sites.flow.after:
        outside = (read for read in binding.references if not syntax.contains(statement, read))
        return next(outside, None)
    edges = sites.flow.successors
    following = (to for point in syntax.statements([statement]) for to in edges.get(point, ()))
    exits = [point for point in following if not syntax.contains(statement, point)]
    return next(sites.reads_from([*sites.flow.after[statement], *exits]), None)


def carried_read(loop: tree.For | tree.While, binding: Binding) -> tree.Node | None:
    """A read in the loop that may see what an earlier iteration assigned."""
    if not any(syntax.contains(loop, each) for each in binding.definitions):
        return None
    sites = _sites(binding)
    if sites.remote_references or loop not in sites.flow.successors:
        return next(iter(sites.remote_references or binding.references), None)
    start = [loop.target if isinstance(loop, tree.For) else loop]
    edges, end = sites.flow.successors, loop.body[-1].end
    points = _search(start, edges, sites.replacing, lambda point: loop.start < point.start < end)
    return next((read for point in points for read in sites.references.get(point, ())), None)


def may_reach(first: tree.Node, second: tree.Node, without: Iterable[tree.Node] = ()) -> bool:
    """Whether a path in one function leads from one node to another, avoiding `without`."""
    flow = control_flow(first)
    start, goal = flow.point_of(first), flow.point_of(second)
    if start is None or goal is None:
        return True
    stops = set(filter(None, map(flow.point_of, without)))
    return goal in _search(flow.successors[start], flow.successors, stops)


def jumps_of(loop: tree.For | tree.While) -> Iterator[tree.Node]:
    """The `break`, `continue` and `return` statements that end an iteration of the loop early."""
    for statement in syntax.statements(loop.body):
        is_jump = isinstance(statement, tree.Simple) and statement.kind in ("break", "continue")
        if isinstance(statement, tree.Return) or (is_jump and loop_of(statement) is loop):
            yield statement


def loop_of(node: tree.Node) -> tree.For | tree.While | None:
    """The innermost loop of the node's function that has it in its body, not in its `else`."""
    for outer in bindings.enclosing(node):
        if isinstance(outer, bindings.FunctionNode):
            break
        if not isinstance(outer, tree.For | tree.While):
            continue
        if outer.body[0].start <= node.start < outer.body[-1].end:
            return outer
    return None
