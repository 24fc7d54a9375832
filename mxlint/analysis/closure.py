"""Breadth-first search over any graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

_T = TypeVar("_T")


def reachable(start: Iterable[_T], neighbours: Callable[[_T], Iterable[_T]]) -> list[_T]:
    """The items of `start`, then all that repeated calls of `neighbours` give, breadth first."""
    found = list(start)
    seen = set(found)
    for item in found:
        fresh = [each for each in dict.fromkeys(neighbours(item)) if each not in seen]
        seen.update(fresh)
        found += fresh
    return found
