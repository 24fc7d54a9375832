"""GPU handling, with stand-ins: `cpu(1)`, a made-up count of GPUs and a scripted nvidia-smi."""

import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from mxlint.api import compare
from mxlint.verify.launch import gpu
from mxlint.verify.launch.cleanup import remove_shared_memory
from mxlint.verify.launch.process import ProgramFailed
from mxlint.verify.launch.programs import find_program
from mxlint.verify.launch.runner import Runner
from mxlint.verify.probe import cuda
from mxlint.verify.probe.messages import DeviceUsed, Rehearse
from mxlint.verify.rehearsal.rehearse import rehearse
from mxlint.verify.results import VerifyError


@pytest.fixture
def contexts(protected, programs, mxnet_python):
    def run(device, gpus, code):
        result = protected(programs / "contexts.py", device, gpus, code, python=mxnet_python)
        assert not result.returncode, result.stderr
        printed, announced = result.stdout.splitlines()
        return printed, json.loads(announced)

    return run


@pytest.mark.parametrize("device", ["auto", "gpu"])
def test_a_missing_second_gpu_is_neither_a_cpu_nor_the_first_again(contexts, tmp_path, device):
    printed, announced = contexts(device, "1", "print(mx.gpu(0), mx.gpu(1))")
    assert printed == "gpu(0) gpu(1)"
    assert [(each["name"], each["is_fallback"]) for each in announced] == [("gpu(0)", False)]
    assert "asks for gpu(1)" in (tmp_path / "scratch/hints").read_text()


def test_with_no_gpu_the_contexts_stay_distinct_also_after_a_fork(contexts):
    code = "import os\nif not os.fork(): print(mx.gpu(), mx.gpu(1), flush=True); os._exit(0)"
    code += "\nos.wait()"
    assert contexts("auto", "real", code)[0] == "cpu(0) cpu(1)"


def test_nvidia_smi_is_given_the_card_that_cuda_means(contexts):
    code = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = '3, GPU-7f'; print(mx.gpu(1), mx.gpu())"
    assert [each["card"] for each in contexts("auto", "2", code)[1]] == ["GPU-7f", "3"]


def test_gpus_are_counted_in_another_process(contexts):
    code = "print(devices.count_gpus(mx))"
    assert contexts("auto", "real", code)[0].isdigit()


def test_a_search_for_gpus_ends(command, project):
    (project / "search.py").write_text("""
import mxnet as mx
found = []
try:
    for index in range(16):
        found.append(mx.nd.array([0], ctx=mx.gpu(index)).context)
except mx.MXNetError:
    pass
raise SystemExit(str(found))
""")
    assert "saying: [cpu(0)]" in command("compare", "search.py", "search.py").stderr


@pytest.mark.parametrize("interpreter", ["mxnet_python", "mxnet2_python", "old_mxnet_python"])
def test_a_moved_program_keeps_its_data_pipeline_on_the_cpu(programs, request, interpreter):
    program, python = programs / "pipeline.py", request.getfixturevalue(interpreter)
    with pytest.raises(VerifyError, match="saying: all in place"):
        compare(program, program, python=python, device="cpu:1")


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


def test_gpu_memory_is_that_of_one_sides_processes(nvidia_smi):
    nvidia_smi(r"printf '10, 100\n11, 59\n20, 160\n30, [N/A]\n'")
    assert gpu.memory_of([10, 11, 12]) == 159 << 20
    assert gpu.memory_of([30]) is None


def test_gpu_use_is_read_from_the_programs_cards(nvidia_smi, tmp_path):
    nvidia_smi(f'[ "$1 $2" = "-i 3,5" ] && echo 40 && echo 60; touch "{tmp_path}/asked"')
    with gpu.watch_use([DeviceUsed("", False, card) for card in ("3", None, "5")]) as readings:
        while not (tmp_path / "asked").exists():
            time.sleep(0.01)
    assert readings == [0.4, 0.6]


@pytest.mark.parametrize("use", ["mx.gpu()", "mx.base._LIB.MXGetGPUCount(byref(c_int()))"])
def test_a_cuda_error_is_never_taken_for_no_gpu(contexts, use):
    code = f"""
from ctypes import byref, c_int
devices.has_cuda, mx.base._LIB._name = lambda mx: True, "broken.so"
try:
    {use}
except:
    pass
"""
    said = contexts("auto", "real", code)[0]
    assert said.startswith("cannot start CUDA: ") and "broken.so" in said


