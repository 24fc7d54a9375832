import codecs
import os
import random
import subprocess
import sys

import pytest

from mxlint.source.document import Position, Unreadable, document_from_text, read_document
from mxlint.source.parse import check_syntax, parse

TEXT = "s = 'é'\nif s:\n\tf(s)\n"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.rstrip().encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        codecs.BOM_UTF8 + b"# coding: utf8\n" + TEXT.encode(),
        b"#!/bin/python\r# \xe9 -*- coding: latin-1-unix -*-\r" + TEXT.encode("latin-1"),
        b"# vim: set fileencoding=gbk :\n" + TEXT.encode("gbk"),
    ],
)
def test_every_form_gives_the_same_code(data):
    document = read_document("a.py", data)
    assert document.text.endswith(TEXT)
    assert [node.text for node in parse(document).body] == ["s = 'é'", "if s:\n\tf(s)"]
    assert document.encoding.encode(document.raw) == data


def test_a_tree_knows_the_line_of_each_offset():
    module = parse(document_from_text("a.py", "a\n\nb\n"))
    assert [module.line_of(offset) for offset in range(5)] == [1, 1, 2, 3, 3]


def test_an_editors_text_ignores_its_coding_line():
    document = document_from_text("a.py", "\ufeff# coding: ascii\r\n'中'")
    assert parse(document).body[0].value.value == "中"


def test_positions_agree_with_counting():
    rng = random.Random(2)
    pieces = ["a", "😀", "\t", "\f", "\u2028", "\x85", "\n", "\r\n", "\r"]
    for _ in range(300):
        document = read_document("a.py", "".join(rng.choices(pieces, k=30)).encode())
        line, column = 1, 1
        for offset, char in enumerate(document.text):
            assert document.position(offset) == (line, column, None)
            assert document.offset(Position(line, column)) == offset
            assert (document.line_at(offset) + "\n")[column - 1] == char
            line, column = (line + 1, 1) if char == "\n" else (line, column + 1)


@pytest.mark.parametrize(
    ("data", "cause", "line"),
    [
        (b"a\n\x00\x01", "binary data", 2),
        ("a = 1\n".encode("utf-16"), "UTF-16", 1),
        (b"a\r\nb\r\n# caf\xe9\n", "byte 0xE9 is not valid utf-8", 3),
        (b"# coding: nope\n", "unknown encoding: nope", 1),
        (b"# coding: hex\n", "no text encoding", 1),
        (codecs.BOM_UTF8 + b"# coding: latin-1\n", "byte order mark", 1),
        (b"#" * 5_000_001, "5 MB", 1),
        (b"a\nb = (\n", "never closed", 2),
        (b"a\nb = (\n" + b"c.d()\n" * 3000, "never closed", 2),
        (b"print 'x'\nb = (\n", "never closed", 2),
        (b"a = f'{b}'\nprint a\n", "Missing parentheses", 2),
        (b"f(09)\n", "syntax error", 1),
        (b"a b  # print 'x'\n", "syntax error", 1),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.parametrize("check", [parse, check_syntax])
def test_the_cause_is_named(check, data, cause, line):
    with pytest.raises(Unreadable) as caught:
        check(read_document("a.py", data))
    assert cause in caught.value.cause
    assert caught.value.position.line == line


def test_valid_python_is_not_called_an_error():
    document = document_from_text("a.py", "class C(metaclass=M, *bases): pass\n")
    check_syntax(document)
    with pytest.raises(Unreadable, match="valid Python that LibCST cannot parse"):
        parse(document)


@pytest.mark.parametrize("text", ["a = '\0'", "a = '\ud800'"])
def test_an_editor_may_send_what_no_file_holds(text):
    with pytest.raises(Unreadable, match="not text"):
        parse(document_from_text("a.py", text))


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "loop.py").symlink_to("loop.py")
    causes = {"pipe.py": "not a regular file", "loop.py": "symbolic link", "no.py": "no such file"}
    for name, cause in causes.items():
        with pytest.raises(Unreadable, match=cause):
            read_document(str(tmp_path / name))


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read anything")
def test_no_permission(tmp_path):
    (tmp_path / "a.py").touch(mode=0)
    with pytest.raises(Unreadable, match="permission denied"):
        read_document(str(tmp_path / "a.py"))


def test_valid_code_is_checked_without_libcst():
    program = (
        "import sys; from mxlint.source.parse import *; from mxlint.source.document import *\n"
        "check_syntax(read_document('a.py', b'a = 1'))\n"
        """read_document('a.ipynb', b'{"cells": [{"cell_type": "code", "source": "a"}]}')\n"""
        "sys.exit('libcst' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
