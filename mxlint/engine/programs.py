"""Run the rules over one program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from mxlint.analysis.interpreter.roots import analyse
from mxlint.analysis.project import Project, Target
from mxlint.findings import Claims, Finding, Quiet
from mxlint.rule import Rule
from mxlint.source.tree import Module

_T = TypeVar("_T")


def run_rules(entry: Module, project: Project, target: Target, rules: Sequence[Rule]) -> Claims:
    """Treat `entry` as a program. The answer depends only on the files that `project` loads."""
    program = analyse(entry, project, target)
    findings: list[Finding] = []
    assumed: list[Finding] = []
    quiet: list[Quiet] = []
    errors: dict[str, str] = {}
    for rule in rules:
        try:
            claims = [(each, each.claim(rule, program)) for each in rule.check(program)]
        except Exception as error:
            errors[rule.code] = f"internal error in rule {rule.code} on {entry.path}: {error!r}"
            continue
        for verdict, claim in claims:
            if isinstance(claim, Quiet):
                quiet.append(claim)
            else:
                (assumed if verdict.is_assumed else findings).append(claim)
    return Claims(
        _unique(findings), _unique(assumed), _unique(quiet), tuple(errors.values()), tuple(errors)
    )


def _unique(items: list[_T]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(items))
