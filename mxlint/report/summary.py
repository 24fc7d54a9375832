"""The lines after the findings: counts, the most important findings and what to run next."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from mxlint.engine.diagnostics import Diagnostic, Report
from mxlint.report.text import Palette, counted, location, printable, relative

_RULES_SHOWN = 3


def by_importance(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """The most severe first; among equals, the rule with the largest measured speed-up."""
    return sorted(diagnostics, key=lambda each: (-each.severity.rank, -each.finding.gain))


def totals(report: Report, fixed: int | None) -> Iterator[str]:
    """The lines that count findings and fixes. `fixed` is None without `--fix`."""
    found, files = report.diagnostics, counted(len(report.files), "file")
    hidden = f" ({report.baselined} more in the baseline)" if report.baselined else ""
    if fixed is not None:
        yield f"Fixed {counted(fixed, 'finding')}; {len(found)} left in {files} checked{hidden}."
    elif found:
        yield f"{counted(len(found), 'finding')} in {files} checked{hidden}."
    else:
        yield f"No findings in {files} checked{hidden}."
    safeties = Counter(each.fix.safety for each in found if each.fix)
    offers = [f"{safeties['safe']} with `--fix`"] if safeties["safe"] else []
    if safeties["unsafe"]:
        more = " more" if offers else ""
        offers.append(f"{safeties['unsafe']}{more} with `--fix --unsafe-fixes`")
    if offers:
        yield f"Fixable: {', '.join(offers)}."


def advice(diagnostics: Sequence[Diagnostic], paint: Palette) -> Iterator[str]:
    best_of_rule: dict[str, Diagnostic] = {}
    for diagnostic in by_importance(diagnostics):
        best_of_rule.setdefault(diagnostic.code, diagnostic)
    ranked = list(best_of_rule.values())
    if len(ranked) > 1:
        yield "Most important:"
        for diagnostic in ranked[:_RULES_SHOWN]:
            title = (
                f"{paint('red', diagnostic.code)} {diagnostic.name} [{diagnostic.severity.label}]"
            )
            yield f"  {location(diagnostic.place)}: {title}"
    runnable = [
        diagnostic for diagnostic in by_importance(diagnostics) if diagnostic.finding.script
    ]
    if runnable:
        best = next((diagnostic for diagnostic in runnable if diagnostic.fix), runnable[0])
        script = relative(best.finding.script or "")
        script = shlex.quote(f"./{script}" if script.startswith("-") else script)
        command = f"mxlint verify {printable(script)} --select {best.code}"
        yield f"Measure it on your program: {paint('bold', command)}"
