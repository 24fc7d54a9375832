"""Find a file's imports without parsing it. Comments and docstrings do not count."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from mxlint.source.text import LITERAL

ScannedImport = tuple[int, str, tuple[str, ...] | None]
"""Leading dots, the dotted name, and the names after `from ... import` (None for `import x`)."""

# A pattern that starts with a literal is searched for many times faster.
_KEYWORD = re.compile(r"import\b(?<!\wimport)")
_BEFORE = re.compile(
    r"(?:^|[;:])[ \t\f]*(?:lazy[ \t]+)?(?:from\b(?P<dots>[. \t]*)(?P<name>\w[\w. \t]*)?)?$"
)
_AFTER = re.compile(
    r"[ \t]*(?:\((?P<wrapped>(?:[^()#]|#.*\n){0,20000})|(?P<plain>[^\n#;:]{0,9000}))"
)
_DOTTED = re.compile(r"\s*(\w+(?:[ \t]*\.[ \t]*\w+)*)")
_BY_NAME = re.compile(r"""import(?:_module|__|orskip)\(\s*["'](\w[\w.]*\w)["']\s*[,)]""")
_PATH_EDIT = re.compile(
    r"sys\.path(?:\.(?:insert\(\s*[-\w()., ]{1,20}?,|append\(|extend\()|(?:\[[:\d]*\])?\s*\+?=)"
)
_LITERAL = re.compile(r"""["']([^"'\n]*)["']|\bpardir\b""")
_STEP_UP = re.compile(r"dirname\(|\.parent\b|\.parents\[(\d)\]")
_PROSE = re.compile(r"\n|import[\s(]|import\w*\(|sys\.path")
_LONGEST_LINE = 400
_MOST_PATH_EDITS = 30


def _without_prose(text: str, end: int) -> str:
    """Up to offset `end`, drop comments, and empty the strings that could be mistaken for code."""
    parts = []
    position = 0
    for literal in LITERAL.finditer(text):
        if literal.start() > end:
            break
        body = literal[0]
        if body[0] == "#":
            parts.append(text[position : literal.start()])
        # A string that is never closed is a syntax error, and may have swallowed real imports.
        elif _PROSE.search(body) and body[-1] == body[0]:
            parts += [text[position : literal.start()], '""']
        else:
            continue
        position = literal.end()
    return "".join(parts) + text[position:]


def imports_in(text: str) -> list[ScannedImport]:
    last = text.rfind("import")
    if last < 0:
        return []
    text = _without_prose(text, last).replace("\\\n", " ")
    found: list[ScannedImport] = [(0, name, None) for name in _BY_NAME.findall(text)]
    for keyword in _KEYWORD.finditer(text):
        line = text[max(0, keyword.start() - _LONGEST_LINE) : keyword.start()].rpartition("\n")[2]
        if (before := _BEFORE.search(line)) and (after := _AFTER.match(text, keyword.end())):
            listed = re.sub(r"#.*", "", after["wrapped"] or after["plain"] or "")
            matches = map(_DOTTED.match, listed.split(","))
            names = tuple(_without_spaces(match[1]) for match in matches if match)
            if before["dots"] is None:
                found.extend((0, name, None) for name in names)
            else:
                found.append(
                    (before["dots"].count("."), _without_spaces(before["name"] or ""), names)
                )
    return list(dict.fromkeys(found))


def imports_in_bytes(data: bytes) -> list[ScannedImport]:
    """The likely imports of a file that cannot be decoded, or of a notebook with broken JSON."""
    text = data.replace(b"\0", b"").decode("ascii", "ignore")
    return imports_in(re.sub(r'\\n|["\r]', "\n", text))


def _without_spaces(name: str) -> str:
    return "".join(name.split())


def path_edits_in(text: str) -> list[str]:
    """The folders that the file adds to `sys.path`, relative to its own folder. A guess."""
    if "sys.path" not in text:
        return []
    text = _without_prose(text, len(text))
    folders = []
    for edit in islice(_PATH_EDIT.finditer(text), _MOST_PATH_EDITS):
        for expression in _expressions(text, edit.end()):
            folders.append(_folder_meant_by(_with_variables_expanded(expression, text)))
    return list(dict.fromkeys(folders))


def _expressions(text: str, start: int) -> Iterator[str]:
    """The expression at `start`, or each item if it is a list."""
    rest = text[start : start + _LONGEST_LINE].lstrip()
    is_list = rest.startswith("[")
    rest = rest[is_list:]
    depth = begin = 0
    for offset, character in enumerate(rest + "\n"):
        depth += (character in "([") - (character in ")]")
        if depth < 0 or (depth == 0 and character in ("," if is_list else ",\n;#")):
            yield rest[begin:offset]
            if depth < 0 or not is_list:
                return
            begin = offset + 1


def _with_variables_expanded(expression: str, text: str) -> str:

    def value(name: re.Match[str]) -> str:
        assigned = name[1] and re.search(rf"(?m)^[ \t]*{name[1]}[ \t]*=(?!=)", text)
        return next(_expressions(text, assigned.end()), "") if assigned else name[0]

    for _ in range(3):
        pattern = r"""["'][^"'\n]*["']|(?<![\w.])([A-Za-z_]\w*)\b(?!\()"""
        expression = re.sub(pattern, value, expression[: 2 * _LONGEST_LINE])
    return expression


def _folder_meant_by(expression: str) -> str:
    """Guess the folder: `join(dirname(__file__), '..', 'lib')` gives `./../lib`."""
    steps = sum(int(index or 0) + 1 for index in _STEP_UP.findall(expression))
    steps -= "__file__" in expression
    parts = [
        ".." if match[1] is None else match[1].replace("\\", "/")
        for match in _LITERAL.finditer(expression)
        if match[1] != "__file__"
    ]
    if len(parts) == 1 and _LITERAL.fullmatch(expression.strip()):
        return parts[0] or "."
    return "/".join([".", *[".."] * steps, *(part.strip("/") for part in parts if part)])
