"""Whether a text is Python 3, and if not, why. LibCST is loaded only when it is needed."""

from __future__ import annotations

import ast
import re
import symtable
import warnings

from mxlint.source.deep import run_deep, without_collector
from mxlint.source.nesting import check_nesting
from mxlint.source.text import LITERAL, Fault, offset_of
from mxlint.source.tree import Module

_REJECTIONS = (SyntaxError, ValueError, RecursionError, MemoryError)
_INDENTATION = re.compile(rf"{LITERAL.pattern}|^(?P<indent>(?:[ \t\f]|\\\n)+)", re.M | re.S)
_STATEMENT = r"(?:^|[:;])\s*"
_PYTHON_2 = {
    "a `print` statement": _STATEMENT + r"""print(?:\s+[\w'"{]|\s*['"]|\s*>>|\s*\\$)""",
    "an `exec` statement": _STATEMENT + r"""exec(?:\s+\w|\s*['"])""",
    "`except E, e`": r"^\s*except\b[^(]*(?:\(.*\))?\s*,\s*\w+\s*:",
    "`raise E, message`": _STATEMENT + r"raise\s+[\w.]+\s*,",
    "an octal number without `0o`": r"(?<![\w.])(?<![eE][-+])0+[1-7][0-7]*(?![\w.])",
    "a number that ends in `L`": r"(?<![\w.])(?:\d+|0[xX][\da-fA-F]+)[lL]\b",
    "a `ur` string": r"""\b[uU][rR]['"]""",
    "backticks": r"`[^`]+`",
    "the operator `<>`": r"<>",
    "a tuple as a parameter": r"\bdef\s+\w+\s*\((?:[^()]*,)?\s*\(|\blambda\s*\(",
    "`async` as a name": r"\basync\s*[=,)]|\.async\b",
}


def fill(module: Module) -> Module:
    """Parse `module.text` into `module.body`, or raise Fault."""
    from mxlint.source.lower import Rejected, lower

    text = module.text
    if unfit := re.search("[\0\ud800-\udfff]", text):
        raise Fault(f"not text: it holds the character U+{ord(unfit[0]):04X}", unfit.start())
    check_nesting(text)
    with without_collector():
        try:
            run_deep(lambda: lower(module, text))
        except Rejected as rejection:
            _raise_if_invalid(text, rejection)
            try:
                run_deep(lambda: lower(module, _INDENTATION.sub(_plain_indentation, text)))
            except Rejected:
                cause = f"valid Python that LibCST cannot parse: {rejection.cause}"
                raise Fault(cause, rejection.offset) from None
    return module


def check_text(text: str) -> None:
    """Raise Fault unless `text` parses. Quick for text that the running Python accepts."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # The same parser as `ast.parse`, without the cost of building a tree of objects.
            run_deep(lambda: symtable.symtable(text, "<source>", "exec"))
    except _REJECTIONS:
        fill(Module("<source>", text))


def compiles(text: str) -> bool:
    """Whether the running Python compiles `text`, which asks more than that it parses."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            run_deep(lambda: compile(text, "<source>", "exec", flags, dont_inherit=True))
    except _REJECTIONS:
        return False
    return True


def _raise_if_invalid(text: str, rejection: Fault) -> None:
    """Python's own message and position are better than LibCST's."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            run_deep(lambda: ast.parse(text))
    except SyntaxError as error:
        offset = offset_of(text, error.lineno or 1, (error.offset or 1) - 1)
        line = text[text.rfind("\n", 0, offset) + 1 : text.find("\n", offset)]
        if form := _python_2_form(line):
            raise Fault(f"Python 2 code ({form}); mxlint reads Python 3", offset) from None
        raise Fault(f"syntax error: {error.msg}", offset) from None
    except _REJECTIONS:
        raise Fault(f"syntax error: {rejection.cause}", rejection.offset) from None


def _plain_indentation(found: re.Match[str]) -> str:
    """LibCST rejects some legal mixes of tabs and spaces, and a lone backslash on a line."""
    if found["indent"] is None:
        return found[0]
    widths = (len(part.rpartition("\f")[2].expandtabs()) for part in found[0].split("\\\n"))
    return " " * next(filter(None, widths), 0)


def _python_2_form(line: str) -> str | None:
    code = LITERAL.sub(lambda literal: "" if literal[0][0] == "#" else '""', line)
    return next((form for form, pattern in _PYTHON_2.items() if re.search(pattern, code)), None)
