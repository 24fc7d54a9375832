"""Marks loops and statements in the user's code as it is compiled, keeping line numbers."""

import ast
import builtins
import importlib.machinery
import os
import re
import sysconfig
from types import CodeType
from typing import Any

from .patching import Function, wrap

_LOOP, _STATEMENT = "__mxlint_loop__", "__mxlint_statement__"
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_NOT_THE_USERS = (
    os.path.dirname(os.path.abspath(__file__)) + os.sep,
    sysconfig.get_path("stdlib") + os.sep,
    os.path.dirname(os.__file__) + os.sep,
    "<",
)


def is_user_file(path: str) -> bool:
    if path.startswith(_NOT_THE_USERS) or _INSTALLED.search(path):
        return False
    return f"{os.sep}python{os.sep}mxnet{os.sep}" not in path  # MXNet built from source


class Instrumenter:
    """A loop is named `loop:LINE:PATH`; a watched statement goes by its index in the spec."""

    def __init__(self, spec: Any) -> None:
        self._clock = spec["clock"]
        self._watched = spec["watched"]
        self.headers: dict[str, str] = {}
        self.sources: list[bytes] = []

    def install(self, observer: Any) -> None:
        vars(builtins).update({_LOOP: observer.on_loop, _STATEMENT: observer.on_statement})
        wrap(importlib.machinery.SourceFileLoader, "get_code", self._get_code)

    def compile(self, source: bytes, path: str) -> CodeType:
        self.sources.append(source)
        try:
            tree = ast.parse(source, path)
            self._mark(tree, os.path.realpath(path))
            return compile(tree, path, "exec", dont_inherit=True)
        except RecursionError:  # Python compiles deeper text than it does trees
            return compile(source, path, "exec", dont_inherit=True)

    def _get_code(self, original: Function, loader: Any, name: str) -> Any:
        path = loader.get_filename(name)
        if is_user_file(path) or any(path == watched[0] for watched in self._watched):
            return self.compile(loader.get_data(path), path)
        return original(loader, name)

    def _mark(self, tree: ast.AST, path: str) -> None:
        watched = {w[1]: index for index, w in enumerate(self._watched) if w[0] == path}
        for node in list(ast.walk(tree)):
            for field in ("body", "orelse", "finalbody"):
                block = getattr(node, field, None)
                if watched and isinstance(block, list):
                    block[:] = [_watch(s, watched.get(s.lineno)) for s in block]
            if isinstance(node, (ast.For, ast.While)):
                name = f"loop:{node.lineno}:{path}"
                if self._clock in (None, name):
                    self.headers[name] = _header(node)
                    node.body.insert(0, _statement(f"{_LOOP}({name!r})", node))


def _header(loop: "ast.For | ast.While") -> str:
    if isinstance(loop, ast.While):
        return ast.dump(loop.test)
    return ast.dump(loop.target) + ast.dump(loop.iter)


def _watch(statement: ast.stmt, index: "int | None") -> ast.stmt:
    if index is None:
        return statement
    around: Any = _statement(f"with {_STATEMENT}({index}): pass", statement)
    around.body = [statement]
    return around  # type: ignore[no-any-return]


def _statement(text: str, place: ast.stmt) -> ast.stmt:
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        vars(node).update(lineno=place.lineno, end_lineno=place.lineno)
    return statement
