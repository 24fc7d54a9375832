"""Which major version of MXNet a program's own code shows it to be written for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Guard
from mxlint.analysis.flow.bindings import enclosing
from mxlint.analysis.values import Array, Block, Object, Unknown, kind_of_class
from mxlint.source import tree

if TYPE_CHECKING:
    from mxlint.analysis.program import Program


def evident_major(program: Program) -> int | None:
    """The one version whose own API the program uses; None if that is neither or both."""
    signs = set(_signs(program))
    return signs.pop() if len(signs) == 1 else None


def likely_major(program: Program) -> int:
    """The better guess where nothing is evident. Only 2.0 traces a method called `forward`."""
    if any("hybrid_forward" in each.members for each in program.classes):
        return 1
    bases = (knowledge.HYBRID_BLOCK, "mxnet.gluon.loss.Loss")
    return (
        2 if any(e.api in bases and e.cls and e.cls.find("forward") for e in program.blocks) else 1
    )


def _signs(program: Program) -> Iterator[int]:
    for cls in program.classes:
        if "hybrid_forward" in cls.members and kind_of_class(cls)[0] == "block":
            yield 1
    for event in (*program.find("call"), *program.find("method"), *program.find("run")):
        major = _needed_by(program, event)
        if major and not _may_be_for_other_version(event):
            yield major


def _needed_by(program: Program, event: Event) -> int | None:
    receiver = event.receiver
    if event.kind == "run":
        is_layer = isinstance(receiver, Block) and receiver.api.startswith("mxnet.gluon.nn.")
        return _needed_by_input(program, event) if is_layer else None
    if event.kind == "call":
        name = _as_written(event) if event.name.startswith("mxnet.") else ""
        if event.name.startswith("gluoncv."):
            return 1
    else:
        name = f"{receiver.kind}:{event.name}" if isinstance(receiver, Object) else ""
    spellings = (f"{name}({keyword})" for keyword in (*event.args.keywords, ""))
    return next(filter(None, map(knowledge.only_in, spellings)), None) if name else None


def _as_written(event: Event) -> str:
    """The metrics moved in 2.0, and have one canonical name for both places."""
    if not event.name.startswith("mxnet.metric."):
        return event.name
    match event.node:
        case tree.Call(func=tree.Attribute(value=tree.Attribute(value=package, attr="metric"))):
            is_moved = "gluon" in (getattr(package, "id", ""), getattr(package, "attr", ""))
            return event.name.replace("mxnet.", "mxnet.gluon.") if is_moved else event.name
    return ""


def _needed_by_input(program: Program, run: Event) -> int | None:
    """Built-in layers take `mx.np` arrays in 2.0, and in 1.x only after `set_np()`."""
    given = run.args.get(0)
    layer = knowledge.layer(getattr(run.receiver, "api", ""))
    if not isinstance(given, Array) or layer is None or layer.is_container:
        return None
    namespace = _namespace_of(given)
    if namespace == "nd":
        return 1
    return 2 if namespace == "np" and not program.opts_into_numpy else None


def _namespace_of(array: Array) -> str:
    """The namespace of the function that made the array, or the one that it is computed from."""
    made = array.origin
    while made and made.kind != "call":
        is_unseen = made.kind == "run" and isinstance(made.receiver, Unknown)
        if is_unseen or made.name in ("as_np_ndarray", "as_nd_ndarray"):
            return ""
        inputs = [e for e in (made.receiver, *made.args.positional) if isinstance(e, Array)]
        made = inputs[0].origin if inputs else None
    is_direct = made is not None and isinstance(made.receiver, Unknown)
    return made.name.split(".")[1] if made and is_direct and "." in made.name else ""


def _may_be_for_other_version(event: Event) -> bool:
    """Code that serves both versions puts the difference in a `try`, or under a test."""
    tests = (each.node for each in event.frame.chain() if isinstance(each, Guard))
    return any(
        isinstance(each, tree.Try) and _catches_missing(each) for each in enclosing(event.node)
    ) or any(map(_asks_for_version, tests))


def _catches_missing(statement: tree.Try) -> bool:
    caught = (each.test for each in statement.handlers)
    return any(getattr(each, "id", "") != "KeyboardInterrupt" for each in caught)


def _asks_for_version(test: tree.Node) -> bool:
    parts = (getattr(each, "attr", getattr(each, "id", "")) for each in syntax.walk([test]))
    return not {"__version__", "hasattr"}.isdisjoint(parts)
