"""Parse a text as Python 3 or 2, or find its syntax error. LibCST is loaded only when needed."""

from __future__ import annotations

import ast
import re
import symtable
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from mxlint.source.deep import run_deep, without_collector
from mxlint.source.nesting import check_nesting
from mxlint.source.text import LITERAL, Fault, offset_of
from mxlint.source.tree import Module

if TYPE_CHECKING:
    from mxlint.source.lower import Pieces

_T = TypeVar("_T")

_REJECTIONS = (SyntaxError, ValueError, RecursionError, MemoryError)
_INDENTATION = rf"(?ms){LITERAL.pattern}|^(?P<indent>(?:[ \t\f]|\\\n)+)"


def fill(module: Module, pieces: Pieces | None = None) -> Module:
    """Parse `module.text` into `module.body`, or raise Fault."""
    from mxlint.source.lower import Rejected, Statements

    text = module.text
    if unfit := re.search("[\0\ud800-\udfff]", text):
        raise Fault(f"not text: it holds the character U+{ord(unfit[0]):04X}", unfit.start())
    check_nesting(text)
    with without_collector():
        try:
            module.body = run_deep(lambda: Statements(module).read(text, pieces))
        except Rejected as rejection:
            _fill_rejected(module, rejection)
    return module


def _fill_rejected(module: Module, rejection: Fault) -> None:
    """Retry a text that LibCST rejected, as Python 2 or indented by spaces; or raise Fault."""
    from mxlint.source.lower import Rejected, Statements
    from mxlint.source.lower_python2 import Python2Statements
    from mxlint.source.python2 import translate

    error = _syntax_error(module.text, rejection)
    # Python 3.14 accepts `except E, e`, with another meaning.
    module.is_python2 = error is not None or "Python 2" in rejection.cause
    if module.is_python2:
        translation = translate(module.text)
        text = translation.text
        statements: Statements = Python2Statements(module, translation)
    else:
        text, statements = module.text, Statements(module)
    try:
        module.body = run_deep(lambda: statements.read(_with_plain_indentation(text)))
    except Rejected:
        cause = f"valid Python that LibCST cannot parse: {rejection.cause}"
        # In Python 2 code, Python 3 stops at the first old construct, before the real error.
        in_translation = _syntax_error(text, rejection) if text != module.text else None
        raise in_translation or error or Fault(cause, rejection.offset) from None


def check_text(text: str) -> None:
    """Raise Fault unless `text` parses. Quick for text that the running Python accepts."""
    try:
        # The same parser as `ast.parse`, without the cost of building a tree of objects.
        _without_warnings(lambda: symtable.symtable(text, "<source>", "exec"))
    except _REJECTIONS:
        fill(Module("<source>", text))


def compiles(text: str) -> bool:
    """Whether the running Python compiles `text`, which is stricter than parsing it."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        _without_warnings(lambda: compile(text, "<source>", "exec", flags, dont_inherit=True))
    except _REJECTIONS:
        return False
    return True


def python2_obstacles(text: str) -> int:
    """How many things stop Python 2 from running `text`, to compare before and after a fix."""
    from mxlint.source.python2 import translate

    translated = _with_plain_indentation(translate(text).text)
    try:
        nodes = list(ast.walk(_without_warnings(lambda: ast.parse(translated))))
    except _REJECTIONS:
        return len(text)
    has_print_function = any(
        isinstance(node, ast.alias) and node.name == "print_function" for node in nodes
    )
    count = sum(_needs_python3(node, has_print_function) for node in nodes)
    return count if compiles(translated) else count + 1


def _needs_python3(node: ast.AST, has_print_function: bool) -> bool:
    match node:
        case ast.JoinedStr() | ast.NamedExpr() | ast.Nonlocal() | ast.YieldFrom() | ast.MatMult():
            return True
        case ast.AnnAssign() | ast.Raise(cause=ast.expr()) | ast.arg(annotation=ast.expr()):
            return True
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return any(isinstance(item, ast.Starred) for item in items)
        case ast.Dict(keys=keys):
            return None in keys
        case ast.arguments():
            return bool(node.kwonlyargs or node.posonlyargs)
        case ast.Call(func=ast.Name(id="super"), args=[]):
            return True
        case ast.Call(func=ast.Name(id="print")) if not has_print_function:
            return bool(node.keywords) or any(isinstance(each, ast.Starred) for each in node.args)
        case ast.Call(args=arguments):
            return any(isinstance(each, ast.Starred) for each in arguments[:-1])
    return False


def _without_warnings(parse: Callable[[], _T]) -> _T:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return run_deep(parse)


def _syntax_error(text: str, rejection: Fault) -> Fault | None:
    """The error that Python itself finds, with a better message than LibCST's; None if none."""
    try:
        _without_warnings(lambda: ast.parse(text))
    except SyntaxError as error:
        offset = offset_of(text, error.lineno or 1, (error.offset or 1) - 1)
        return Fault(f"syntax error: {error.msg}", offset)
    except _REJECTIONS:
        return Fault(f"syntax error: {rejection.cause}", rejection.offset)
    return None


def _with_plain_indentation(text: str) -> str:
    """The text indented with spaces only, with a tab as wide as in Python 2.

    LibCST rejects some legal mixes of tabs and spaces, and a lone backslash on a line.
    """

    def plain(found: re.Match[str]) -> str:
        if found["indent"] is None:
            return found[0]
        widths = (len(part.rpartition("\f")[2].expandtabs()) for part in found[0].split("\\\n"))
        return " " * next(filter(None, widths), 0)

    return re.sub(_INDENTATION, plain, text)
