"""Unified diffs of fixed files."""

from __future__ import annotations

import difflib
import os
import re

from mxlint.source.document import Document
from mxlint.source.text import normalise


def unified_diff(old: Document, new: Document, name: str) -> str:
    """A diff that keeps the file's line ends, for `patch`. A notebook gets one for each cell."""
    if not old.is_notebook:
        mark = "\ufeff" if old.encoding.mark else ""
        return _diff(mark + old.raw, mark + new.raw, name)
    return "".join(
        _diff(normalise(before.raw), normalise(after.raw), f"{name}:cell {before.number}")
        for before, after in zip(old.cells, new.cells, strict=True)
    )


def readable_diff(old: Document, new: Document, name: str) -> str:
    """A diff for a terminal, with every line end turned into a line feed."""
    if old.is_notebook:
        return unified_diff(old, new, name)
    return _diff(normalise(old.raw), normalise(new.raw), name)


def patch_bytes(old: Document, new: Document, name: str) -> bytes:
    """The diff as `patch` needs it: the name as on disk, and the lines in the file's encoding."""
    if old.is_notebook:
        return unified_diff(old, new, _quoted(name)).encode(errors="backslashreplace")
    *header, body = unified_diff(old, new, _quoted(name)).split("\n", 2)
    names = os.fsencode("".join(f"{line}\n" for line in header))
    return names + body.encode(new.encoding.name, "backslashreplace")


def _quoted(name: str) -> str:
    """A name with control characters or undecodable bytes, in quotes as Git writes it."""
    if name.isprintable() and not name.startswith('"'):
        return name
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(name))
    return f'"{escaped.decode()}"'


def _diff(old: str, new: str, name: str) -> str:
    # A tab tells `patch` where a name with spaces ends.
    label = name + "\t" if " " in name and ":cell " not in name else name
    lines = difflib.unified_diff(_lines(old), _lines(new), label, label)
    return "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )


def _lines(text: str) -> list[str]:
    """Split at line feeds only, as `patch` does."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
