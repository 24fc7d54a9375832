"""The interpreter to run, and a description of the machine that the figures came from."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from mxlint.verify.rehearsal.rehearse import Rehearsal
from mxlint.verify.results import Environment, VerifyError

_THREAD_VARIABLE = re.compile(r"(OMP|MKL|OPENBLAS|KMP|GOMP)_|MXNET_(?!HOME|GLUON_REPO)")


def find_python(python: str | os.PathLike[str] | None) -> str:
    """The interpreter's path. Following links would lead out of a virtual environment."""
    if python is None:
        return sys.executable
    name = os.path.expanduser(python)
    found = shutil.which(os.path.join(name, "bin", "python") if os.path.isdir(name) else name)
    if found is None:
        raise VerifyError(f"no interpreter {name} was found, or it cannot be run")
    return os.path.abspath(found)


def describe_environment(rehearsal: Rehearsal) -> Environment:
    versions = rehearsal.versions
    assert versions
    devices = dict.fromkeys(device.name for device in rehearsal.devices)
    return Environment(
        python=rehearsal.program.python,
        python_version=versions.python,
        mxnet_version=versions.mxnet,
        numpy_version=versions.numpy,
        device=", ".join(devices) or "cpu(0)",
        processor=processor(),
        cpu_count=cpu_count(),
        platform=f"{platform.system()} {platform.machine()}",
        threads=tuple(
            sorted(item for item in os.environ.items() if _THREAD_VARIABLE.match(item[0]))
        ),
    )


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
