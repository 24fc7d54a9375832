"""Make a loop wait every few rounds: enough to bound its queue, seldom enough to overlap."""

from __future__ import annotations

from collections.abc import Sequence

from mxlint.analysis import lookups, syntax
from mxlint.codemods import edits
from mxlint.codemods.plan import NoFixError
from mxlint.findings import Edit, Fix, Note
from mxlint.source import tree

ROUNDS = 8
"""Each queued round holds its batch on the device, and a longer queue gains little."""
WHY = "# an occasional wait keeps memory flat"


def add_periodic_wait(loop: tree.Node) -> Fix | Note:
    assert isinstance(loop, tree.For | tree.While)
    try:
        return Fix("Wait for the engine every few rounds", tuple(wait_at_end(loop)))
    except NoFixError as error:
        return error.note


def every_few_rounds(
    loop: tree.For | tree.While, lines: Sequence[str]
) -> tuple[list[str], list[Edit]]:
    """The lines under an `if` for the loop's body, and the edits that give the loop a counter."""
    counter, needed = _counter(loop)
    step = edits.indent_step(loop.module)
    block = [f"if {counter} % {ROUNDS} == 0:  {WHY}", *(step + line for line in lines)]
    return [f"{counter} += 1", *block] if isinstance(loop, tree.While) else block, needed


def wait_at_end(loop: tree.For | tree.While) -> list[Edit]:
    """Close the loop's body with a periodic `waitall()`."""
    last = loop.body[-1]
    if not edits.has_own_lines(last):
        raise NoFixError(loop, "the loop's body is on one line")
    for statement in syntax.statements(loop.body):
        if (
            isinstance(statement, tree.Simple)
            and statement.kind == "continue"
            and (innermost_loop(statement) is loop and len(syntax.placements(statement)[0][1]) > 2)
        ):
            raise NoFixError(statement, "rounds that do work can skip the end of the loop")
    waitall, imports = edits.spell(loop, "mxnet.nd.waitall")
    lines, needed = every_few_rounds(loop, [f"{waitall}()"])
    return [*imports, *needed, edits.insert_after(last, lines)]


def innermost_loop(node: tree.Node) -> tree.Node | None:
    loops = (each for each in syntax.ancestors(node) if isinstance(each, tree.For | tree.While))
    return next(loops, None)


def _counter(loop: tree.For | tree.While) -> tuple[str, list[Edit]]:
    outer = innermost_loop(loop)
    # A loop in a branch of another, such as a validation, must not share that one's counter.
    is_inner = isinstance(outer, tree.For | tree.While) and loop not in outer.body
    name = edits.fresh_name(loop.module, "inner_step" if is_inner else "step_count")
    if isinstance(loop, tree.While):
        return name, [edits.insert_before(loop, [f"{name} = 0"])]
    match loop.target, loop.iter:
        case tree.Collection(items=[tree.Name() as own, _]), tree.Call(
            func=tree.Name(id="enumerate")
        ):
            pass
        case tree.Name() as own, tree.Call(func=tree.Name(id="range"), args=[_] | [_, _]):
            pass
        case _:
            return name, _enumerated(loop, name)
    dropped = (e for e in syntax.statements(loop.body) if getattr(e, "kind", "") == "del")
    is_dropped = any(each.text == own.id for each in syntax.walk(dropped))
    if is_dropped or own.id in syntax.assigned_names(loop.body):
        return name, _enumerated(loop, name)
    if own.id == "_":
        code = lookups.code_around(loop)
        later = [each for each in code.mentions("_") if each.start > own.start]
        if not later or later[0] in code.assignments("_"):
            return name, [edits.replace(own, name)]
    return own.id, []


def _enumerated(loop: tree.For, name: str) -> list[Edit]:
    if loop.text.startswith("async"):
        raise NoFixError(loop, "an `async for` has no counter")
    scopes = (lookups.code_around(loop), lookups.code_of(loop.module, None))
    if any("enumerate" in code.assigned for code in scopes):
        raise NoFixError(loop, "`enumerate` means something else here")
    target, iterable = loop.target.text, loop.iter.text
    if isinstance(loop.target, tree.Collection) and not _is_bracketed(loop.target):
        target = f"({target})"
    if isinstance(loop.iter, tree.Collection) and not _is_bracketed(loop.iter):
        iterable = f"({iterable})"
    return [
        edits.replace(loop.target, f"{name}, {target}"),
        edits.replace(loop.iter, f"enumerate({iterable})"),
    ]


def _is_bracketed(items: tree.Collection) -> bool:
    if not items.items:
        return True
    return items.start < items.items[0].start and items.items[-1].end < items.end
