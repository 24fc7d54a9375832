"""Move a constant out of the loop that makes it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count

from mxlint.analysis import syntax
from mxlint.analysis.events import Guard, Within
from mxlint.analysis.setup.invariants import Invariant, has_plain_inputs
from mxlint.analysis.values import Block
from mxlint.codemods import edits
from mxlint.findings import Edit, Fix, Note, Span
from mxlint.source import tree


def hoist(made: Invariant, names: dict[tree.Node, str]) -> Fix | Note:
    if made.loop is None:
        return Note(None, "no fix: the loop is in another function")
    frames = list(made.event.frame.chain(made.loop))
    loop = syntax.statement_of(made.loop.node)
    if any(isinstance(each, Within) and not _is_autograd(each) for each in frames):
        return Note(None, "no fix: the `with` block around it may choose its device")
    if obstacle := _obstacle(made, loop):
        return Note(None, f"no fix: {obstacle}")
    assumptions = []
    if any(isinstance(each, Guard) for each in frames):
        assumptions.append("it can also be made when the branch around it is never taken")
    function = made.event.frame.activation.function
    used = {each.text for each in syntax.walk([made.expression])}
    for each in function.node.params if function else ():
        if each.name in used and each.default and each.default.text == "None":
            assumptions.append(f"`{each.name}` is also given when the loop has no rounds")
    if not has_plain_inputs(made):
        assumptions.append("nothing changes the data that it is copied from during the loop")
    return Fix("make it once, before the loop", _move(made, loop, names), tuple(assumptions))


def _is_autograd(block: Within) -> bool:
    return bool(block.managers) and all(
        each.startswith("mxnet.autograd.") for each in block.managers
    )


def _obstacle(made: Invariant, loop: tree.Node) -> str:
    around = [each for each in syntax.ancestors(made.expression) if syntax.contains(loop, each)]
    if any(isinstance(each, tree.Try) for each in around):
        return "it would leave its `try` block"
    if any(isinstance(each, tree.Import | tree.ImportFrom) for each in syntax.walk([loop])):
        return "the loop imports names that it may need"
    if not edits.has_own_lines(loop):
        return "the loop shares its line"
    if made.assignment is None:
        return ""
    if (
        not edits.has_own_lines(made.assignment)
        or len(syntax.placements(made.assignment)[0][1]) < 2
    ):
        return "its statement cannot be taken out of its block"
    return ""


def _move(made: Invariant, loop: tree.Node, names: dict[tree.Node, str]) -> tuple[Edit, ...]:
    module, moved = loop.module, made.assignment
    if moved is None:
        name = names[made.expression]
        line = f"{name} = {_dedented(made.expression, made.expression.text, loop, name)}"
        return edits.insert_before(loop, [line]), edits.replace(made.expression, name)
    start, end = edits.line_start(moved), edits.line_end(moved)
    line = _dedented(moved, module.text[moved.start : end], loop, "")
    return edits.insert_before(loop, [line]), Edit(Span(module.path, start, end + 1), "")


def _dedented(node: tree.Node, text: str, loop: tree.Node, name: str) -> str:
    """The text, with its later lines shifted as far as its first."""
    column = len(edits.indent_of(loop)) + (len(f"{name} = ") if name else 0)
    shift = max(node.start - edits.line_start(node) - column, 0)
    return re.sub(rf"\n[ \t]{{0,{shift}}}", "\n", text)


def _fresh_names(module: tree.Module, wanted: str) -> Iterator[str]:
    for number in count(1):
        yield edits.fresh_name(module, wanted if number == 1 else f"{wanted}_{number}")


def names_for(found: list[Invariant]) -> dict[tree.Node, str]:
    """A new name for each constant that has none; no two alike, as all are fixed in one pass."""
    names: dict[tree.Node, str] = {}
    taken: set[str] = set()
    supplies: dict[tuple[tree.Module, str], Iterator[str]] = {}
    for made in found:
        if made.assignment or made.expression in names:
            continue
        short = made.event.short_name
        wanted = "constant" if short not in ("zeros", "ones") else f"all_{short}"
        wanted = "loss_fn" if isinstance(made.event.result, Block) else wanted
        key = made.expression.module, wanted
        fresh = supplies.setdefault(key, _fresh_names(*key))
        names[made.expression] = next(each for each in fresh if each not in taken)
        taken.add(names[made.expression])
    return names
