"""One line a finding."""

from __future__ import annotations

from collections.abc import Sequence

from mxlint.engine.diagnostics import Diagnostic
from mxlint.report.text import Palette, location, printable


def render(diagnostics: Sequence[Diagnostic], paint: Palette) -> str:
    return "".join(
        f"{paint('bold', location(each.place))}: {paint('red', each.code)} "
        f"{printable(each.message)}\n"
        for each in diagnostics
    )
