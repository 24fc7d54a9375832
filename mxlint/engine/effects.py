"""What each rule's remedy was measured to do. `benchmarks/rule_effects.py` records it."""

from __future__ import annotations

import json
from functools import cache
from importlib.resources import files
from typing import Literal, TypedDict

EFFECTS_FILE = "effects.json"


class EffectFigures(TypedDict, total=False):
    hardware: str
    mxnet: str
    verdict: str
    speedup: float
    interval: list[float]
    step_seconds: list[float]
    """This and `printed` have two items: for the slow program, then for the fast one."""
    printed: list[str]


class RuleEffect(TypedDict):
    kind: Literal["speed", "output", "gpu"]
    workload: str
    example: str
    """The diff from the slow program to the fast one."""
    results_differ: str
    """Why the remedy changes results, if it does by design."""
    digest: str
    """A hash of the two programs, which shows when the measurement is out of date."""
    measured: EffectFigures | None


@cache
def effects() -> dict[str, RuleEffect]:
    found: dict[str, RuleEffect] = json.loads((files("mxlint.rules") / EFFECTS_FILE).read_bytes())
    return found


def measured_speedup(code: str) -> float:
    """What the rule's remedy gained on its example; 1 if no gain in speed was shown."""
    effect = effects().get(code)
    measured = effect and effect["measured"]
    return measured["speedup"] if measured and measured.get("verdict") == "faster" else 1.0
