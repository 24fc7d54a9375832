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
            said = [(each, each.claim(rule, program)) for each in rule.check(program)]
            if other_version:
                quiet += _version_doubts(rule, [claim for _, claim in said], other_version)
        except Exception as error:
            errors[rule.code] = f"internal error in rule {rule.code} on {entry.path}: {error!r}"
            continue
        for statement, claim in said:
            if isinstance(claim, Quiet):
                quiet.append(claim)
            else:
                (assumed if statement.is_assumed else findings).append(claim)
    return Claims(
        _unique(findings),
        _unique(assumed),
        _unique(quiet),
        tuple(errors.values()),
        tuple(errors),
        ran=_code_run(program),
    )


def _version_doubts(rule: Rule, claims: list[Finding | Quiet], other: Program) -> list[Quiet]:
    """Where the version is open, a fix is safe only if the other one gets the same safe fix."""
    safe = [e for e in claims if isinstance(e, Finding) and e.fix and e.fix.safety == "safe"]
    if not safe:
        return []
    there = (each.claim(rule, other) for each in rule.check(other))
    fixes = {_rewrite(each) for each in there if isinstance(each, Finding)}
    guess = "1.x" if other.version >= (2, 0) else "2.0"
    assumption = f"the program runs on MXNet {guess}; set `mxnet-version` to say so"
    return [Quiet(e.code, e.span, None, assumption) for e in safe if _rewrite(e) not in fixes]


def _rewrite(finding: Finding) -> tuple[Span, Fix | None]:
    return finding.span, finding.fix and finding.fix._replace(affected=())


def _code_run(program: Program) -> tuple[Span, ...]:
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


def _unique(items: list[_T]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(items))
