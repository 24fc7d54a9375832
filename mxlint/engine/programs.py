"""Run the rules over one program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from mxlint.analysis.flow.order import is_main_guard
from mxlint.analysis.interpreter.roots import analyse
from mxlint.analysis.program import Program
from mxlint.analysis.project import Project, Target
from mxlint.findings import Claims, Finding, Fix, Quiet, Span
from mxlint.rule import Rule
from mxlint.source import tree
from mxlint.source.tree import Module

_T = TypeVar("_T")
_ACTIONS = (tree.Expr, tree.Assign, tree.If, tree.For, tree.While, tree.With, tree.Try)


def run_rules(entry: Module, project: Project, target: Target, rules: Sequence[Rule]) -> Claims:
    """Treat `entry` as a program. The answer depends only on the files that `project` loads."""
    program = analyse(entry, project, target)
    other_version = program.on_other_version()
    findings: list[Finding] = []
    assumed: list[Finding] = []
    quiet: list[Quiet] = []
    errors: dict[str, str] = {}
    for rule in rules:
        try:
            results = [(each, each.claim(rule, program)) for each in rule.check(program)]
            if other_version:
                quiet += _version_assumptions(rule, [claim for _, claim in results], other_version)
        except Exception as error:
            errors[rule.code] = f"internal error in rule {rule.code} on {entry.path}: {error!r}"
            continue
        for result, claim in results:
            if isinstance(claim, Quiet):
                quiet.append(claim)
            else:
                (assumed if result.is_assumed else findings).append(claim)
    return Claims(
        _deduplicated(findings),
        _deduplicated(assumed),
        _deduplicated(quiet),
        tuple(errors.values()),
        tuple(errors),
        ran=_code_run(program),
    )


def _version_assumptions(rule: Rule, claims: list[Finding | Quiet], other: Program) -> list[Quiet]:
    """Make safe fixes unsafe if they differ in `other`, the program on the other MXNet version."""
    findings = [claim for claim in claims if isinstance(claim, Finding)]
    safe = [finding for finding in findings if finding.fix and finding.fix.safety == "safe"]
    if not safe:
        return []
    other_claims = (result.claim(rule, other) for result in rule.check(other))
    other_fixes = {_place_and_fix(claim) for claim in other_claims if isinstance(claim, Finding)}
    differing = [finding for finding in safe if _place_and_fix(finding) not in other_fixes]
    guess = "1.x" if other.version >= (2, 0) else "2.0"
    assumption = f"the program runs on MXNet {guess}; set `mxnet-version` to say so"
    return [Quiet(finding.code, finding.span, None, assumption) for finding in differing]


def _place_and_fix(finding: Finding) -> tuple[Span, Fix | None]:
    return finding.span, finding.fix and finding.fix._replace(affected=())


def _code_run(program: Program) -> tuple[Span, ...]:
    """The functions that the program calls, and the top-level statements of its imports."""
    called: list[tree.Node] = [
        call.function.node
        for call in program.calls
        if call.function.node.module is not program.entry
        or not (call.is_made_up or call.frame.root.is_assumed)
    ]
    called += (
        statement
        for module in program.modules[1:]
        for statement in module.body
        if isinstance(statement, _ACTIONS) and not is_main_guard(statement)
    )
    return tuple(Span(each.module.path, each.start, each.end) for each in dict.fromkeys(called))


def _deduplicated(items: list[_T]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(items))
