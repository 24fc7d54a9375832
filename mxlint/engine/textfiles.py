"""Read settings, requirements and baselines however an editor or shell saved them."""

from __future__ import annotations

import codecs
import os


def read_text(path: str) -> str:
    """Raises OSError. Lines of the result end in "\\n"."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(0, "not a regular file", path)
    with open(path, "rb") as file:
        data = file.read()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_if_present(path: str) -> str:
    try:
        return read_text(path)
    except OSError:
        return ""
