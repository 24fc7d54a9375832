"""How many findings each rule has, and how many of them have a fix."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from mxlint.engine.diagnostics import Diagnostic
from mxlint.report.summary import by_importance


def render(diagnostics: Sequence[Diagnostic], *, as_json: bool) -> str:
    counts = Counter((each.code, each.name) for each in diagnostics)
    fixes = Counter((each.code, each.fix.safety) for each in diagnostics if each.fix)
    # In reverse order, so that each code ends up with its highest severity.
    severities = {each.code: each.severity for each in reversed(by_importance(diagnostics))}
    rows = [
        {
            "code": code,
            "name": name,
            "severity": severities[code],
            "count": count,
            "safe_fixes": fixes[code, "safe"],
            "unsafe_fixes": fixes[code, "unsafe"],
        }
        for (code, name), count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    ]
    if as_json:
        return json.dumps(rows, indent=2) + "\n"
    width = max((len(name) for _, name in counts), default=0)
    layout = "{count:>5}  {code}  {name:{width}}  {severity!s}  "
    layout += "{safe_fixes} safe, {unsafe_fixes} unsafe fixes\n"
    return "".join(layout.format(width=width, **row) for row in rows)
