"""A rule's page, as `mxlint explain`, editors and code scanning show it."""

from __future__ import annotations

from mxlint.engine.catalogue import RuleInfo


def explanation(rule: RuleInfo) -> str:
    """Markdown."""
    state = "On by default." if rule.default else f"Opt-in: `--extend-select {rule.code}`."
    fix = "Has an automatic fix." if rule.fixable else "No automatic fix."
    return f"# {rule.code} {rule.name}\n\n{rule.doc.strip()}\n\n{state} {fix}\n"
