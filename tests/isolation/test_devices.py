"""GPU handling, with stand-ins: `cpu(1)`, a made-up count of GPUs and a scripted nvidia-smi."""

import json
import os
import time

import pytest

from mxlint.verify import gpu
from mxlint.verify.comparison import compare
from mxlint.verify.probe.messages import DeviceUsed
from mxlint.verify.process import ProgramFailed
from mxlint.verify.results import Failure, VerifyError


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
    code = "del mx.runtime; print(devices.count_gpus(mx))"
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


@pytest.mark.parametrize("step", ["forward", "backward data", "backprop-to-filter"])
def test_cudnn_finding_no_algorithm_means_out_of_memory(step):
    failure = Failure(
        f"MXNetError: Failed to find any {step} convolution algorithm. with workspace"
    )
    assert ProgramFailed(None, failure).is_out_of_memory
