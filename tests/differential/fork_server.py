"""Runs in an interpreter that has MXNet: imports it once, then forks for each program.

Each line of input is a JSON request: a folder, and the scripts to run there in one namespace.
Each line of output is a JSON object with the exit status, the output and the files written.
"""

import contextlib
import gc
import json
import os
import pickle
import runpy
import signal
import sys
import tempfile
import traceback
import types
from pathlib import Path

runpy.run_path(Path(__file__).parents[2] / "mxlint/verify/probe/compat.py")["prepare"]()

import mxnet as mx  # noqa: E402
import numpy as np  # noqa: E402

TIME_LIMIT = 120


def value_of(item):
    """Plain data that is equal for equal arrays and parameters, whichever class holds them."""
    if isinstance(item, mx.gluon.Block):
        parameters = item._collect_params_with_prefix()
        return {name: value_of(each.data()) for name, each in parameters.items()}
    if isinstance(item, mx.nd.NDArray):
        return value_of(item.asnumpy())
    if isinstance(item, (np.ndarray, np.generic)):
        return [f"{item.dtype}{item.shape}", item.ravel().tolist()]
    if isinstance(item, dict):
        return {str(key): value_of(each) for key, each in item.items()}
    if isinstance(item, (list, tuple)):
        return [value_of(each) for each in item]
    return item if isinstance(item, (str, int, float)) else type(item).__name__


def content_of(path):
    if path.suffix == ".params":
        return value_of((mx.npx if mx.npx.is_np_array() else mx.nd).load(str(path)))
    if path.suffix in (".pkl", ".states"):
        return value_of(pickle.loads(path.read_bytes()))
    if path.suffix == ".npy":
        return value_of(np.load(path))
    if path.name.endswith("-symbol.json"):
        # Operators are numbered as they are made. Only the names of inputs matter to a reader.
        nodes = json.loads(path.read_text())["nodes"]
        return [[node["name" if node["op"] == "null" else "op"], node["inputs"]] for node in nodes]
    return path.read_text("latin-1")


def source_of(script):
    """A script is a file, or a notebook's cell such as `main.ipynb#2`."""
    path, _, cell = script.partition("#")
    content = Path(path).read_bytes()
    return "".join(json.loads(content)["cells"][int(cell)]["source"]) if cell else content


def run_scripts(scripts):
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        for script in scripts:
            main.__file__, sys.argv = script, [script]
            exec(compile(source_of(script), script, "exec"), vars(main))
        mx.nd.waitall()
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    return 0


def run_in_child(request, scratch):
    os.setpgid(0, 0)
    signal.alarm(TIME_LIMIT)
    os.chdir(request["folder"])
    sys.path[0], tempfile.tempdir = os.getcwd(), str(scratch)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in ((1, "printed"), (2, "errors")):
        os.dup2(os.open(scratch / name, os.O_WRONLY), descriptor)
    given = set(Path().rglob("*"))
    status = run_scripts(request["scripts"])
    written = (path for path in set(Path().rglob("*")) - given if path.is_file())
    (scratch / "files").write_text(json.dumps({str(path): content_of(path) for path in written}))
    return status


def serve(request, scratch):
    for name in ("printed", "errors", "files"):
        (scratch / name).touch()
    child = os.fork()
    if not child:
        status = 1
        try:
            status = run_in_child(request, scratch)
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
    # The child is reaped last, so that its id still names the group of its loader's workers.
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    return {
        "status": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]),
        "printed": (scratch / "printed").read_text(errors="replace"),
        "errors": (scratch / "errors").read_text(errors="replace"),
        "files": json.loads((scratch / "files").read_text() or "{}"),
    }


def main():
    gc.freeze()  # A DataLoader collects garbage, which would walk and copy all of MXNet.
    for line in sys.stdin:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(serve(json.loads(line), Path(scratch))), flush=True)


if __name__ == "__main__":
    main()
