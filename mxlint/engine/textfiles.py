"""Read settings, requirements and baselines however an editor or shell saved them."""

from __future__ import annotations

import os

# A byte order mark, as PowerShell writes it, comes before these. Any bytes are valid Latin-1.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def read_text(path: str) -> str:
    """Raises OSError. Lines of the result end in "\\n"."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(0, "not a regular file", path)
    with open(path, "rb") as file:
        text = _decoded(file.read())
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decoded(data: bytes) -> str:
    if data.isascii():  # The import takes half as long as a check that finds nothing changed.
        return data.decode()
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""


def read_if_present(path: str) -> str:
    try:
        return read_text(path)
    except OSError:
        return ""
