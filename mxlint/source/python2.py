"""Translate Python 2 syntax into Python 3 of the same length, so that offsets stay valid.

Each Python 2 construct is replaced by a stand-in that only has to parse. `lower_python2.py` then
turns the stand-ins into the nodes that the original code meant.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from mxlint.source.text import LITERAL, blank

RENAMED = {"async": "\u0105sync", "await": "\u0105wait"}
"""Stand-ins for the names that later became keywords."""

_TOKEN = re.compile(
    rf"""(?:[uUbB]?[rR]?(?=["']))?(?:{LITERAL.pattern})"""
    r"|0[xX]\w+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?[lLjJ]?|\w+|\\\n|<>|>>|[^ \t\f]",
    re.DOTALL,
)
_OLD_INTEGER = re.compile(r"(?P<octal>0\d+)[lL]?|(?P<long>\d+|0[xX][\da-fA-F]+)[lL]")
_OPERAND = re.compile(r"""[\w"'`{\[(~+-]|\.\d|>>""")
_ENDS = ("\n", ";")


@dataclass
class Translation:
    """The text, and what its stand-ins mean, by their offsets."""

    text: str
    statements: dict[int, str] = field(default_factory=dict)
    """`print a, b` became the tuple `_   , a, b`; likewise `exec`."""
    redirected: set[int] = field(default_factory=set)
    """The `print` statements whose first item followed `>>`."""
    commas: set[int] = field(default_factory=set)
    """The comma in `except E, e` or `raise E, message` became `|`."""
    backticks: set[int] = field(default_factory=set)
    """A pair of backticks became a list."""
    integers: dict[int, int] = field(default_factory=dict)
    """`0777` and `10L` became other numbers."""
    raw_unicode: set[int] = field(default_factory=set)
    """`ur""` became `r""`, which starts one character later."""
    tuple_parameters: dict[int, tuple[int, list[str]]] = field(default_factory=dict)
    """`(a, b)` among parameters became `_`. Holds the tuple's end offset and its names."""


def translate(text: str) -> Translation:
    """The text as Python 3 of the same length. It is unchanged if it has no Python 2 syntax."""
    return _Translator(text).run()


class _Translator:
    def __init__(self, text: str) -> None:
        self.result = Translation(text)
        self.characters = list(text)
        code = [match for match in _TOKEN.finditer(text) if not match[0].startswith(("#", "\\\n"))]
        self.tokens = [match[0] for match in code] + ["\n"]
        self.starts = [match.start() for match in code] + [len(text)]
        self.has_print_function = "print_function" in self.tokens

    def run(self) -> Translation:
        tokens = self.tokens
        depth = 0
        keyword = None
        """The first token of the statement, or of the clause."""
        open_backticks: list[int] = []
        for index, token in enumerate(tokens[:-1]):
            if keyword is None:
                keyword = token
                if token in ("print", "exec"):
                    self.translate_print_or_exec(index)
            if token in ("(", "[", "{"):
                depth += 1
            elif token in (")", "]", "}"):
                depth = max(0, depth - 1)
            elif token in (*_ENDS, ":") and not depth:
                keyword = None
            elif token == "," and keyword in ("except", "raise") and not (depth or open_backticks):
                self.result.commas.add(self.put(index, "|"))
            elif token == "`" and open_backticks[-1:] == [depth]:
                open_backticks.pop()
                self.put(index, "]")
            elif token == "`":
                open_backticks.append(depth)
                self.result.backticks.add(self.put(index, "["))
            elif token == "def" and tokens[index + 2 : index + 3] == ["("]:
                self.translate_tuple_parameters(index + 3)
            elif token == "lambda":
                self.translate_tuple_parameters(index + 1)
            else:
                self.translate_token(index)
        self.result.text = "".join(self.characters)
        return self.result

    def put(self, index: int, text: str) -> int:
        """Write `text` over the characters that start at token `index`; return their offset."""
        start = self.starts[index]
        self.characters[start : start + len(text)] = text
        return start

    def closing(self, index: int) -> int:
        """The index of the token that closes the bracket at `index`."""
        depth = 0
        for last in range(index, len(self.tokens)):
            depth += (self.tokens[last] in ("(", "[", "{")) - (self.tokens[last] in (")", "]", "}"))
            if not depth:
                return last
        return len(self.tokens) - 2

    def translate_print_or_exec(self, index: int) -> None:
        word, following = self.tokens[index : index + 2]
        if not _OPERAND.match(following):
            return
        if following == "(":
            is_whole = self.tokens[self.closing(index + 1) + 1] in _ENDS
            if is_whole or word == "exec" or self.has_print_function:
                return
        start = self.put(index, "_".ljust(len(word) - 1) + ",")
        self.result.statements[start] = word
        if following == ">>":
            self.put(index + 1, "  ")
            self.result.redirected.add(start)

    def translate_tuple_parameters(self, index: int) -> None:
        is_at_parameter = True
        while index < len(self.tokens) - 1 and (token := self.tokens[index]) not in (")", ":"):
            if token in ("(", "[", "{"):
                last = self.closing(index)
                if token == "(" and is_at_parameter:
                    start, end = self.starts[index], self.starts[last] + 1
                    self.put(index, "_" + blank(self.result.text[start + 1 : end]))
                    names = [name for name in self.tokens[index:last] if name.isidentifier()]
                    self.result.tuple_parameters[start] = end, names
                index = last
            is_at_parameter = token == "," or (is_at_parameter and token == "\n")
            index += 1

    def translate_token(self, index: int) -> None:
        token, following = self.tokens[index : index + 2]
        if token == "<>":
            self.put(index, "!=")
        elif token[:3].lower() in ("ur'", 'ur"'):
            self.result.raw_unicode.add(self.put(index, " ") + 1)
        elif token in RENAMED:
            if token == "async":
                is_keyword = following in ("def", "for", "with")
            else:
                is_keyword = bool(_OPERAND.match(following)) and self.tokens[index - 1] != "."
            if not is_keyword:
                self.put(index, RENAMED[token])
        elif number := _OLD_INTEGER.fullmatch(token):
            try:
                value = int(number["octal"], 8) if number["octal"] else int(number["long"], 0)
            except ValueError:
                return
            self.result.integers[self.put(index, "1" * len(token))] = value
