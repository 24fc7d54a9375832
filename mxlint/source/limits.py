"""Limits on the size of a file."""

from __future__ import annotations

from mxlint.source.text import Fault

MAX_SOURCE_BYTES = 5_000_000
MAX_NOTEBOOK_BYTES = 200_000_000


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Fault(f"too large to check: over the limit of {limit // 1_000_000} MB")
