"""Each finding with its source line, its evidence and what to do."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence

from mxlint.engine.diagnostics import Diagnostic, Place
from mxlint.report.text import Palette, headline, location, printable

_WIDEST_SOURCE = 160


def render(diagnostics: Sequence[Diagnostic], paint: Palette) -> str:
    return "".join("\n".join(_lines(each, paint)) + "\n\n" for each in diagnostics)


def _lines(diagnostic: Diagnostic, paint: Palette) -> Iterator[str]:
    place = diagnostic.place
    yield headline(diagnostic, paint)
    margin = " " * (len(str(place.line)) + 2)
    if place.source.strip():
        before, marked, after = _excerpt(place)
        bar = paint("blue", "|")
        yield f" {paint('blue', str(place.line))} {bar} {before}{marked}{after}"
        yield f"{margin}{bar} {' ' * _width(before)}{paint('red', '^' * max(1, _width(marked)))}"

    def labelled(label: str, text: str) -> str:
        return f"{margin}{paint('cyan', f'{label}:')} {printable(text)}"

    for note in diagnostic.notes:
        yield labelled("note", note.message)
        if note.place:
            source = "".join(_excerpt(note.place)).strip()
            yield f"{margin}      {paint('dim', f'{location(note.place)}:')} {source}"
    if diagnostic.finding.help:
        yield labelled("help", diagnostic.finding.help)
    if fix := diagnostic.fix:
        yield labelled(f"{fix.safety} fix", fix.title)
        for assumption in fix.assumptions:
            yield labelled("assumes", assumption)


def _excerpt(place: Place) -> tuple[str, str, str]:
    """The parts of the line before, within and after the finding, cut to a readable length."""
    line, start = place.source, place.column - 1
    end = place.end_column - 1 if place.end_line == place.line else len(line.rstrip())
    before, marked, after = line[:start], line[start:end], line[max(start, end) :].rstrip()
    if len(line) > _WIDEST_SOURCE:
        keep = _WIDEST_SOURCE // 3
        before = before if len(before) <= keep else "..." + before[-keep:]
        marked, after = (
            part if len(part) <= keep else part[:keep] + "..." for part in (marked, after)
        )
    return _shown(before), _shown(marked), _shown(after)


def _shown(source: str) -> str:
    return printable(source.replace("\t", "    ").replace("\f", " "))


def _width(text: str) -> int:
    """The width in terminal cells."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if not unicodedata.combining(character)
    )
