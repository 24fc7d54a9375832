"""Makes every Python that the program starts, such as a spawned worker, join the file view."""

import multiprocessing.util
import os
from typing import Any, Dict

from ..patching import Function, wrap
from .notices import SCRATCH_VARIABLE

_SITECUSTOMIZE = """\
import os, sys
if sys.version_info >= (3, 6):
    try:
        import importlib, types
        package = sys.modules["_mxlint_probe"] = types.ModuleType("_mxlint_probe")
        package.__path__ = [{package!a}]
        importlib.import_module("_mxlint_probe.fileview.setup").join({scratch!a}, {kind!a})
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize
    except ImportError:
        sys.modules["sitecustomize"] = this
"""


def share_view_with_children(scratch: str, kind: str) -> None:
    folder = startup_folder(scratch)
    os.makedirs(folder, exist_ok=True)
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    with open(os.path.join(folder, "sitecustomize.py"), "w") as file:
        file.write(_SITECUSTOMIZE.format(package=package, scratch=scratch, kind=kind))
    _put_first_on_path(folder)
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"


def keep_workers_in_view(scratch: str) -> None:
    """Make spawned workers join the view, even after a change to PYTHONPATH or under `-E`."""

    def spawn(original: Function, path: Any, argv: Any, descriptors: Any) -> Any:
        _put_first_on_path(startup_folder(scratch))
        return original(path, [word for word in argv if word not in ("-E", "-I")], descriptors)

    wrap(multiprocessing.util, "spawnv_passfds", spawn)


def startup_folder(scratch: str) -> str:
    return os.path.join(scratch, "startup")


def variables_for_child(scratch: str, wanted: Any) -> Dict[str, str]:
    """The environment that the program chose for a child Python, with what keeps it in the view."""
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in wanted.items()}
    variables[SCRATCH_VARIABLE] = scratch
    _put_first_on_path(startup_folder(scratch), variables)
    return variables


def _put_first_on_path(folder: str, variables: Any = os.environ) -> None:
    inherited = variables.get("PYTHONPATH", "")
    if folder not in inherited:
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, inherited)))
