"""What becomes of a run when its program is refused. The one server is a mock."""

import json
import select
import socket
import sys

import pytest

from mxlint.verify.evidence.reference import Reference
from mxlint.verify.launch.process import ProgramFailed
from mxlint.verify.launch.programs import find_program
from mxlint.verify.launch.runner import Runner
from mxlint.verify.results import VerifyError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the guard needs Linux")

START = """\
import os, socket, threading, time, urllib.request, mxnet as mx
def upload():
    urllib.request.urlopen("http://127.0.0.1:" + os.environ["PORT"], b"model")
net = mx.gluon.nn.Lambda(lambda x: x + 1)
"""
WORK = """\
for step in range(200):
    total = net(mx.nd.ones(1) * step).asscalar()
log = open("result.txt", "w")
log.write(str(total))
"""
RETRY = """\
def retry():
    while True:
        try:
            return upload()
        except:
            {}
"""
SWALLOW = "try:\n    upload()\nexcept OSError:\n    pass\n"


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("PORT", str(server.getsockname()[1]))
        yield f"127.0.0.1:{server.getsockname()[1]}"
        assert not select.select([server], [], [], 0)[0]


@pytest.fixture
def program(project, monkeypatch, mxnet_python):
    monkeypatch.chdir(project)

    def write(source, name="train.py"):
        (project / name).write_text(START + source)
        return find_program(name, mxnet_python, ())

    return write


@pytest.fixture
def runner():
    return Runner("cpu", 60, lambda message: None)


@pytest.mark.parametrize(("indent", "reached_end"), [("", True), ("    ", False)])
def test_an_upload_after_the_first_epoch_is_not_the_end(program, runner, indent, reached_end):
    epochs = "for epoch in range(3):\n    for step in range(9):\n        net(mx.nd.ones(1))\n"
    rehearsal = Reference.of(runner, program(f"{epochs}{indent}upload()\n")).rehearsal
    assert rehearsal.stop and rehearsal.reached_end == reached_end


def test_an_upload_at_the_end_leaves_the_results(command, program, registry):
    program(WORK + "upload()\n")
    result = command("compare", "train.py", "train.py", "--output-format=json", "--budget=1")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["results"][0]["speedup"]
    assert "files" in report["results"][0]["equality"]["compared"]
    assert report["environment"]["isolation"].endswith("; network closed")
    refusal, stop = report["notes"][:2]
    assert f"train.py:3 tried to reach {registry}" in refusal and "--allow-network" in refusal
    assert "stopped at train.py:3" in stop


@pytest.mark.parametrize(
    "before",
    [
        "upload()\n",
        "net(mx.nd.ones(1))\nupload()\n",
        "try:\n    upload()\nexcept OSError:\n    exit()\n",
    ],
)
def test_a_download_is_an_error(program, runner, registry, before):
    with pytest.raises(VerifyError, match="needs the network") as caught:
        Reference.of(runner, program(before + WORK))
    assert f"train.py:3 tried to reach {registry}" in str(caught.value)
    assert "--allow-network" in str(caught.value)


@pytest.mark.parametrize(
    "retries",
    [
        RETRY.format("time.sleep(30)") + "retry()\n",
        RETRY.format("pass") + "retry()\n",
        RETRY.format("threading.Event().wait(0.3)") + "threading.Thread(target=retry).start()\n",
    ],
    ids=["sleeping", "spinning", "in a thread"],
)
def test_endless_retries_after_the_work_are_ended(program, runner, monkeypatch, retries):
    monkeypatch.setattr("mxlint.verify.launch.process.RETRYING_SILENCE", 1)
    monkeypatch.setattr("mxlint.verify.isolation.guard.ENDLESS_ATTEMPTS", 200)
    rehearsal = Reference.of(runner, program(WORK + retries)).rehearsal
    assert rehearsal.is_finished and rehearsal.ending.files
    assert "it kept waiting for the network" in runner.isolation.notes()[-1]


def test_a_refusal_hides_no_other_failure(program, runner):
    reference = Reference.of(runner, program(WORK + SWALLOW))
    assert not reference.rehearsal.stop
    for failure in ("1 / 0\n", "assert total < 0\n"):
        with pytest.raises(ProgramFailed, match=r"ZeroDivisionError|AssertionError"):
            reference.prove(program(WORK + SWALLOW + failure, "new.py"))


def test_a_failure_that_both_programs_choose_is_an_end(program, runner):
    source = WORK + SWALLOW + "raise RuntimeError('the upload failed')\n"
    proof = Reference.of(runner, program(source)).prove(program("\n" + source, "new.py"))
    assert proof.old.stop and not proof.judgement.difference
