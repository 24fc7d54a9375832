"""The network guard. Every server here is a mock that the test starts."""

import contextlib
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest

from mxlint.cli import main
from mxlint.verify.isolation import network
from mxlint.verify.isolation.allowance import Allowance
from mxlint.verify.results import VerifyError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the guard needs Linux")


class Services:
    """One of each kind, in the order that reaches_out.py wants them."""

    def __init__(self, stack):
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.abstract = uuid.uuid4().hex
        self.sockets = []
        for family, kind, address in (
            (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            (socket.AF_UNIX, socket.SOCK_STREAM, f"{folder}/control"),
            (socket.AF_UNIX, socket.SOCK_DGRAM, f"{folder}/log"),
            (socket.AF_UNIX, socket.SOCK_STREAM, "\0" + self.abstract),
        ):
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen(100)
            self.sockets.append(server)
        names = [each.getsockname() for each in self.sockets]
        self.tcp, self.udp, self.path, self.log = names[0][1], names[1][1], *names[2:4]
        self.arguments = [self.tcp, self.udp, self.path, self.log, self.abstract]

    @property
    def reached(self):
        return len(select.select(self.sockets, [], [], 0)[0])


@pytest.fixture
def services():
    with contextlib.ExitStack() as stack:
        yield Services(stack)


def test_no_service_of_this_machine_is_reached(launched, programs, isolation, services):
    said, notes = launched(programs / "reaches_out.py", *services.arguments)
    assert said == "reached 0 of 14"
    assert not services.reached
    for address in (f"127.0.0.1:{services.tcp}", services.path, f"@{services.abstract}"):
        assert any(f"program.py:18 tried to reach {address}." in note for note in notes), notes


@pytest.mark.parametrize("by_name", [False, True])
def test_services_can_be_allowed(launched, programs, isolation, services, by_name):
    hosts = [f"localhost:{services.tcp},127.0.0.0/8", services.path, services.log]
    allow = [*hosts, f"@{services.abstract}"] if by_name else True
    assert launched(programs / "reaches_out.py", *services.arguments, allow=allow) == (
        "reached 14 of 14",
        [],
    )
    assert services.reached == 5


def test_a_port_that_is_allowed_opens_no_other(launched, programs, services):
    launched(programs / "reaches_out.py", *services.arguments, allow=f"localhost:{services.udp}")
    assert select.select(services.sockets, [], [], 0)[0] == [services.sockets[1]]


def test_cudas_sockets_are_open(launched, services, monkeypatch):
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", os.path.dirname(services.path))
    program = "import socket, sys\nsocket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    assert launched(program, services.path) == ("", [])
    assert services.reached == 1


def test_the_programs_own_servers_work(launched, programs, isolation, services, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{services.tcp}")
    assert launched(programs / "own_servers.py") == ("done", [])


def test_the_guard_works_on_an_old_python(launched, programs, isolation, old_mxnet_python):
    assert launched(programs / "own_servers.py", python=old_mxnet_python) == ("done", [])


def test_another_pythons_library_is_not_the_users_code(launched, services, old_mxnet_python):
    program = f"""import contextlib, socket
with contextlib.suppress(OSError):
    socket.create_connection(("127.0.0.1", {services.tcp}))
"""
    assert launched(program, python=old_mxnet_python)[1][0].startswith("program.py:3 tried")


def test_a_refusal_names_the_line_in_a_thread_native_code_or_a_command(launched, services):
    program = f"""import ctypes, socket, subprocess, threading
def report():
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"loss", ("127.0.0.1", {services.udp}))
threading.Thread(target=report).start()
client, address = socket.socket(socket.AF_UNIX), b"\\1\\0{services.path}"
ctypes.CDLL(None).connect(client.fileno(), address, len(address))
upload = subprocess.Popen(["bash", "-c", "read; : > /dev/tcp/127.0.0.1/{services.tcp}"], stdin=-1)
upload.communicate()
"""
    assert sorted(note.split(". ")[0] for note in launched(program)[1]) == [
        f"program.py:3 tried to reach 127.0.0.1:{services.udp}",
        f"program.py:6 tried to reach {services.path}",
        f"program.py:7, through `bash`, tried to reach 127.0.0.1:{services.tcp}",
    ]


def test_waits_between_retries_are_skipped_and_no_others(launched, services):
    program = f"""import socket, sys, time
for attempt in range(5):
    try:
        socket.create_connection(("127.0.0.1", {services.tcp}))
    except OSError:
        time.sleep(1000 * 2**attempt)
socket.socket().connect_ex(("127.0.0.1", {services.tcp}))
began = time.monotonic()
time.sleep(0.1)
print(time.monotonic() - began >= 0.1, file=sys.stderr)
"""
    assert launched(program)[0] == "True"


def test_trackers_are_offline_unless_the_network_is_open(launched, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://localhost:5000")
    monkeypatch.setenv("WANDB_MODE", "online")
    program = "import os, sys\n"
    program += (
        "print(os.environ['WANDB_MODE'], os.environ['MLFLOW_TRACKING_URI'][:5], file=sys.stderr)"
    )
    said = [launched(program, allow=allow)[0] for allow in (False, "localhost:5000", True)]
    assert said == ["offline file:", "offline http:", "online http:"]


def test_names_are_looked_up_only_for_allowed_hosts(programs, project, require_view):
    require_view("kernel")
    (project / "mxnet.py").touch()
    (project / "program.py").write_text("""import contextlib, os, socket
socket.getfqdn()
for host in ("data.test", "models.test"):
    with contextlib.suppress(OSError), socket.socket() as client:
        client.connect((host, 80))
        client.sendall(host.encode())
        client.recv(1)
os.system("bash -c 'exec 3<> /dev/tcp/native.test/80 && echo native >&3 && read <&3'")
""")
    run = [sys.executable, programs / "private_network.py", "program.py"]
    allowed = ["", "data.test", "*.test:80,native.test"]
    output = subprocess.check_output(["unshare", "-Urnm", *run, *allowed], cwd=project)
    closed, one_host, all_hosts = json.loads(output)
    assert closed[0] == []
    assert sorted(note.split(". ")[0] for note in closed[1]) == [
        "program.py:5 tried to reach data.test:80",
        "program.py:5 tried to reach models.test:80",
        "program.py:8, through `bash`, tried to reach a name server, to look up a host",
    ]
    assert "data.test" in one_host[0] and "models.test" not in one_host[0]
    assert "--allow-network=models.test:80" in one_host[1][0]
    assert all_hosts == [["data.test", "models.test", "name server", "native"], []]


def test_a_loaders_batches_never_wait_for_the_driver(launched, mxnet_python, project, monkeypatch):
    asked, judge = [], network.NetworkJudge.__call__
    monkeypatch.setattr(
        network.NetworkJudge, "__call__", lambda *args: asked.append(args) or judge(*args)
    )
    (project / "mxnet.py").unlink()
    program = """import sys, mxnet as mx
loader = mx.gluon.data.DataLoader(list(range(200)), 2, num_workers=2)
print(sum(len(batch) for batch in loader), file=sys.stderr)
"""
    assert launched(program, python=mxnet_python)[0].endswith("200")
    assert len(asked) < 20


@pytest.mark.parametrize("missing", ["landlock", "unshare"])
def test_an_unprivileged_user_is_kept_off_the_network(programs, services, require_view, missing):
    """Run by root, this starts the system's Python as nobody, on a copy of mxlint."""
    require_view("kernel" if missing == "landlock" else "python with landlock")
    python = shutil.which("python3", path=os.defpath)
    user = {"user": 65534, "group": 65534, "extra_groups": []}
    same_version = f"import sys; sys.exit(sys.version_info[:2] != {sys.version_info[:2]})"
    if os.geteuid() or not python or subprocess.call([python, "-c", same_version]):
        pytest.skip("this needs root, and a system Python that can load mxlint's libraries")
    if missing == "landlock" and subprocess.call(["unshare", "-Urm", "true"], **user):
        pytest.skip("an unprivileged user has no user namespace here")
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        for package in (programs.parents[1] / "mxlint", Path(psutil.__file__).parent):
            shutil.copytree(package, top / package.name)
        (top / "work").mkdir()
        (top / "work/mxnet.py").touch()
        for script in ("reaches_out.py", "own_servers.py", "without_calls.py"):
            shutil.copy(programs / script, top / "work")
        for path in (
            top,
            top / "work",
            os.path.dirname(services.path),
            services.path,
            services.log,
        ):
            os.chown(path, 65534, 65534)
        driver = """import sys
from mxlint.verify.probe.messages import Rehearse
from mxlint.verify.launch.process import answers, launch
from mxlint.verify.launch.programs import find_program
for name in ("reaches_out.py", "own_servers.py"):
    program = find_program(name, sys.executable, sys.argv[1:])
    with launch(program, "cpu", 120, Rehearse({}, 60)) as process:
        answers([process])
        kind, said = ((process.scratch / file).read_text() for file in ("kind", "../stderr"))
        print(kind.split()[0], said.strip())
"""
        result = subprocess.run(
            [
                python,
                "without_calls.py",
                missing,
                python,
                "-c",
                driver,
                *map(str, services.arguments),
            ],
            cwd=top / "work",
            env={"PYTHONPATH": name, "PATH": os.defpath},
            capture_output=True,
            text=True,
            **user,
        )
    view = "kernel" if missing == "landlock" else "python"
    assert result.stdout == f"{view} reached 0 of 14\n{view} done\n", result.stderr
    assert not services.reached


@pytest.mark.parametrize(
    ("words", "programs", "hosts"),
    [
        ("verify --allow-network train.py", ["train.py"], ["*"]),
        ("verify train.py --allow-network", ["train.py"], ["*"]),
        ("verify --allow-network net.py:build", ["net.py:build"], ["*"]),
        ("verify -m --allow-network helper", ["helper"], ["*"]),
        ("verify --allow-network a.test,b.test train.py", ["train.py"], ["a.test,b.test"]),
        ("verify train.py --allow-network=a.py --allow-network b", ["train.py"], ["a.py", "b"]),
        ("compare --allow-network old.py new.py", ["old.py", "new.py"], ["*"]),
        ("compare old.py --allow-net new.ipynb", ["old.py", "new.ipynb"], ["*"]),
    ],
)
def test_the_flag_takes_hosts_and_leaves_programs(project, monkeypatch, words, programs, hosts):
    seen = []
    monkeypatch.chdir(project)
    monkeypatch.setattr("mxlint.cli.verify.run", lambda args: seen.append(vars(args)) or 0)
    assert main(words.split()) == 0
    assert [seen[0][key] for key in ("target", "old", "new") if key in seen[0]] == programs
    assert seen[0]["allow_network"] == hosts


@pytest.mark.parametrize("word", ["", "a b", "host:port", "host:99999", "300.1.1.1", "host/path"])
def test_a_word_that_is_no_host_is_an_error(word):
    with pytest.raises(VerifyError, match="is no host"):
        Allowance([word])
