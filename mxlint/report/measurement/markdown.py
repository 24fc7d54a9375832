"""The report for a pull request: a table of verdicts, with the evidence folded below it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from mxlint.report.measurement import wording
from mxlint.report.text import printable
from mxlint.verify.results import Measurement, Profile, Result

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#]|:(?=//)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")


def render(report: Measurement) -> str:
    blocks = [f"### mxlint {report.command} {_code(report.target)}", _text(wording.summary(report))]
    blocks += [f"> {_text(note)}" for note in report.notes]
    results = wording.every_result(report)
    if results:
        headings = ("Change", "Where", "Verdict", "Whole job", "95% interval", "Step", "Written")
        columns = slice(None if report.command == "verify" else -1)
        rows = [_overview(report, result)[columns] for result in results]
        blocks.append(_table(headings[columns], rows, 3))
    for result in results:
        title = f"{result.verdict}: {wording.subject(report, result)}"
        blocks.append(_folded(title, _evidence(result)))
    if report.profile:
        blocks.append(_folded("Where the time goes", _profile(report.profile)))
    blocks.append(_folded("Environment", [_facts(wording.environment(report))]))
    return "\n\n".join(blocks) + "\n"


def _overview(report: Measurement, result: Result) -> Sequence[str]:
    where = "" if result is report.combined else _code(wording.place(result)).replace("|", r"\|")
    title = _text(wording.subject(report, result))
    verdict = f"**{result.verdict}**" + (", not fully tested" if wording.untested(result) else "")
    gain = wording.speedup(result), wording.interval(result), wording.step_speedup(result)
    return title, where, verdict, *gain, wording.writing(report, result)


def _evidence(result: Result) -> Iterator[str]:
    yield _text(wording.untested(result))
    yield _text(result.reason)
    yield _facts(wording.facts(result))
    if rows := wording.figures(result.old, result.new):
        yield _table(("", "old", "new"), [map(_text, row) for row in rows])
    if diff := "\n".join(line for _, line in wording.diff_lines(result)):
        fence = _backticks(diff, 3)
        yield f"{fence}diff\n{diff}\n{fence}"


def _profile(profile: Profile) -> Iterator[str]:
    if profile.input_bound:
        yield f"**{wording.INPUT_BOUND}**"
    split = [
        (name, _text(wording.percent(share)), time)
        for name, share, time in wording.time_split(profile)
    ]
    yield _table(("part of the step", "share", "time"), split)
    yield "\n".join(
        f"- {_text(share)} {_code(place)}: {_code(source)}"
        for share, place, source in wording.hot_lines(profile)
    )
    yield _facts(wording.Fact(label, value) for label, value in wording.figures(profile.side))
    if rows := wording.operators(profile):
        yield _table(wording.OPERATOR_HEADINGS, [map(_text, row) for row in rows])


def _facts(facts: Iterable[wording.Fact]) -> str:
    return "\n".join(
        f"- **{fact.label}:** {(_code if fact.is_quoted else _text)(fact.text)}" for fact in facts
    )


def _folded(title: str, blocks: Iterable[str]) -> str:
    # Markdown escapes do not work in <summary>, so write special characters as HTML entities.
    summary = re.sub(r"[<>&`*_\[\]\\$]", lambda sign: f"&#{ord(sign[0])};", printable(title))
    opening = f"<details><summary>{_mention_nobody(summary)}</summary>"
    return "\n\n".join([opening, *filter(None, blocks), "</details>"])


def _table(headings: Sequence[str], rows: Sequence[Iterable[str]], text_columns: int = 1) -> str:
    rule = ["---" if index < text_columns else "---:" for index in range(len(headings))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def _text(text: str) -> str:
    return _mention_nobody(_MARKUP.sub(r"\\\g<0>", printable(text).strip()))


def _mention_nobody(text: str) -> str:
    """Keep `@name` from notifying anyone, with an invisible character. A backslash would not."""
    return text.replace("@", "@&#8288;")


def _code(text: str) -> str:
    shown = printable(text) or " "
    fence = _backticks(shown, 1)
    return f"{fence} {shown} {fence}" if "`" in shown else f"`{shown}`"


def _backticks(content: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", content))])
