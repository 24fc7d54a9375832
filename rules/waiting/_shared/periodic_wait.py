"""Make a loop wait every few iterations: enough to bound its queue, seldom enough to overlap."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Guard, Loop
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.loops.iterations import runs_of
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import is_async
from mxlint.analysis.values import constant, objects
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan
from mxlint.knowledge.python import RANGES
from mxlint.source import tree

from .delays import hazards_of_a_new_wait

ITERATIONS = 8
"""Iterations between waits. Each holds its batch on the device, and more would gain little."""
_LONGEST_INTERVAL = 64


def wait_periodically(plan: Plan, program: Program, loop: tree.For | tree.While) -> None:
    for run in runs_of(program, loop):
        in_operator = any(objects(e.activation.receiver, "custom-op") for e in run.chain())
        plan.require(not in_operator, loop, "`waitall()` inside an operator would never return")
    plan.account_for(hazards_of_a_new_wait(program))
    counter = _counter(plan, loop)
    waitall = plan.spell(loop, "mxnet.nd.waitall")
    lines = [f"{counter} += 1"] if isinstance(loop, tree.While) else []
    lines += [f"if {counter} % {ITERATIONS} == 0:  # an occasional wait keeps memory flat"]
    lines += [f"{edits.indent_step(loop.module)}{waitall}()"]
    if has_continue(loop):
        plan.insert_before(loop.body[0], lines)
    else:
        plan.insert_after(loop.body[-1], lines)


def has_continue(loop: tree.For | tree.While) -> bool:
    return any(isinstance(e, tree.Simple) and e.kind == "continue" for e in paths.jumps_of(loop))


def logs_often(program: Program, loop: Loop, reads: list[tree.Node]) -> bool:
    """Whether one of these reads, or a `waitall()`, is under `if step % n == 0` with a small n."""
    for guard in program.frames_in(loop, Guard):
        match guard.node:
            case tree.Compare(left=tree.BinOp(op="%", right=interval), ops=["=="]) if (
                guard.taken and guard.parent is loop
            ):
                steps = [constant(each) for each in program.values_of(interval)]
                is_short = all(type(each) is int and each <= _LONGEST_INTERVAL for each in steps)
                waits = [e.node for e in program.inside(guard) if e.called == "waitall"]
                has_wait = any(syntax.statement_of(e) in guard.body for e in (*reads, *waits))
                if steps and is_short and has_wait:
                    return True
    return False


def _counter(plan: Plan, loop: tree.For | tree.While) -> str:
    """The name of a variable that counts the loop's iterations. Adds one if there is none."""
    own = _own_counter(loop)
    if own and (own.id != "_" or paths.references_reached(own)):
        return own.id
    plan.adds_variable(loop)
    outer = paths.loop_of(loop)
    # A loop in a branch of another, such as a validation, must not share that one's counter.
    is_inner = outer is not None and loop not in outer.body
    name = "inner_step" if is_inner else "step_count"
    if not _is_free(name, loop):
        name = plan.fresh_name(loop, name)
    if own:
        plan.replace(own, name)
    elif isinstance(loop, tree.While):
        plan.insert_before(loop, [f"{name} = 0"])
    else:
        index = bindings.index_of(loop.module)
        is_hidden = index.look_up("enumerate", index.scopes.get(syntax.targets(loop)[0], index.top))
        plan.require(not is_hidden, loop, "`enumerate` means something else here")
        plan.require(not is_async(loop), loop, "an `async for` has no counter")
        plan.replace(loop.target, f"{name}, {_bracketed(loop.target)}")
        plan.replace(loop.iter, f"enumerate({_bracketed(loop.iter)})")
    return name


def _is_free(name: str, loop: tree.For | tree.While) -> bool:
    """Whether the name is unused here, or only counts other loops that are over by then."""
    index = bindings.index_of(loop.module)
    scope = next((index.scopes[e] for e in syntax.walk([loop]) if e in index.scopes), None)
    if scope is None or scope.node is not bindings.function_of(loop) or name in index.unbound:
        return False
    binding = index.look_up(name, scope)
    if binding is None:
        return True
    others = [syntax.statement_of(each) for each in binding.definitions]
    is_apart = all(
        isinstance(each, tree.For) and (each.end < loop.start or loop.end < each.start)
        for each in others
    )
    is_confined = all(syntax.is_within(others, read) for read in binding.references)
    return binding.scope is scope and not binding.is_captured and is_apart and is_confined


def _own_counter(loop: tree.For | tree.While) -> tree.Name | None:
    """The `i` of `for i in range(n)` or `for i, x in enumerate(...)`, if nothing else sets it."""
    match loop:
        case tree.For(
            target=tree.Collection(items=[tree.Name() as own, _]), iter=tree.Call(func=func)
        ) if bindings.is_builtin(func, "enumerate"):
            pass
        case tree.For(target=tree.Name() as own, iter=tree.Call(func=func, args=limits)) if (
            bindings.is_builtin(func, *RANGES)
            and len(limits) < 3
            and not any(each.star for each in limits)
        ):
            pass
        case _:
            return None
    if own.id == "_" and not paths.references_reached(own):
        return own
    binding, function = bindings.binding_of(own), bindings.function_of(own)
    others = [each for each in binding.definitions if each is not own] if binding else []
    is_changed = any(
        syntax.contains(loop, each) or bindings.function_of(each) is not function for each in others
    )
    return None if is_changed else own


def _bracketed(node: tree.Node) -> str:
    """The code, in parentheses if it is a bare tuple such as `x, y`."""
    is_bare = isinstance(node, tree.Collection) and any(
        each.start == node.start or each.end == node.end for each in node.items
    )
    return f"({node.text})" if is_bare else node.text
