"""All that repeated steps lead to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

_T = TypeVar("_T")


def reachable(start: Iterable[_T], neighbours: Callable[[_T], Iterable[_T]]) -> list[_T]:
    """The start, and all that repeated steps to neighbours lead to, breadth first."""
    found = list(start)
    seen = set(found)
    for item in found:
        fresh = [each for each in dict.fromkeys(neighbours(item)) if each not in seen]
        seen.update(fresh)
        found += fresh
    return found
