"""The real server over stdio, driven by a client that shares no code with it."""

import json
import queue
import re
import subprocess
import sys
import threading

import pytest
from lsprotocol.converters import get_converter

from mxlint.lsp.convert import text_edits

CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Editor:
    def __init__(self, root, process):
        self.root, self.process = root, process
        self.inbox = queue.Queue()
        self.texts, self.versions, self.shown = {}, {}, []
        self.requests = 0
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        while header := self.process.stdout.readline():
            length = int(header.removeprefix(b"Content-Length:"))
            while self.process.stdout.readline().strip():
                pass
            self.inbox.put(json.loads(self.process.stdout.read(length)))

    def send(self, method, params, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def wait(self, is_wanted):
        while True:
            message = self.inbox.get(timeout=120)
            if message.get("method") == "window/showMessage":
                self.shown.append(message["params"]["message"])
            if is_wanted(message):
                return message

    def request(self, method, params):
        self.requests += 1
        self.send(method, params, id=self.requests)
        return self.wait(lambda message: message.get("id") == self.requests)["result"]

    def start(self, **capabilities):
        hello = {"processId": None, "rootUri": self.root.as_uri(), "capabilities": capabilities}
        self.request("initialize", hello)
        self.send("initialized", {})

    def uri(self, name):
        return (self.root / name).as_uri()

    def type(self, name, text=None):
        is_new = name not in self.texts
        self.texts[name] = text = (self.root / name).read_text("utf-8") if text is None else text
        self.versions[name] = self.versions.get(name, 0) + 1
        document = {"uri": self.uri(name), "version": self.versions[name]}
        if is_new:
            opened = {**document, "languageId": "python", "text": text}
            self.send("textDocument/didOpen", {"textDocument": opened})
        else:
            change = {"textDocument": document, "contentChanges": [{"text": text}]}
            self.send("textDocument/didChange", change)

    def diagnostics(self, name):
        wanted = (self.uri(name), self.versions.get(name))
        return self.wait(
            lambda message: (
                message.get("method") == "textDocument/publishDiagnostics"
                and (message["params"]["uri"], message["params"].get("version")) == wanted
            )
        )["params"]["diagnostics"]

    def ask(self, method, name, **params):
        document = {"textDocument": {"uri": self.uri(name)}}
        return self.request(f"textDocument/{method}", {**document, **params})


@pytest.fixture
def editor(project):
    command = [sys.executable, "-m", "mxlint", "server"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            client = Editor(project, process)
            yield client
            client.request("shutdown", None)
            client.send("exit", None)
            assert process.wait(60) == 0
        finally:
            process.kill()


def offset(text, position, encoding):
    lines = re.split(r"(?<=\n)|(?<=\r)(?!\n)", text)
    codec, width = CODECS[encoding]
    before = lines[position["line"]].encode(codec)[: position["character"] * width].decode(codec)
    return len("".join(lines[: position["line"]]) + before)


def edited(text, edits, encoding="utf-16"):
    for edit in reversed(edits):
        start, end = (offset(text, edit["range"][key], encoding) for key in ("start", "end"))
        text = text[:start] + edit["newText"] + text[end:]
    return text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8"])
def test_diagnose_explain_and_fix_unsaved_text(editor, project, encoding):
    editor.start(
        general={"positionEncodings": [encoding]},
        workspace={"workspaceEdit": {"documentChanges": True}},
    )
    saved = (project / "train.py").read_text("utf-8")
    text = ("# \f \u2028 new\n" + saved).replace("\n", "\r\n").rstrip()
    editor.type("train.py", text)
    [found] = editor.diagnostics("train.py")
    start, end = (offset(text, found["range"][key], encoding) for key in ("start", "end"))
    assert (found["code"], text[start:end]) == ("MX104", "net.hybridize()")

    hover = editor.ask("hover", "train.py", position=found["range"]["start"])
    assert "missing-static-alloc" in hover["contents"]["value"]
    assert editor.ask("hover", "train.py", position={"line": 0, "character": 0}) is None

    context = {"diagnostics": [found], "only": ["quickfix"]}
    [action] = editor.ask("codeAction", "train.py", range=found["range"], context=context)
    [change] = action["edit"]["documentChanges"]
    assert change["textDocument"] == {"uri": editor.uri("train.py"), "version": 1}
    fixed = edited(text, change["edits"], encoding)
    assert re.sub(r"static_\w+=True(, )?", "", fixed) == text != fixed
    editor.type("train.py", fixed)
    assert editor.diagnostics("train.py") == []
    assert (project / "train.py").read_text("utf-8") == saved
    assert editor.shown == []


def test_typing_in_one_file_updates_another(editor):
    editor.start()
    editor.type("meter.py")
    [found] = editor.diagnostics("meter.py")
    assert found["code"] == "MX201"
    assert editor.uri("train.py") in [
        each["location"]["uri"] for each in found["relatedInformation"]
    ]

    editor.type("train.py", "import mxnet, meter\n")
    assert editor.diagnostics("meter.py") == []

    editor.send("textDocument/didClose", {"textDocument": {"uri": editor.uri("train.py")}})
    del editor.versions["train.py"]
    assert editor.diagnostics("train.py") == []
    assert editor.diagnostics("meter.py") == [found]


def test_trouble_is_shown_and_the_server_goes_on(editor, project):
    editor.start()
    for text, cause in [("x = (", "never closed"), ("x = " + "a + " * 30_000 + "a", "too deep")]:
        editor.type("train.py", "import mxnet\n" + text)
        [found] = editor.diagnostics("train.py")
        assert (found["code"], found["range"]["start"]["line"]) == ("MX001", 1)
        assert cause in found["message"]

    (project / "pyproject.toml").write_text("[tool.mxlint]\nselct = []\n")
    editor.type("train.py")
    assert editor.diagnostics("train.py") == []
    assert "did you mean 'select'" in editor.shown[0]

    (project / "pyproject.toml").write_text('[tool.mxlint]\nselect = ["MX104"]\n')
    editor.send("workspace/didChangeWatchedFiles", {"changes": []})
    [found] = editor.diagnostics("train.py")
    context = {"diagnostics": [], "only": ["source.fixAll"]}
    [action] = editor.ask("codeAction", "train.py", range=found["range"], context=context)
    edits = action["edit"]["changes"][editor.uri("train.py")]
    assert "static_alloc=True" in edited(editor.texts["train.py"], edits)


@pytest.mark.parametrize("old", ["", "a", "a\n", "a\r\n😀", "a\rb\r"])
@pytest.mark.parametrize("new", ["", "b", "a\nb", "a\r\n😀\r\nc\r\n"])
def test_edits_turn_one_text_into_the_other(old, new):
    assert edited(old, get_converter().unstructure(text_edits(old, new, "utf-16"))) == new
