"""Choose the static flags for a `hybridize` call."""

from __future__ import annotations

from collections.abc import Sequence

from mxlint.analysis.program import Program
from mxlint.analysis.values import Value
from mxlint.knowledge.gluon import STATIC_FLAGS_SINCE

from .parts import Sites
from .static_shapes import static_alloc_hazard, static_shape_hazard


def choose_flags(program: Program, nets: Sequence[Value], converted: Sites = ()) -> list[str]:
    """The keyword arguments that the target version has and that are sound for these nets."""
    if program.version < STATIC_FLAGS_SINCE:
        return []
    if any(static_alloc_hazard(program, net, converted) for net in nets):
        return []
    if any(static_shape_hazard(program, net, converted) for net in nets):
        return ["static_alloc=True"]
    return ["static_alloc=True", "static_shape=True"]
