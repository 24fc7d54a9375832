"""One line for each finding."""

from __future__ import annotations

from collections.abc import Sequence

from mxlint.engine.diagnostics import Diagnostic
from mxlint.report.text import Palette, headline


def render(diagnostics: Sequence[Diagnostic], paint: Palette) -> str:
    return "".join(headline(each, paint) + "\n" for each in diagnostics)
