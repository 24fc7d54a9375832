"""Limits on nesting, checked before parsing: deep input crashes LibCST's native parser."""

from __future__ import annotations

import re

from mxlint.source.text import LITERAL, Fault, offset_of

MAX_BRACKETS = 200
MAX_CHAIN = 3_000
MAX_STATEMENT = 100_000

# The skeleton of a text keeps its lines and one mark for each token that shapes the tree:
# brackets, "," between siblings, "+" for an operator, '"' for a string, "@" for `lambda` or `for`.
_WORDS = re.compile(r"(?<![a-zA-Z_])(?:if|and|or|not|await|(lambda|for))\b")
_KEPT = b'([{)]},;+-*/%&|^~.@<>"\n\\`'
_MARKS = bytes.maketrans(_KEPT, b'((())),,+++++++++++++"\n\\@')
_DROPPED = bytes(set(range(256)) - set(_KEPT))
_BRANCH = re.compile(r"^([ \t\f]*)(if|elif)\b", re.MULTILINE)


def check_nesting(text: str) -> None:
    """Raise Fault for text that is too deep for the parser or for the walks over its tree."""
    _check_branches(text)
    code = _WORDS.sub(_word_mark, LITERAL.sub(_literal_mark, text))
    skeleton = code.encode("ascii", "ignore").translate(_MARKS, _DROPPED).decode()
    statement: list[str] = []
    depth = 0
    for number, line in enumerate(skeleton.split("\n"), 1):
        statement.append(line)
        depth = max(0, depth + line.count("(") - line.count(")"))
        if not depth and not line.endswith("\\"):
            _check_statement(statement, text, number)
            statement = []
    try:
        _check_statement(statement, text, number)
    except Fault as fault:
        # An unclosed bracket makes the rest of the file look like one huge statement.
        raise Fault("syntax error: a bracket here is never closed", fault.offset) from None


def _word_mark(word: re.Match[str]) -> str:
    return "`" if word[1] else "+"


def _literal_mark(literal: re.Match[str]) -> str:
    body = literal[0]
    if body[0] == "#":
        return ""
    marks = '"' + "\\\n" * body.count("\n")
    prefix = literal.string[max(0, literal.start() - 2) : literal.start()].lower()
    if "{" in body and prefix.endswith(("f", "t", "fr", "tr")):
        return marks + _field_marks(body)
    return marks


def _field_marks(body: str) -> str:
    """The code in an f-string's fields, with its brackets balanced."""
    kept = []
    depth = 0
    for char in body.replace("\n", " ").replace("\\", " "):
        if char == "{" or (depth and char in "(["):
            depth += 1
        elif not depth:
            continue
        elif char in ")]}":
            depth -= 1
        kept.append(char if depth else "),")
    return "(" + "".join(kept) + ")" * (depth + 1)


class _Level:
    """An upper bound on the height of the syntax tree inside one pair of brackets."""

    floor: int = 0
    """The height that a comma does not reset: `lambda a, b: ...` continues after its comma."""
    chain: int = 0  # The operators and brackets so far in the current comma-separated item.
    inner: int = 0  # The height of the tallest brackets nested in that item.
    height: int = 0  # The height of the tallest finished item.

    def end_item(self) -> int:
        self.height = max(self.height, self.floor + self.chain + self.inner)
        self.chain = self.inner = 0
        return self.height


def _check_statement(lines: list[str], text: str, last_line: int) -> None:
    marks = "".join(lines)
    if len(marks) > MAX_BRACKETS and (cause := _exceeded_limit(marks.replace("\\", ""))):
        raise Fault(cause, offset_of(text, last_line - len(lines) + 1, 0))


def _exceeded_limit(marks: str) -> str | None:
    """The message for the limit that a statement's skeleton (see `_WORDS`) exceeds, if any."""
    if len(marks) > MAX_STATEMENT:
        return f"too large to check: one statement has over {MAX_STATEMENT:,} items and operators"
    levels = [_Level()]
    previous = ""
    for mark in marks + ")" * MAX_BRACKETS:
        level = levels[-1]
        if mark == "(":
            level.chain += 1
            levels.append(_Level())
            if len(levels) > MAX_BRACKETS + 1:
                return f"too deep to check: brackets nest over {MAX_BRACKETS} levels"
        elif mark == ")" and len(levels) > 1:
            height = levels.pop().end_item()
            levels[-1].inner = max(levels[-1].inner, height)
        elif mark == ",":
            level.end_item()
        elif mark == "@":
            level.floor += level.chain + 1
            level.chain = 0
        elif mark == "+" or mark == previous == '"':
            level.chain += 1
        previous = mark
    if levels[0].end_item() > MAX_CHAIN:
        return f"too deep to check: an expression chains over {MAX_CHAIN:,} operations"
    return None


def _check_branches(text: str) -> None:
    if text.count("elif") <= MAX_CHAIN:
        return
    open_chains: dict[int, int] = {}
    for branch in _BRANCH.finditer(text):
        indent = len(branch[1])
        length = open_chains.get(indent, 0) + 1 if branch[2] == "elif" else 0
        open_chains = {outer: count for outer, count in open_chains.items() if outer < indent}
        open_chains[indent] = length
        if sum(open_chains.values()) > MAX_CHAIN:
            raise Fault(f"too deep to check: over {MAX_CHAIN:,} `elif` branches", branch.start(2))
