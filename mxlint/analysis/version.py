"""Which major version of MXNet a program's own code shows it to be written for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow.bindings import enclosing
from mxlint.analysis.values import Array, Block, Object, Unknown, kind_of_class
from mxlint.knowledge.calls import CONVERT_STYLE
from mxlint.source import tree

if TYPE_CHECKING:
    from mxlint.analysis.program import Program


def evident_major(program: Program) -> int | None:
    """1 or 2, if the program uses API that only that version has; None if neither or both."""
    majors = set(_versions_needed(program))
    return majors.pop() if len(majors) == 1 else None


def likely_major(program: Program) -> int:
    """A guess for when `evident_major` has no answer: 2 if a HybridBlock defines `forward`."""
    if any("hybrid_forward" in each.members for each in program.classes):
        return 1
    bases = (knowledge.HYBRID_BLOCK, "mxnet.gluon.loss.Loss")
    hybrid_classes = (block.cls for block in program.blocks if block.cls and block.api in bases)
    return 2 if any(cls.find("forward") for cls in hybrid_classes) else 1


def _versions_needed(program: Program) -> Iterator[int]:
    for cls in program.classes:
        if "hybrid_forward" in cls.members and kind_of_class(cls)[0] == "block":
            yield 1
    for event in (*program.find("call"), *program.find("method"), *program.find("run")):
        major = _needed_by(program, event)
        if major and not _may_be_for_other_version(event):
            yield major


def _needed_by(program: Program, event: Event) -> int | None:
    """The only major version in which this call, method or run works; None if both may do."""
    if event.kind == "run":
        return _needed_by_input(program, event)
    if event.kind == "call" and event.name.startswith("gluoncv."):
        return 1
    if event.kind == "call" and event.name.startswith("mxnet."):
        name = _name_as_written(event)
    elif event.kind == "method" and isinstance(event.receiver, Object):
        name = f"{event.receiver.kind}:{event.name}"
    else:
        return None
    spellings = (f"{name}({keyword})" for keyword in (*event.args.keywords, ""))
    return next(filter(None, map(knowledge.only_in, spellings)), None) if name else None


def _name_as_written(event: Event) -> str:
    """The called name, with `mx.metric` (1.x) and `gluon.metric` (2.0) kept apart, or ""."""
    if not event.name.startswith("mxnet.metric."):
        return event.name
    match event.node:
        case tree.Call(func=tree.Attribute(value=tree.Attribute(value=package, attr="metric"))):
            is_moved = syntax.last_name(package) == "gluon"
            return event.name.replace("mxnet.", "mxnet.gluon.") if is_moved else event.name
    return ""


def _needed_by_input(program: Program, run: Event) -> int | None:
    """1 if a built-in layer is given an `mx.nd` array; 2 for `mx.np` without `set_np()`."""
    block, given = run.receiver, run.args.get(0)
    if not isinstance(block, Block) or not block.api.startswith("mxnet.gluon.nn."):
        return None
    layer = knowledge.layer(block.api)
    if not isinstance(given, Array) or layer is None or layer.is_container:
        return None
    namespace = _namespace_of(given)
    if namespace == "nd":
        return 1
    return 2 if namespace == "np" and not program.opts_into_numpy else None


def _namespace_of(array: Array) -> str:
    """The "nd" of `mx.nd.ones(3) * 2`: the module of the call that the array goes back to."""
    event = array.origin
    while event and event.kind != "call":
        is_unknown_net = event.kind == "run" and isinstance(event.receiver, Unknown)
        if is_unknown_net or event.name in CONVERT_STYLE:
            return ""
        inputs = (event.receiver, *event.args.positional)
        event = next((value.origin for value in inputs if isinstance(value, Array)), None)
    if event and isinstance(event.receiver, Unknown) and "." in event.name:
        return event.name.split(".")[1]
    return ""


def _may_be_for_other_version(event: Event) -> bool:
    """Whether the event is in a `try`, or under a test of `__version__` or `hasattr`."""
    for outer in enclosing(event.node):
        for handler in outer.handlers if isinstance(outer, tree.Try) else ():
            if handler.test is None or handler.test.text != "KeyboardInterrupt":
                return True
    tests = (guard.node for guard in event.frame.guards())
    return any(syntax.last_name(node) in ("__version__", "hasattr") for node in syntax.walk(tests))
