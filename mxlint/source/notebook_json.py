"""Find and rewrite a cell's source in a notebook's JSON, leaving every other character alone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from mxlint.source.text import split_lines

Location = tuple[str | int, ...]
"""The keys and indices that lead to a value."""

_BETWEEN = re.compile(r"[\s,:]*")
_ENCODED_LINE = re.compile(r"(?:[^\\]|\\[^n])*\\n|.+", re.DOTALL)
_DECODER = json.JSONDecoder()


class _Extent(NamedTuple):
    start: int
    end: int


def line_separator(location: Location, strings: Sequence[str]) -> str:
    """What joins the strings of a cell's source. In format 3, they may lack their line ends."""
    is_bare = location[-1] == "input" and len(strings) > 1 and not strings[0].endswith(("\n", "\r"))
    return "\n" if is_bare else ""


def json_line(raw: str, location: Location, line: int) -> int:
    """The line of the JSON that holds the given line of a cell."""
    source = _locate(raw, location)
    lines_begun = 1
    start = source.start
    separator = _separator(raw, location, source)
    for start, end in _pieces(raw, source):
        lines_begun += (json.loads(raw[start:end]) + separator).count("\n")
        if lines_begun > line:
            break
    return raw.count("\n", 0, start) + 1


def replace_sources(raw: str, sources: Mapping[Location, str]) -> str:
    """Give cells new sources. Unchanged lines keep their escapes, and lists keep their layout."""
    escape = raw.isascii() and bool(re.search(r"\\u(?!00[0-7])", raw))
    parts = []
    position = 0
    for extent, location in sorted((_locate(raw, where), where) for where in sources):
        source = sources[location]
        lines = source.split("\n") if _separator(raw, location, extent) else split_lines(source)
        parts += [raw[position : extent.start], _encode(raw, extent, lines, escape)]
        position = extent.end
    return "".join(parts) + raw[position:]


def _separator(raw: str, location: Location, source: _Extent) -> str:
    first_two = _pieces(raw, source)[:2]
    return line_separator(location, [json.loads(raw[start:end]) for start, end in first_two])


def _encode(raw: str, extent: _Extent, new_lines: list[str], escape: bool) -> str:
    """JSON for `new_lines`, laid out like the old source at `extent`. `escape` means ASCII only."""
    pieces = _pieces(raw, extent)
    spellings = {
        json.loads(f'"{line}"'): line
        for start, end in pieces
        for line in _ENCODED_LINE.findall(raw, start + 1, end - 1)
    }
    lines = [
        spellings.get(line) or json.dumps(line, ensure_ascii=escape)[1:-1] for line in new_lines
    ]
    if raw[extent.start] == '"':
        return '"' + "".join(lines) + '"'
    if not pieces:
        return "[" + ", ".join(f'"{line}"' for line in lines) + "]"
    opening, closing = raw[extent.start : pieces[0].start], raw[pieces[-1].end : extent.end]
    separator = raw[pieces[0].end : pieces[1].start] if len(pieces) > 1 else "," + opening[1:]
    return opening + separator.join(f'"{line}"' for line in lines) + closing


def _pieces(raw: str, source: _Extent) -> list[_Extent]:
    """Where each JSON string of a cell's source lies. A source is one string or a list of them."""
    return [source] if raw[source.start] == '"' else list(_values(raw, source.start))


def _locate(raw: str, location: Location) -> _Extent:
    extent = _Extent(_skip(raw, 0), len(raw))
    for key in location:
        extent = _members(raw, extent.start)[key]
    return extent


@lru_cache(maxsize=8)
def _members(raw: str, start: int) -> dict[str | int, _Extent]:
    values = list(_values(raw, start))
    if raw[start] == "[":
        return dict(enumerate(values))
    keys = (json.loads(raw[key.start : key.end]) for key in values[::2])
    return dict(zip(keys, values[1::2], strict=True))


def _values(raw: str, start: int) -> Iterator[_Extent]:
    """The items of the list, or the keys and values of the object, that opens at `start`."""
    position = _skip(raw, start + 1)
    while raw[position] not in "]}":
        end = _DECODER.raw_decode(raw, position)[1]
        yield _Extent(position, end)
        position = _skip(raw, end)


def _skip(raw: str, position: int) -> int:
    between = _BETWEEN.match(raw, position)
    return between.end() if between else position
