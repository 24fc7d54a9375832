"""From a file's bytes to its characters, as Python and Jupyter decode them."""

from __future__ import annotations

import codecs
import json
import re
import tokenize
from typing import NamedTuple

_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class Encoding(NamedTuple):
    name: str = "utf-8"
    mark: bytes = b""
    """The byte order mark that the file starts with."""

    def encode(self, raw: str) -> bytes:
        return self.mark + raw.encode(self.name)


class Undecodable(Exception):
    def __init__(self, cause: str, before: bytes = b"") -> None:
        super().__init__(cause, before)
        self.cause = cause
        self.before = before
        """The bytes that come before the fault."""


def decode_source(data: bytes) -> tuple[str, Encoding]:
    mark = _mark_of(data)
    if mark in _WIDE_MARKS:
        name = _WIDE_MARKS[mark][:6].upper()
        raise Undecodable(f"saved as {name}, which Python cannot read; save it as UTF-8")
    if b"\0" in data:
        raise Undecodable("binary data: it holds a NUL byte", data[len(mark) : data.index(b"\0")])
    encoding = Encoding(_declared_encoding(data, mark), mark)
    advice = "save it as UTF-8, or name its encoding in a `# coding:` line"
    return _decode(data, encoding, advice), encoding


def decode_notebook(data: bytes) -> tuple[str, Encoding]:
    mark = _mark_of(data)
    name = _WIDE_MARKS.get(mark, "utf-8") if mark else json.detect_encoding(data)
    encoding = Encoding(name, mark)
    return _decode(data, encoding, "save it as UTF-8"), encoding


def _mark_of(data: bytes) -> bytes:
    return next((mark for mark in (codecs.BOM_UTF8, *_WIDE_MARKS) if data.startswith(mark)), b"")


def _declared_encoding(data: bytes, mark: bytes) -> str:
    head = re.split(rb"\r\n?|\n", data[len(mark) :], maxsplit=2)[:2]
    lines = (re.sub(rb"[\x80-\xff]", b"?", line) + b"\n" for line in head)
    try:
        name = tokenize.detect_encoding(lines.__next__)[0]
    except SyntaxError as error:
        raise Undecodable(f"bad `# coding:` line: {error.msg}") from None
    if mark and codecs.lookup(name).name != "utf-8":
        raise Undecodable(f"bad `# coding:` line: it names {name} after a UTF-8 byte order mark")
    return name


def _decode(data: bytes, encoding: Encoding, advice: str) -> str:
    body = data[len(encoding.mark) :]
    try:
        return body.decode(encoding.name)
    except UnicodeDecodeError as error:
        byte = body[error.start : error.start + 1].hex().upper()
        cause = f"bad encoding: byte 0x{byte} is not valid {encoding.name}; {advice}"
        raise Undecodable(cause, body[: error.start]) from None
    except (LookupError, ValueError):
        raise Undecodable(f"bad `# coding:` line: {encoding.name} is no text encoding") from None
