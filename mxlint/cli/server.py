"""`mxlint server`."""

from __future__ import annotations

import argparse
from importlib.util import find_spec

from mxlint.engine.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    parser.add_argument("--stdio", action="store_true", help="the default; some editors pass it")


def run(args: argparse.Namespace) -> int:
    if find_spec("pygls") is None:
        raise UsageError("the language server needs pygls: pip install 'pygls>=2,<4'")
    from mxlint.lsp.server import serve

    serve()
    return 0
