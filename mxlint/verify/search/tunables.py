"""Follows the tunable numbers that fixes write, so that a later change edits only those."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mxlint.findings import Edit, Fix, Span, Tunable
from mxlint.fixes.choose import edits_by_path


class WrittenNumber(NamedTuple):
    """A number that a fix wrote and that verify may tune, such as a batch size, with its place."""

    tunable: Tunable
    span: Span


def numbers_after(earlier: Iterable[WrittenNumber], fixes: Sequence[Fix]) -> list[WrittenNumber]:
    """Where the numbers stand once these fixes are made. One that a fix overwrites is dropped."""
    edits = edits_by_path(fixes)
    found = []
    for tunable, (path, start, end) in earlier:
        in_file = edits.get(path, ())
        if not any(edit.span.start < end and start < edit.span.end for edit in in_file):
            shift = _growth(edit for edit in in_file if edit.span.end <= start)
            found.append(WrittenNumber(tunable, Span(path, start + shift, end + shift)))
    for fix in fixes:
        found += _written_by(fix, edits)
    return list({number.span: number for number in found}.values())  # fixes may share an edit


def _written_by(fix: Fix, edits: dict[str, tuple[Edit, ...]]) -> Iterator[WrittenNumber]:
    if not fix.tunable:
        return
    for edit, offset in fix.tunable.places:
        in_file = edits[edit.span.path]
        shift = _growth(each for each in in_file if each.span < edit.span)
        # Insertions at one offset have been joined into one edit.
        joined = next(each.text for each in in_file if each.span == edit.span)
        start = edit.span.start + shift + joined.index(edit.text) + offset
        end = start + len(str(fix.tunable.value))
        yield WrittenNumber(fix.tunable, Span(edit.span.path, start, end))


def _growth(edits: Iterable[Edit]) -> int:
    """How many characters longer these edits make the text."""
    return sum(len(text) - (span.end - span.start) for span, text in edits)


def change_numbers(numbers: Sequence[WrittenNumber], value: int) -> Fix:
    """A fix that writes `value` over these numbers, which are of one kind."""
    old = numbers[0].tunable
    edits = tuple(Edit(number.span, str(value)) for number in numbers)
    assumption = old.assumption._replace(text=old.assumption.text.format(new=value))
    tunable = old._replace(value=value, places=tuple((edit, 0) for edit in edits))
    return Fix(old.title.format(old=old.value, new=value), edits, (assumption,), tunable=tunable)


def with_value(fix: Fix, value: int) -> Fix:
    """The same fix, with another value for its tunable number."""
    assert fix.tunable
    old, new = str(fix.tunable.value), str(value)
    edits, places = [], []
    for edit in fix.edits:
        text, starts = edit.text, []
        for offset in sorted(offset for each, offset in fix.tunable.places if each == edit):
            start = offset + len(text) - len(edit.text)
            text = text[:start] + new + text[start + len(old) :]
            starts.append(start)
        edits.append(Edit(edit.span, text))
        places += [(edits[-1], start) for start in starts]
    tunable = fix.tunable._replace(value=value, places=tuple(places))
    return fix._replace(title=fix.title.replace(old, new), edits=tuple(edits), tunable=tunable)
