"""The options that `hybridize` takes in each version, and the mistakes made with them."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Literal, NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.hazards import Hazard
from mxlint.analysis.nets.hot import switches_on
from mxlint.analysis.program import Program
from mxlint.analysis.values import Const, constant
from mxlint.knowledge.gluon import HYBRIDIZE_OPTIONS
from mxlint.source import tree

from .._shared.static_shapes import static_shape_hazard


class Mistake(NamedTuple):
    kind: Literal["unknown", "too new", "removed", "positional", "shape alone"]
    argument: tree.Argument
    meant: str = ""
    """The option that an unknown one is a misspelling of."""


def mistakes(program: Program, call: Event) -> list[Mistake]:
    if not isinstance(call.node, tree.Call):
        return []
    found = [
        mistake
        for argument in call.node.args
        if (mistake := _keyword_mistake(program, call, argument))
    ]
    second = syntax.argument(call.node, 1)
    is_flag = isinstance(constant(call.args.get(1)), bool)
    if second and is_flag and program.version < (2, 0):
        found.append(Mistake("positional", second))
    shape = syntax.argument(call.node, None, "static_shape")
    if shape and not found and switches_on(call) and _lacks_static_alloc(call):
        found.append(Mistake("shape alone", shape))
    return found


def unsound_static_shape(program: Program, call: Event, mistake: Mistake) -> Hazard | None:
    """Why `static_shape` may not suit the net, if mending the mistake would let it take effect."""
    is_asked_for = "static_shape" in (*call.args.keywords, mistake.meant)
    is_asked_for |= mistake.kind == "positional" and len(call.args.positional) > 2
    is_needed = mistake.kind in ("shape alone", "positional") or mistake.meant.startswith("static")
    return static_shape_hazard(program, call.receiver) if is_asked_for and is_needed else None


def _keyword_mistake(program: Program, call: Event, argument: tree.Argument) -> Mistake | None:
    name, version = argument.keyword, program.target.version
    if not name:
        return None
    if name in HYBRIDIZE_OPTIONS:
        first, gone = HYBRIDIZE_OPTIONS[name]
        if version is None or first <= version < gone:
            return None
        return Mistake("too new" if version < first else "removed", argument)
    close = get_close_matches(name.lower(), HYBRIDIZE_OPTIONS, n=1, cutoff=0.75)
    if "backend" in call.args.keywords and not (close and close[0].startswith("static")):
        return None  # any other keyword is an option for the backend
    return Mistake("unknown", argument, close[0] if close else "")


def _lacks_static_alloc(call: Event) -> bool:
    shape = call.args.keywords["static_shape"]
    if isinstance(shape, Const) and not shape.value and not shape.is_default:
        return False
    alloc = call.args.get(None, "static_alloc")
    if alloc is None:
        return len(call.args.positional) < 3
    is_on = isinstance(shape, Const) and bool(shape.value)
    return is_on and isinstance(alloc, Const) and not alloc.value