def test_gpus_that_the_isolation_hides_are_an_error(contexts):
    assert "are hidden" in contexts("auto", "0/1", "mx.gpu()")[0]


@pytest.mark.parametrize(
    ("mxnet", "driver", "outcome"),
    [
        ((0, 2), (0, 2), 2),
        ((0, 0), (100, 0), 0),
        (None, (0, 1), 1),
        ((-1, 0), (0, 1), "CUDA: unknown error$"),
        ((0, 0), (803, 0), r"\(803\)"),
        ((0, 0), (0, 1), "may be too old"),
    ],
)
def test_only_a_clear_answer_counts(monkeypatch, mxnet, driver, outcome):
    """Each library gives a status and a count."""

    def counter(status, count):
        return lambda pointer: setattr(pointer._obj, "value", count) or status

    libraries = SimpleNamespace(
        cuInit=lambda flags: driver[0],
        cuDeviceGetCount=counter(*driver),
        cuGetErrorName=lambda *args: 0,
        MXGetLastError=lambda: b"CUDA: unknown error\nStack trace: ...",
        **({"MXGetGPUCount": counter(*mxnet)} if mxnet else {}),
    )
    monkeypatch.setattr("ctypes.CDLL", lambda path: libraries)
    if isinstance(outcome, int):
        assert cuda.mxnet_count("libmxnet.so") == outcome
    else:
        with pytest.raises(SystemExit, match=outcome):
            cuda.mxnet_count("libmxnet.so")


@pytest.fixture
def rehearsed(project, monkeypatch):
    """Rehearse a program that needs no MXNet."""
    monkeypatch.chdir(project)
    (project / "mxnet.py").touch()

    def run(source, runner):
        (project / "train.py").write_text(source)
        rehearse(runner, find_program("train.py", sys.executable, ()), [Rehearse({}, 60)])
        return runner

    return run


def test_cuda_is_first_started_outside_the_isolation(rehearsed, tmp_path, monkeypatch):
    """The stand-in makes a file, as CUDA makes its devices."""
    (tmp_path / "cuda.py").write_text(f"open('{tmp_path}/nvidia-uvm', 'w')\nprint(1)")
    monkeypatch.setattr(cuda, "__file__", str(tmp_path / "cuda.py"))
    monkeypatch.setattr(gpu, "count_outside_isolation", gpu.count_outside_isolation.__wrapped__)
    rehearsed(f"open('{tmp_path}/nvidia-uvm')", Runner("auto", 60, print))
    assert (tmp_path / "nvidia-uvm").exists()


NO_ALGORITHM = "Failed to get any forward convolution algorithm.  with workspace size of 1 bytes"
DETERMINISM, NO_TUNING = "MXNET_ENFORCE_DETERMINISM=1", "MXNET_CUDNN_AUTOTUNE_DEFAULT=0"


@pytest.mark.parametrize(
    ("setting", "error", "is_deterministic"),
    [
        (NO_TUNING, NO_ALGORITHM, True),
        (DETERMINISM, NO_ALGORITHM, False),
        (DETERMINISM, "Check failed: !plans.empty():", False),
    ],
)
def test_limits_are_lifted_until_cudnn_has_an_algorithm(
    rehearsed, setting, error, is_deterministic
):
    name, value = setting.split("=")
    source = f"import os\nif os.environ.get('{name}') == '{value}': raise RuntimeError('{error}')"
    runner = rehearsed(source, Runner("cpu", 60, print))
    assert runner.keeps_tuning and runner.enforces_determinism == is_deterministic


@pytest.mark.parametrize("verb", ["get", "find"])
def test_no_algorithm_under_any_limits_means_out_of_memory(rehearsed, verb):
    runner = Runner("cpu", 60, print)
    with pytest.raises(ProgramFailed) as caught:
        rehearsed(f"raise RuntimeError('{NO_ALGORITHM.replace('get', verb)}')", runner)
    assert "out of memory" in caught.value.details()
    assert runner.enforces_determinism and not runner.keeps_tuning


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows segments as files")
def test_a_killed_workers_segment_is_removed(tmp_path):
    segment = Path("/dev/shm", f"mx_{os.getpid():x}_6b8b4567")
    segment.touch()
    try:
        remove_shared_memory(tmp_path, [os.getpid()])
        assert not segment.exists()
    finally:
        segment.unlink(missing_ok=True)
