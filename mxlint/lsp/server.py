"""The protocol side: keep the open files, and ask the engine without blocking the editor."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from mxlint.engine.errors import UsageError
from mxlint.lsp.session import FIX_ALL, Buffer, Client, Session, View
from mxlint.report.text import printable
from mxlint.source.deep import without_collector
from mxlint.source.document import is_notebook_path

T = TypeVar("T")

_TYPING_PAUSE_SECONDS = 0.01
_WATCHED = "**/{*.py,*.ipynb,pyproject.toml,requirements*.txt,.gitignore}"
_ACTION_KINDS = [types.CodeActionKind.QuickFix, FIX_ALL]


class Server:
    def __init__(self) -> None:
        # Whole texts: pygls applies partial changes to lines that it splits at form feeds too.
        self.protocol = LanguageServer(
            "mxlint", version("mxlint"), text_document_sync_kind=types.TextDocumentSyncKind.Full
        )
        self._engine = ThreadPoolExecutor(1)
        self._session = Session(Client("utf-16", takes_versions=False))
        self._buffers: dict[str, Buffer] = {}
        self._stale: list[str] = []
        self._refresher: asyncio.Task[None] | None = None
        self._said: set[str] = set()

    def start(self) -> None:
        capabilities = self.protocol.client_capabilities.workspace
        edits = capabilities and capabilities.workspace_edit
        encoding = self.protocol.workspace.position_encoding or "utf-16"
        unit = getattr(encoding, "value", encoding)
        self._session = Session(Client(unit, bool(edits and edits.document_changes)))
        watching = capabilities and capabilities.did_change_watched_files
        if watching and watching.dynamic_registration:
            options = types.DidChangeWatchedFilesRegistrationOptions(
                [types.FileSystemWatcher(_WATCHED)]
            )
            watch = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self.protocol.client_register_capability(types.RegistrationParams([watch]))

    def update(self, uri: str, number: int, text: str) -> None:
        if path := _path_of(uri):
            self._buffers[path] = Buffer(uri, number, text)
            self.refresh(first=path)

    def close(self, uri: str) -> None:
        if self._buffers.pop(_path_of(uri) or "", None):
            self._publish(uri, None, [])
            self.refresh()

    def refresh(self, first: str | None = None) -> None:
        """An edit to one file may change the findings of any other."""
        self._stale = sorted(self._buffers, key=lambda path: path != first)
        if self._refresher is None or self._refresher.done():
            self._refresher = asyncio.ensure_future(self._publish_stale())

    async def _publish_stale(self) -> None:
        await asyncio.sleep(_TYPING_PAUSE_SECONDS)
        while self._stale:
            path = self._stale.pop(0)
            if buffer := self._buffers.get(path):
                # Collecting a check's garbage takes a fifth of its time, so the answer goes first.
                with without_collector():
                    diagnostics = await self.ask(buffer.uri, View.diagnostics)
                    if self._buffers.get(path) is buffer:
                        self._publish(buffer.uri, buffer.version, diagnostics or [])

    def _publish(self, uri: str, number: int | None, diagnostics: list[types.Diagnostic]) -> None:
        parameters = types.PublishDiagnosticsParams(uri, diagnostics, number)
        self.protocol.text_document_publish_diagnostics(parameters)

    async def ask(self, uri: str, question: Callable[[View], T]) -> T | None:
        """None if the file is not open, or could not be checked."""
        path, buffers = _path_of(uri), dict(self._buffers)
        if path is None or path not in buffers:
            return None

        def answer() -> tuple[T | None, list[str]]:
            try:
                view = self._session.view(path, buffers)
                return question(view), view.errors
            except UsageError as error:
                return None, [str(error)]
            except Exception as error:
                return None, [f"internal error on {path}: {error!r}"]

        result, errors = await asyncio.get_running_loop().run_in_executor(self._engine, answer)
        for message in sorted(set(errors) - self._said):
            self._said.add(message)
            shown = types.ShowMessageParams(
                types.MessageType.Error, printable(f"mxlint: {message}")
            )
            self.protocol.window_show_message(shown)
        return result


def _path_of(uri: str) -> str | None:
    """None for what is no Python file on disk, such as a notebook's cell or an old revision."""
    path = to_fs_path(uri) if uri.startswith("file:") else None
    return os.path.abspath(path) if path and not is_notebook_path(path) else None


def _actions(view: View, request: types.CodeActionParams) -> list[types.CodeAction]:
    only = [getattr(kind, "value", kind) for kind in request.context.only or ()]
    actions = list(view.quick_fixes(request.range)) if not only or "quickfix" in only else []
    # Editors ask at every move of the cursor; fixing a whole file is too dear for that.
    is_invoked = request.context.trigger_kind != types.CodeActionTriggerKind.Automatic
    if any(f"{FIX_ALL}.".startswith(f"{kind}.") for kind in only) or (not only and is_invoked):
        actions += view.fix_all()
    return actions


def serve() -> None:
    """Speak the protocol on standard input and output until the editor says to stop."""
    server = Server()
    feature = server.protocol.feature

    @feature(types.INITIALIZED)
    def initialized(_: types.InitializedParams) -> None:
        server.start()

    @feature(types.TEXT_DOCUMENT_DID_OPEN)
    def opened(event: types.DidOpenTextDocumentParams) -> None:
        server.update(
            event.text_document.uri, event.text_document.version, event.text_document.text
        )

    @feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def changed(event: types.DidChangeTextDocumentParams) -> None:
        for change in event.content_changes[-1:]:
            server.update(event.text_document.uri, event.text_document.version, change.text)

    @feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(event: types.DidCloseTextDocumentParams) -> None:
        server.close(event.text_document.uri)

    @feature(types.TEXT_DOCUMENT_DID_SAVE)
    def saved(event: types.DidSaveTextDocumentParams) -> None:
        server.refresh(first=_path_of(event.text_document.uri))

    @feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def changed_on_disk(_: types.DidChangeWatchedFilesParams) -> None:
        server.refresh()

    @feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(request: types.HoverParams) -> types.Hover | None:
        return await server.ask(
            request.text_document.uri, lambda view: view.hover(request.position)
        )

    @feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions(_ACTION_KINDS))
    async def code_actions(request: types.CodeActionParams) -> list[types.CodeAction] | None:
        return await server.ask(request.text_document.uri, lambda view: _actions(view, request))

    # pygls closes the stream that it is given, and a stray print would corrupt the protocol.
    with open(os.dup(sys.stdout.fileno()), "wb") as output, redirect_stdout(sys.stderr):
        server.protocol.start_io(stdout=output)
