"""mxlint's fixes as a LibCST codemod command.

python -m libcst.tool codemod -x mxlint.codemod.FixCommand --no-format --jobs 1 PATH
"""

from __future__ import annotations

import argparse
import os
from functools import cache

import libcst as cst
from libcst.codemod import CodemodCommand, CodemodContext, SkipFile

from mxlint.engine.check import Checker
from mxlint.engine.errors import UsageError
from mxlint.engine.settings import Settings, load_settings
from mxlint.report.text import printable
from mxlint.source.deep import run_deep
from mxlint.source.document import Unreadable, read_bytes

_LOSSY = "LibCST would change text outside the fixes; use `mxlint check --fix` for this file"


class FixCommand(CodemodCommand):
    DESCRIPTION = "Fix slow Apache MXNet code, as `mxlint check --fix` does."

    @staticmethod
    def add_args(arg_parser: argparse.ArgumentParser) -> None:
        add = arg_parser.add_argument
        add("--select", metavar="CODES", help="fix only these rules")
        add("--ignore", metavar="CODES", help="do not fix these rules")
        add("--unsafe-fixes", action="store_true", default=None, help="make unsafe fixes too")
        add("--mxnet-version", metavar="X.Y", help="the MXNet that the code runs on")

    def __init__(self, context: CodemodContext, **flags: object) -> None:
        """`flags` are settings by their Python names, such as `select="MX104"`."""
        super().__init__(context)
        self._flags = flags

    def transform_module(self, tree: cst.Module) -> cst.Module:
        # The inherited method copies the tree for metadata that is not needed here.
        return run_deep(lambda: self.transform_module_impl(tree))

    def transform_module_impl(self, tree: cst.Module) -> cst.Module:
        path = os.path.abspath(self.context.filename or "stdin")
        data = tree.bytes
        if _lost_in_parsing(path, data):
            raise SkipFile(_LOSSY)
        try:
            settings = load_settings(path, config=None, force_exclude=True, **self._flags)
            fixed = _checker(settings).fix([path], {path: data})
        except UsageError as error:
            raise SkipFile(printable(str(error))) from None
        for failure in fixed.report.errors:
            self.warn(printable(failure))
        for left in fixed.report.diagnostics:
            self.warn(printable(f"line {left.line}: {left.code} is not fixed: {left.message}"))
        if path not in fixed.new:
            return tree
        new = fixed.new[path].data or b""
        result = cst.parse_module(new)
        if result.bytes != new:
            raise SkipFile(_LOSSY)
        return result


@cache
def _checker(settings: Settings) -> Checker:
    return Checker(settings, jobs=1)


def _lost_in_parsing(path: str, regenerated: bytes) -> bool:
    """Whether LibCST dropped characters from the file, such as the space in `except E :`."""
    try:
        original = read_bytes(path)
        return original != regenerated and cst.parse_module(original).bytes == regenerated
    except (Unreadable, cst.ParserSyntaxError, SyntaxError, ValueError):
        return False
