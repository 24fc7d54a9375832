"""What may go wrong when code is changed: the analysis's answer to "is this safe?"."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from mxlint.analysis.events import Event
from mxlint.analysis.syntax import quoted
from mxlint.source import tree

Effect: TypeAlias = Literal[
    "silent",  # the changed program ends with other results
    "breaks",  # it crashes, or loses a side effect
    "unseen",  # code that the analysis cannot judge
    "doubt",  # probably harmless
    "untried",  # harmless for every input, if one run of this code gives the same results
]
Cure: TypeAlias = Literal[
    "",
    "namespace",  # nd.op(x) -> F.op(x)
    "broadcast",  # a + b -> F.broadcast_add(a, b)
    "rebind",  # a += 1 -> a = a + 1
    "parameter",  # self.gain.data() -> gain
    "reshape",  # x.reshape(4, -1) -> x.reshape((4, -1))
    "size",  # x.reshape((x.shape[0], -1)) -> x.reshape((0, -1))
    "slice",  # x[:, 1:] -> x.slice(...)
    "transpose",  # x.T -> x.transpose()
    "detach",  # x.detach() -> F.stop_gradient(x)
    "cast",  # x.astype(t, copy=False) -> x.astype(t)
    "pass-namespace",  # self.helper(x) -> self.helper(F, x)
]


class Hazard(NamedTuple):
    """`text` says what goes wrong; for "unseen", "doubt" and "untried", what a fix has to assume.

    A `cure` is a rewrite of a forward method that removes the hazard.
    """

    node: tree.Node
    effect: Effect
    text: str
    cure: Cure = ""
    operator: str = ""
    """The symbolic operator that the cure calls, without `F.`; for "size", the new text."""

    @property
    def is_obstacle(self) -> bool:
        return self.effect in ("silent", "breaks") and not self.cure

    @property
    def is_assumption(self) -> bool:
        return self.effect in ("unseen", "doubt", "untried") and not self.cure


def hazard(
    place: Event | tree.Node, effect: Effect, text: str, cure: Cure = "", operator: str = ""
) -> Hazard:
    """A hazard whose text starts with the code that causes it."""
    node = place.node if isinstance(place, Event) else place
    return Hazard(node, effect, f"{quoted(node)} {text}", cure, operator)


def first_obstacle(hazards: Iterable[Hazard]) -> Hazard | None:
    return next((each for each in hazards if each.is_obstacle), None)
